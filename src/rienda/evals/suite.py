"""A suite: its settings and cases, from YAML, CSV or JSON Lines."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal
from unicodedata import normalize

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from rienda.core.errors import SetupError
from rienda.core.text import as_text
from rienda.evals.checks import READERS, THRESHOLDS, Check, Rubric
from rienda.evals.columns import PARTS
from rienda.evals.texts import as_json, short
from rienda.policy.reader import MAX_FILE_MB, Reader
from rienda.policy.rows import TABLE_SUFFIXES, Row, csv_rows, json_rows, read_text
from rienda.policy.section import Dollars, Section, Share, nearest
from rienda.policy.spelling import snake_case
from rienda.wire.prompted import ToolOffer

MAX_CASES = 100_000
MAX_REPEATS = 100

Match = Literal["equals", "contains", "judge"]
Cells = dict[str, str | list[Any] | dict[str, Any] | None]  # a lone value is taken as it was typed


class SuiteSettings(Section, frozen=True, kw_only=True):
    name: str | None = None
    description: str | None = None
    prompt: str | None = None
    model: str | None = None
    callable: str | None = None
    judge: str | None = None
    threshold: Share = 1
    max_cost: Dollars | None = None
    repeat: Annotated[int, Meta(ge=1, le=MAX_REPEATS)] = 1
    match: Match = "equals"
    tools: list[ToolOffer] = []
    checks: Cells = {}
    cases: list[Cells] | str = []


class Case(Struct):
    line: int
    id: str = ""
    label: str = ""  # the id that it was given, else its opening words
    digest: str = ""
    input: str | None = None
    input_name: str = ""  # its heading, by which a prompt may know it
    variables: dict[str, Any] = {}
    expected: str | None = None
    checks: list[Check] = []

    @property
    def question(self) -> str:
        """What was asked, for a judge."""
        given = [f"{name}: {as_text(value)}" for name, value in self.variables.items() if value is not None]
        return "\n".join(filter(None, [self.input, *given]))


class Suite(Struct):
    path: Path
    cases_path: Path
    settings: SuiteSettings
    cases: list[Case]

    @property
    def name(self) -> str:
        return self.settings.name or self.path.stem

    @property
    def is_judged(self) -> bool:
        return any(check.kind in THRESHOLDS for case in self.cases for check in case.checks)


def suites_at(path: Path) -> list[Path]:
    """The file itself, or a folder's YAML files."""
    if not path.is_dir():
        return [path]
    if found := sorted(each for each in path.glob("[!.]*") if each.suffix.lower() in (".yaml", ".yml")):
        return found
    raise SetupError(f"{path} has no .yaml file. Give a CSV or JSON Lines suite by its own name.")


def load_suite(path: Path, **overrides: Any) -> Suite:
    """An override that is None leaves the file's setting."""
    settings, shared, cases_path = SuiteSettings(), [], path
    rows: Iterable[Row] | None = None
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        reader: Reader[Any] = Reader(path, SuiteSettings | list[Cells])  # type: ignore[arg-type]
        bare = isinstance(reader.value, list)
        settings = SuiteSettings(cases=reader.value) if bare else reader.value
        for heading, cell in settings.checks.items():
            if (kind := PARTS.get(snake_case(heading))) not in READERS:
                reader.fail(("checks", heading), f"is not a check. {nearest(heading, READERS)}")
            shared += _checks(kind, cell, f"{path}, line {reader.line(('checks', heading))}: `{heading}`")
        if isinstance(settings.cases, str):
            cases_path = path.parent / settings.cases
        else:
            place = () if bare else ("cases",)
            rows = [
                (reader.line((*place, at)), list(cells.items())) for at, cells in enumerate(settings.cases) if cells
            ]

    given = {name: value for name, value in overrides.items() if value is not None}
    if given.keys() & {"prompt", "callable"}:
        given = {"prompt": None, "callable": None} | given
    settings = msgspec.structs.replace(settings, **given)
    cases = [_case(cases_path, row, shared, settings.match) for row in (_rows(cases_path) if rows is None else rows)]
    if not 0 < len(cases) <= MAX_CASES:
        raise SetupError(f"{cases_path} has {len(cases):,} cases. A suite needs from 1 to {MAX_CASES:,}.")
    _name_cases(cases_path, cases)
    return Suite(path, cases_path, settings, cases)


