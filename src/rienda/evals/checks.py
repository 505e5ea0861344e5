"""What a case may expect: how each check is written, and the checks that need no judge."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rienda.core.conversation import ToolCall
from rienda.core.money import Nano, nano, show_money
from rienda.core.text import as_text
from rienda.evals.texts import NOT_JSON, as_json, same, same_value, short
from rienda.policy.section import Dollars, Share
from rienda.policy.spelling import number, plain, yes_or_no

Status = Literal["pass", "fail", "error"]

THRESHOLDS = {"g_eval": 0.7, "task_completion": 0.8}


class Check(Struct, frozen=True):
    kind: str
    wanted: Any


class Rubric(Struct, frozen=True, forbid_unknown_fields=True):
    """Of a judged check. G-Eval with neither criteria nor steps asks for agreement with `expected`."""

    threshold: Share
    criteria: str = ""
    steps: tuple[str, ...] = ()
    task: str = ""


class WantedCall(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class Output(Struct):
    text: str
    calls: Sequence[ToolCall] = ()
    cost: Nano | None = None  # None if no model call was seen
    latency_ms: float = 0


class Finding(Struct, omit_defaults=True):
    check: str
    status: Status
    detail: str = ""
    score: float | None = None
    threshold: float | None = None


def _structured(cell: Any) -> Any:
    """A spreadsheet's cell can hold a list or a mapping only as JSON."""
    return value if isinstance(cell, str) and isinstance(value := as_json(cell), dict | list) else cell


def _listed(cell: Any) -> list[Any]:
    return value if isinstance(value := _structured(cell), list) else [cell]


def _texts(cell: Any) -> list[str]:
    items = _listed(cell)
    if not all(isinstance(item, str | int) and str(item).strip() for item in items):
        raise ValueError("must be text, or a list of texts. In a list, put quotes round a number such as 1.50.")
    return [as_text(item) for item in items]


def _patterns(cell: Any) -> list[str]:
    patterns = [cell] if isinstance(cell, str) else _texts(cell)  # as text, [12] is a pattern
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a valid pattern: {error}.") from None
    return patterns


def _number(cell: Any) -> float:
    value = number(cell) if isinstance(cell, str) else cell
    try:
        return msgspec.convert(value, Dollars)
    except msgspec.ValidationError:
        raise ValueError("must be a number, such as 0.01 or 1500.") from None


@lru_cache(1024)
def _validator(schema: str) -> Any:
    import jsonschema
    from referencing import Registry

    if not isinstance(value := as_json(schema), dict):
        raise ValueError("must be a JSON schema: a mapping.")
    kind = jsonschema.validators.validator_for(value, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(value)
    except jsonschema.SchemaError as error:
        raise ValueError(f"is not a valid JSON schema: {error.message}.") from None
    return kind(value, registry=Registry())  # an empty registry, or a `$ref` would be fetched


def _schema(cell: Any) -> list[str]:
    _validator(schema := as_text(_structured(cell)))
    return [schema]


def _calls(cell: Any) -> list[list[WantedCall]]:
    if isinstance(items := _structured(cell), str):
        items = [] if plain(items) in ("none", "-") else re.findall(r"[^\s,;|]+", items)
    named = [{"name": item} if isinstance(item, str) else item for item in _listed(items)]
    return [msgspec.convert(named, list[WantedCall])]


def _rubrics(kind: str, cell: Any) -> list[Rubric]:
    rubrics = []
    for item in _listed(cell):
        given, word = _structured(item), plain(as_text(item))
        if (asked := yes_or_no(word)) is False:
            continue
        if asked:
            given = {}
        elif re.fullmatch(r"[\d.,]+", word):
            given = {"threshold": _number(word)}
        elif isinstance(given, str):
            given = {"criteria" if kind == "g_eval" else "task": given}
        rubric = msgspec.convert({"threshold": THRESHOLDS[kind]} | msgspec.convert(given, dict), Rubric)
        if rubric.task if kind == "g_eval" else rubric.criteria or rubric.steps:
            raise ValueError("takes `threshold` and " + ("`criteria` or `steps`." if kind == "g_eval" else "`task`."))
        rubrics.append(rubric)
    return rubrics


# Each reads a cell as the checks that it asks for, or raises a ValueError.
READERS: dict[str, Callable[[Any], Sequence[Any]]] = {
    "equals": lambda cell: [as_text(cell)],
    "contains": _texts,
    "not_contains": _texts,
    "pattern": _patterns,
    "json_schema": _schema,
    "tools_called": _calls,
    "max_cost": lambda cell: [nano(_number(cell))],
    "max_latency_ms": lambda cell: [_number(cell)],
    "g_eval": lambda cell: _rubrics("g_eval", cell),
    "task_completion": lambda cell: _rubrics("task_completion", cell),
}


def apply(check: Check, output: Output) -> Finding:
    if check.kind == "max_cost" and output.cost is None:
        return Finding(check.kind, "error", "no model call went through Rienda's SDK, so the cost is unknown")
    problem = _problem(check.kind, check.wanted, output)
    return Finding(check.kind, "fail" if problem else "pass", problem)


def _problem(kind: str, wanted: Any, output: Output) -> str:
    match kind:
        case "equals" if not same(wanted, output.text):
            return f"the answer is not “{short(wanted)}”"
        case "contains" if plain(wanted) not in plain(output.text):
            return f"the answer lacks “{short(wanted)}”"
        case "not_contains" if plain(wanted) in plain(output.text):
            return f"the answer has “{short(wanted)}”"
        case "pattern" if not re.search(wanted, output.text):
            return f"the answer doesn't match {short(wanted)}"
        case "json_schema":
            if (value := as_json(output.text)) is NOT_JSON:
                return "the answer is not JSON"
            return next(
                (f"{each.json_path}: {short(each.message)}" for each in _validator(wanted).iter_errors(value)), ""
            )
        case "tools_called":
            return _wrong_calls(wanted, output.calls)
        case "max_cost" if output.cost > wanted:
            return f"it cost {show_money(output.cost or 0)}, over {show_money(wanted)}"
        case "max_latency_ms" if output.latency_ms > wanted:
            return f"it took {output.latency_ms:,.0f} ms, over {wanted:,.0f} ms"
    return ""


def _wrong_calls(wanted: Sequence[WantedCall], calls: Sequence[ToolCall]) -> str:
    expected, called = ({each.name for each in side} for side in (wanted, calls))
    if expected != called:
        return f"it called {', '.join(sorted(called)) or 'no tool'}, not {', '.join(sorted(expected)) or 'none'}"
    for want in wanted:
        given = [as_json(call.arguments) for call in calls if call.name == want.name]
        if want.arguments and not any(_includes(each, want.arguments) for each in given):
            return f"no call of {want.name} has the arguments {short(as_text(want.arguments))}"
    return ""


def _includes(given: Any, wanted: dict[str, Any]) -> bool:
    return isinstance(given, dict) and all(key in given and same_value(given[key], wanted[key]) for key in wanted)
