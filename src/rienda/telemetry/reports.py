"""The daily, weekly and monthly reports."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from rienda.services import Services
from rienda.store.rollups import DAY, OTHER, Dimension, Figures, Rollups, floor_to
from rienda.telemetry import review
from rienda.telemetry.tables import Column, Table
from rienda.telemetry.tally import FailureKind, StopKind

Period = Literal["daily", "weekly", "monthly"]

COVERS: dict[Period, str] = {"daily": "the last 24 hours", "weekly": "the last 7 days", "monthly": "the last 30 days"}

COST = Column("cost", "Cost", "money")
USE = [
    Column("calls", "Calls", "count"),
    Column("input_tokens", "Input tokens", "count"),
    Column("output_tokens", "Output tokens", "count"),
    COST,
]


def _use(figures: Figures) -> tuple[int, ...]:
    return figures.calls, figures.input_tokens, figures.output_tokens, figures.cost


def change(now: float, before: float) -> float | None:
    return now / before - 1 if before else None


async def report(services: Services, period: Period, admin: bool, prompt_files: Iterable[str] = ()) -> list[Table]:
    """Only an admin gets the sample of masked text. `prompt_files` are the names that the monthly report checks."""
    rollups, now = Rollups(services.database), services.now()
    if period == "daily":
        return await _daily(rollups, now - DAY)
    if period == "weekly":
        return [
            await review.weak_searches(services, now - 7 * DAY),
            await review.sample(services, now - 7 * DAY, admin),
        ]
    start = floor_to(now, DAY) - 29 * DAY
    prompts = await rollups.by_name("prompt", start)
    stops, failures = await _stops(rollups, start), await _failures(rollups, start)
    return [
        *await review.coverage(services, start, prompt_files, prompts, stops, failures),
        *await _trend(rollups, start),
    ]


async def _stops(rollups: Rollups, start: float) -> dict[StopKind, Figures]:
    found = await rollups.by_name("stop", start)
    return {StopKind(*_parts(name)): figures for name, figures in _commonest(found)}


async def _failures(rollups: Rollups, start: float) -> dict[FailureKind, Figures]:
    found = await rollups.by_name("failure", start)
    return {FailureKind(*_parts(name)): figures for name, figures in _commonest(found)}


def _parts(name: str) -> list[Any]:
    return [name] if name == OTHER else msgspec.json.decode(name, type=list)


def _commonest(found: Mapping[str, Figures]) -> list[tuple[str, Figures]]:
    return sorted(found.items(), key=lambda item: -item[1].count)


async def _by(rollups: Rollups, dimension: Dimension, start: float) -> Table:
    rows = [(name, *_use(figures)) for name, figures in (await rollups.by_name(dimension, start)).items()]
    columns = [Column(dimension, dimension.capitalize()), *USE]
    return Table(f"{dimension}s", f"Tokens and cost by {dimension}", columns, rows, "No calls.")


async def _daily(rollups: Rollups, start: float) -> list[Table]:
    total = await rollups.total(start)
    summary = Table(
        "summary",
        "Summary",
        [
            *USE,
            Column("attempts", "Attempts", "count"),
            Column("errors_5xx", "5xx", "count"),
            Column("rate_5xx", "5xx rate", "share"),
            Column("stopped_runs", "Stopped runs", "count"),
        ],
        [(*_use(total), total.attempts, total.server_errors, total.server_error_rate, total.count)],
        note="The rate is of attempts, so it includes failures that a retry or a fallback hid from the caller.",
    )
    stops = Table(
        "stops",
        "Stopped runs, by tool and argument pattern",
        [
            Column("reason", "Reason"),
            Column("tool", "Tool"),
            Column("pattern", "Arguments"),
            Column("observed", "Only observed"),
            Column("runs", "Runs", "count"),
            COST,
        ],
        [(*kind, figures.count, figures.cost) for kind, figures in (await _stops(rollups, start)).items()],
    )
    failures = Table(
        "failures",
        "Failed attempts",
        [
            Column("kind", "Kind"),
            Column("name", "Name"),
            Column("error", "Error"),
            Column("attempts", "Attempts", "count"),
        ],
        [(*kind, figures.count) for kind, figures in (await _failures(rollups, start)).items()],
    )
    return [summary, await _by(rollups, "department", start), stops, failures]


async def _trend(rollups: Rollups, start: int) -> list[Table]:
    days = await rollups.over_time(DAY, start)
    lately, before = sum(days.values(), Figures()), await rollups.total(start - 30 * DAY, start)
    trend = Table(
        "trend",
        "Cost trend",
        [*USE, Column("cost_before", "The 30 days before", "money"), Column("change", "Change", "change")],
        [(*_use(lately), before.cost, change(lately.cost, before.cost))],
    )
    by_day = [(day, *_use(figures)) for day, figures in days.items()]
    daily = Table("days", "Cost by day (UTC)", [Column("day", "Day", "date"), *USE], by_day, "No calls.")
    return [trend, daily, await _by(rollups, "model", start)]