def _rows(path: Path) -> Iterable[Row]:
    if path.suffix.lower() in (*TABLE_SUFFIXES, ".txt"):
        return csv_rows(read_text(path, MAX_FILE_MB), path, PARTS, "input,expected")
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return json_rows(read_text(path, MAX_FILE_MB), path)
    raise SetupError(
        f"{path} is no suite: its name must end in .yaml, .csv or .jsonl. Save a spreadsheet as CSV UTF-8."
    )


def _checks(kind: str, cell: Any, where: str) -> list[Check]:
    try:
        return [] if cell is None else [Check(kind, wanted) for wanted in READERS[kind](cell)]
    except msgspec.ValidationError as error:
        raise SetupError(f"{where} has the wrong shape: {error}.") from None
    except ValueError as error:
        raise SetupError(f"{where} {error}") from None


def _case(path: Path, row: Row, shared: list[Check], match: Match) -> Case:
    case, where = Case(row[0]), f"{path}, line {row[0]}:"
    names = [snake_case(heading) for heading, _ in row[1]]
    chosen = {part: _column(part, names, where) for part in ("id", "input", "expected")}
    for name, (heading, cell) in zip(names, row[1], strict=True):
        part = PARTS.get(name)
        if part in READERS:
            case.checks += _checks(part, cell, f"{where} `{heading}`")
        elif part == "variables":
            if not isinstance(values := as_json(cell) if isinstance(cell, str) else cell or {}, dict):
                raise SetupError(f"{where} `{heading}` must be a mapping of names to values.")
            case.variables |= values
        elif part in chosen and chosen[part] == name and cell is not None and as_text(cell).strip():
            setattr(case, part, as_text(cell))
            if part == "input":
                case.input_name = heading
        elif part is None or (part in chosen and chosen[part] != name):
            case.variables.setdefault(heading, cell)
    case.checks += shared

    rubrics = [check.wanted for check in case.checks if check.kind == "g_eval"]
    if case.expected is None and any(not rubric.criteria and not rubric.steps for rubric in rubrics):
        raise SetupError(f"{where} `g_eval` needs criteria, or an `expected` answer to compare with.")
    if case.expected is not None and not rubrics:
        wanted = Rubric(THRESHOLDS["g_eval"]) if match == "judge" else case.expected
        case.checks.insert(0, Check("g_eval" if match == "judge" else match, wanted))
    if not case.checks:
        raise SetupError(f"{where} this case checks nothing. Give it `expected`, or one of {', '.join(READERS)}.")
    if case.input is None and all(value is None for value in case.variables.values()):
        raise SetupError(f"{where} this case has no `input`.")
    return case


def _column(part: str, names: list[str], where: str) -> str | None:
    """Of the headings that could mean this part, its own name comes first, then those most like it."""
    for name in PARTS:
        if PARTS[name] == part and name in names:
            if names.count(name) > 1:
                raise SetupError(f"{where} `{name}` is given twice.")
            return name
    return None


def _digest(value: Any) -> str:
    return xxh3_64_hexdigest(normalize("NFKC", msgspec.json.encode(value, order="sorted").decode()).encode())


def _name_cases(path: Path, cases: list[Case]) -> None:
    """A case without an id is known by what it asks, so that it is found again when rows move."""
    lines: dict[str, int] = {}
    repeats = Counter[str]()
    for case in cases:
        asked = [case.input, {snake_case(name): value for name, value in case.variables.items() if value is not None}]
        case.digest = _digest([asked, case.expected, sorted(case.checks, key=lambda check: check.kind)])
        case.label = case.id or short(case.input or case.question, 60)
        if not case.id:
            repeats[name := _digest(asked)[:12]] += 1
            case.id = name if repeats[name] == 1 else f"{name}-{repeats[name]}"
        if (first := lines.get(case.id)) is not None:
            raise SetupError(f"{path}, line {case.line}: the id {case.id} is also that of line {first}.")
        lines[case.id] = case.line
