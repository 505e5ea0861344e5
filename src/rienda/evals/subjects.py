"""What a suite is run against."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, NamedTuple, Protocol

from rienda.core.call import Caller
from rienda.core.errors import SetupError
from rienda.core.request import Request
from rienda.evals.checks import READERS, Output
from rienda.evals.columns import PARTS
from rienda.evals.suite import Case, Suite
from rienda.evals.trial import Trials
from rienda.policy.spelling import snake_case
from rienda.wire.prompted import ToolOffer, add_question, name_prompt


class NoAnswer(Exception):
    """The case is an error."""


class Subject(Protocol):
    label: str
    variables: Collection[str]  # those that it names
    takes_others: bool

    async def __call__(self, case: Case) -> Output: ...


class PromptFacts(NamedTuple):
    """What a door tells of a prompt file. The engine does the rendering."""

    name: str
    version: str
    hash: str
    variables: frozenset[str]
    required: frozenset[str]  # those without a default


def matched(case: Case, names: Collection[str]) -> dict[str, Any]:
    """The case's variables under these names, however its columns spell them."""
    given = {snake_case(name): value for name, value in case.variables.items()} | case.variables
    keys = {name: name if name in given else snake_case(name) for name in names}
    return {name: given[key] for name, key in keys.items() if key in given}


class ModelSubject:
    """A model, with or without a prompt file."""

    takes_others = False

    def __init__(self, trials: Trials, blank: Request, caller: Caller, prompt: PromptFacts | None) -> None:
        self._trials, self._blank, self._caller, self._prompt = trials, blank, caller, prompt
        self.label = f"{prompt.name}@{prompt.version} ({prompt.hash}) on {blank.model}" if prompt else blank.model
        self.variables: Collection[str] = prompt.variables if prompt else ()

    def values(self, case: Case) -> tuple[dict[str, Any], str | None]:
        """The prompt's variables, and the input if none of them takes it."""
        if not (prompt := self._prompt):
            return {}, case.input or case.question
        values = matched(case, prompt.variables)
        values |= {name: "" for name in prompt.required & values.keys() if values[name] is None}  # an empty cell
        free = sorted(prompt.variables - values.keys())
        unfilled = [name for name in free if name in prompt.required]
        usual = snake_case(case.input_name), "user_input", "input"
        places = [name for like in usual for name in free if snake_case(name) == like]
        places += [name for name in unfilled if len(unfilled) == 1 or PARTS.get(snake_case(name)) == "input"]
        if places and case.input is not None:
            return values | {places[0]: case.input}, None
        return values, case.input

    async def __call__(self, case: Case) -> Output:
        request, (values, question) = self._blank.copy(), self.values(case)
        if self._prompt:
            name_prompt(request, self._prompt.name, self._prompt.version, values)
        if question is not None:
            add_question(request, question)
        witness = await self._trials.ask(request, self._caller)
        if not witness.answer:
            raise NoAnswer(witness.message)
        return Output(witness.answer.text, witness.answer.calls, witness.cost, witness.latency_ms)


def tools_of(suite: Suite) -> list[ToolOffer]:
    """Those that the suite describes or, if it describes none, each that a case expects, by its name alone."""
    wanted = [check.wanted for case in suite.cases for check in case.checks if check.kind == "tools_called"]
    return suite.settings.tools or [ToolOffer(name) for name in sorted({call.name for each in wanted for call in each})]


def unused_columns(suite: Suite, subject: Subject) -> list[str]:
    """Raises if one looks like a misspelt check, which would otherwise never fail."""
    taken = {snake_case(name) for name in subject.variables}
    lines = {name: case.line for case in reversed(suite.cases) for name in case.variables}
    unused = [name for name in lines if snake_case(name) not in taken]
    for name in unused:
        close = get_close_matches(snake_case(name), [*READERS, "expected", "input"], 1, 0.78)
        if close and snake_case(name) not in PARTS:
            raise SetupError(
                f"{suite.cases_path}, line {lines[name]}: `{name}` is neither a check nor a variable of "
                f"{subject.label}. Did you mean `{close[0]}`?"
            )
    return [] if subject.takes_others else unused
