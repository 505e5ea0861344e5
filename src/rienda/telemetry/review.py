"""The parts of the weekly and monthly reports that feed evaluation and the review of masking."""

import re
from collections.abc import Iterable, Mapping
from hashlib import blake2s
from pathlib import Path

import msgspec

from rienda.core.errors import Reason, SetupError
from rienda.services import Services
from rienda.store.evals import CaseHistory, EvalCases
from rienda.store.rollups import DAY, OTHER, Figures
from rienda.store.samples import Samples
from rienda.store.weak_queries import MAX_ROWS, WeakQueries
from rienda.telemetry.tables import Column, Table
from rienda.telemetry.tally import FailureKind, StopKind

MAX_SEARCHES = 100
NOT_RUN_DAYS = 30
UNCHANGED_DAYS = 180
ENOUGH_RUNS = 10

_CASE = [Column("suite", "Suite"), Column("line", "Line", "count"), Column("case", "Case")]


def _search_case(query: str) -> str:
    return f"search-{blake2s(query.casefold().encode(), digest_size=5).hexdigest()}"


async def weak_searches(services: Services, start: float) -> Table:
    found = await WeakQueries(services.database).since(start, MAX_SEARCHES)
    return Table(
        "searches",
        "Searches that found nothing close",
        [
            Column("query", "Query"),
            Column("department", "Department"),
            Column("best_score", "Best score", "score"),
            Column("times", "Times", "count"),
        ],
        [(each.query, each.department, each.best_score, each.count) for each in found],
        note=f"The {MAX_SEARCHES} most asked. `rienda report weekly --cases FILE.jsonl` makes evaluation cases of all.",
    )


async def add_cases(services: Services, start: float, suite: Path) -> int:
    """Appends a case for each weak search that the suite doesn't name yet. Returns how many."""
    if suite.suffix.lower() != ".jsonl":
        raise SetupError(f"Cases are added as JSON Lines, so the file's name must end in .jsonl, unlike {suite}.")
    cases = {
        _search_case(each.query): {
            "input": each.query,
            "task_completion": True,
            "notes": f"Searched for {each.count} times in a week; the best score was {each.best_score:.2f}.",
        }
        for each in reversed(await WeakQueries(services.database).since(start, MAX_ROWS))
    }
    try:
        held = suite.read_text("utf-8") if suite.exists() else ""
        known = set(re.findall(r"search-[0-9a-f]{10}", held))
        lines = [msgspec.json.encode({"id": name} | case) + b"\n" for name, case in cases.items() if name not in known]
        if lines:
            suite.parent.mkdir(parents=True, exist_ok=True)
            with suite.open("ab") as file:
                file.write(b"\n" * bool(held and not held.endswith("\n")) + b"".join(reversed(lines)))
    except (OSError, UnicodeDecodeError) as error:
        raise SetupError(f"Can't add cases to {suite}: {error}.") from None
    return len(lines)


async def sample(services: Services, start: float, admin: bool) -> Table:
    found = await Samples(services.database, services.secret).since(start) if admin else []
    if not services.policy.telemetry.review_sample:
        empty = "None is kept. Set `telemetry: {review_sample: 20}` to keep 20 texts a day, encrypted."
    else:
        empty = "None yet." if admin else "Only an admin may read it, since it may hold personal data."
    return Table(
        "sample",
        "A sample of masked text",
        [Column("day", "Day", "date"), Column("run_id", "Run"), Column("role", "Role"), Column("text", "Text")],
        [(each.at, each.run_id, each.role, each.text) for each in found],
        empty,
        "Look for personal data that is still there (add a pattern under `pii.entities`), "
        "and for placeholders that hide none (add the value to `pii.allow`).",
    )


def _why_stale(case: CaseHistory, now: float, prompts: set[str]) -> str:
    if case.prompt and case.prompt not in prompts:
        return f"its prompt {case.prompt} is gone"
    if (days := (now - case.last_run) // DAY) >= NOT_RUN_DAYS:
        return f"not run for {days:.0f} days"
    return f"unchanged for {days:.0f} days" if (days := (now - case.changed) // DAY) >= UNCHANGED_DAYS else ""


async def coverage(
    services: Services,
    start: float,
    prompt_files: Iterable[str],
    prompts_used: Mapping[str, Figures],
    stops: Mapping[StopKind, Figures],
    failures: Mapping[FailureKind, Figures],
) -> list[Table]:
    cases, now = await EvalCases(services.database).all(), services.now()
    calls = dict.fromkeys(prompt_files, 0)
    stale = [(each.suite, each.line, each.id, why) for each in cases if (why := _why_stale(each, now, set(calls)))]
    easy = [
        (each.suite, each.line, each.id, each.runs) for each in cases if each.runs >= ENOUGH_RUNS and not each.failures
    ]
    for name, figures in prompts_used.items():
        if name := name.rpartition("@")[0]:
            calls[name] = calls.get(name, 0) + figures.calls
    tested = {case.prompt for case in cases}
    untested = sorted([row for row in calls.items() if row[0] not in tested], key=lambda row: -row[1])
    none = "None." if cases else "None: `rienda eval` has not run here."
    return [
        Table("stale_cases", "Stale evaluation cases", [*_CASE, Column("why", "Why")], stale, none),
        Table("never_failing_cases", "Cases that never fail", [*_CASE, Column("runs", "Runs", "count")], easy, none),
        Table(
            "uncovered_prompts",
            "Prompts that no case covers",
            [Column("prompt", "Prompt"), Column("calls", "Calls", "count")],
            untested,
        ),
        await _uncovered_failures(services, start, cases, stops, failures),
    ]


async def _uncovered_failures(
    services: Services,
    start: float,
    cases: list[CaseHistory],
    stops: Mapping[StopKind, Figures],
    failures: Mapping[FailureKind, Figures],
) -> Table:
    """A case's text isn't stored, so its id says what it covers."""
    seen = [
        (f"{kind.reason}-{kind.tool}" if kind.tool else f"stop-{kind.reason}", _stop_text(kind), each.count)
        for kind, each in stops.items()
        if kind.reason not in (Reason.OPERATOR, OTHER)
    ]
    seen += [
        (f"tool-{kind.name}", f"{kind.name} failed", each.count)
        for kind, each in failures.items()
        if kind.kind == "tool"
    ]
    seen += [
        (_search_case(each.query), f"found nothing close: {each.query}", each.count)
        for each in await WeakQueries(services.database).since(start, MAX_SEARCHES)
    ]
    covered = {case.id[: end.start()] for case in cases for end in re.finditer(r"\W|$", case.id)}
    gaps: dict[str, tuple[str, int]] = {}
    for name, text, times in seen:
        if name not in covered:
            gaps[name] = text, gaps.get(name, ("", 0))[1] + times
    return Table(
        "uncovered_failures",
        "Failures that no case covers",
        [Column("failure", "Failure"), Column("times", "Times", "count"), Column("case", "Case id")],
        sorted([(*gap, name) for name, gap in gaps.items()], key=lambda row: -row[1]),
        note="A case covers a failure if its id is, or begins with, the one shown.",
    )


def _stop_text(kind: StopKind) -> str:
    return f"stopped ({kind.reason}) on {kind.tool}" if kind.tool else f"stopped ({kind.reason})"
