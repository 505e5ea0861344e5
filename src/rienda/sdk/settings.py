"""Which policy the SDK works under: a settings file, with any contracts laid over it."""

import os
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, ValidationError, convert, structs

from rienda.core.run import Limits
from rienda.policy import Policy, load_policy
from rienda.policy.budgets import TaskBudget
from rienda.policy.load import default_file
from rienda.policy.schema import Settings
from rienda.policy.section import nearest
from rienda.policy.tools import Tool

S = TypeVar("S", bound=Struct)


class File(NamedTuple):
    path: str
    version: tuple[int, int] | None  # so that an edited file is read again


class Source(NamedTuple):
    """All that a policy depends on. It is the key under which its engine is kept."""

    file: File | None
    data_dir: str = ""  # in place of the file's own
    contracts: tuple[File, ...] = ()
    polling: frozenset[str] = frozenset()


polling_tools: set[str] = set()  # declared so by their decorators, of which the loop guard must be told


def from_keywords(section: type[S], given: dict[str, Any], taker: str) -> S:
    """Keywords are checked as the same settings in a file would be."""
    if unknown := given.keys() - set(section.__struct_fields__):
        raise TypeError(f"{taker} has no setting `{min(unknown)}`. {nearest(min(unknown), section.__struct_fields__)}")
    times = {name: round(value) for name, value in given.items() if name.endswith("_ms") and isinstance(value, float)}
    try:
        return convert(given | times, section, strict=False)
    except ValidationError as error:
        raise ValueError(f"{taker} was given a bad setting: {error}".replace("$.", "")) from None


def _file(path: str | os.PathLike[str]) -> File:
    try:
        status = os.stat(path)
    except OSError:  # reading it will say why
        return File(os.path.abspath(path), None)
    return File(os.path.abspath(path), (status.st_mtime_ns, status.st_size))


def ambient() -> Source:
    """$RIENDA_CONFIG, else ./rienda.yaml, else the defaults."""
    named = os.environ.get("RIENDA_CONFIG")
    file = _file(named or default_file())
    # `rienda run` names its file if it has one, and the run's ledger is there, whichever folder we have moved to.
    if named or (file.version and not os.environ.get("RIENDA_RUN")):
        return Source(file)
    from platformdirs import user_state_dir

    return Source(None, user_state_dir("rienda"))


@lru_cache(64)
def _read(file: File) -> Policy:
    return load_policy(file.path)


def with_config(config: str | os.PathLike[str], outer: Source, nested: bool) -> tuple[Source, Limits]:
    """The source and limits of a run that names a file. A nested run keeps its parent's ledger."""
    policy = _read(file := _file(config))
    if not _is_contract(policy) or not (outer.file or nested):
        source = Source(file, str(policy_of(outer).data_path), outer.contracts) if nested else Source(file)
    elif policy.tools and file not in outer.contracts:
        source = outer._replace(contracts=(*outer.contracts, file))
    else:
        source = outer
    assert policy.source
    left_out = [name for name in TaskBudget.__struct_fields__ if not policy.source.states(("task_budget", name))]
    return source, structs.replace(policy.task_budget, **dict.fromkeys(left_out)).limits()


def _is_contract(policy: Policy) -> bool:
    defaults, others = Settings(), set(Settings.__struct_fields__) - {"task_budget", "tools"}
    return all(getattr(policy, name) == getattr(defaults, name) for name in others)


@lru_cache(64)
def policy_of(source: Source) -> Policy:
    policy = _read(source.file) if source.file else Policy()
    tools = dict(policy.tools)
    for name in source.polling:
        tools[name] = _over(tools.get(name, Tool()), Tool(polling=True))
    for contract in source.contracts:
        for name, tool in _read(contract).tools.items():
            tools[name] = _over(tool, tools.get(name, Tool()))
    return structs.replace(policy, tools=tools, data_dir=source.data_dir or policy.data_dir)


def _over(tool: Tool, below: Tool) -> Tool:
    """A contract can ask for approval, but not waive it."""
    stated = {name: value for name, value in structs.asdict(tool).items() if value is not None}
    return structs.replace(below, **stated | {"approval": below.approval or tool.approval})
