"""Adds receipts up: into the figures of pages and reports, and into the counters of /metrics."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from rienda.core.errors import Reason, Stop
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.store.rollups import DAY, MINUTE, Batch, Cell, Dimension, Figures, Labels, Sums, floor_to
from rienda.store.run_search import period_of

BOUNDS_MS = (10, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 300_000)
BOUND_LABELS = (*(f"{bound / 1000:g}" for bound in BOUNDS_MS), "+Inf")
MAX_NAME_LENGTH = 120
UNKNOWN_MODEL = "(unknown)"

_NO_SUCH_MODEL = ("model_not_found", "rienda_unpriced_model", "invalid_request")
_DECIDERS = ("cache", "route", "loop")
_COUNTED_DETAILS = frozenset((*_DECIDERS, "masked", "prompt"))


class StopKind(NamedTuple):
    """The name of a row in the dimension "stop"."""

    reason: str
    tool: str = ""
    pattern: str = ""
    observed: bool = False  # observe mode let the run go on


class FailureKind(NamedTuple):
    """The name of a row in the dimension "failure"."""

    kind: str
    name: str = ""  # of the model or the tool
    error: str = ""


def as_name(kind: StopKind | FailureKind) -> str:
    return msgspec.json.encode(kind).decode()


def failed(receipt: Receipt) -> bool:
    """A stop is a decision, and a hang-up the caller's: neither is a failure."""
    return receipt.status in ("error", "timeout", "unknown") and not receipt.stop and receipt.error != "cancelled"


def is_trial(receipt: Receipt) -> bool:
    """Shadow traffic and evaluations cost money, but say nothing of how live traffic fares."""
    return "shadow" in receipt.details or "eval" in receipt.details


def saved_by_router(receipt: Receipt) -> Nano:
    """What the same tokens would have cost more on the strong model."""
    if receipt.status != "ok" or not receipt.input_tokens or not (rates := receipt.details.get("strong_rates")):
        return 0
    fresh = receipt.input_tokens - receipt.cached_tokens
    strong = 1000 * (fresh * rates[0] + receipt.cached_tokens * rates[1] + receipt.output_tokens * rates[2])
    return max(int(strong) - receipt.cost, 0)


def saved_by_stop(run: Run, stop: Stop) -> Nano:
    """Nobody knows when a stopped run would have ended. This assumes that it was halfway."""
    if stop.reason is Reason.DENIED:
        return 0
    if stop.reason is Reason.COST or run.cap is None:
        return run.spent
    return max(min(run.spent, run.cap - run.spent), 0)


def tally(receipts: Iterable[Receipt]) -> Batch:
    """Every call pays for this, so receipts that are alike are added up together."""
    batch, alike = Batch(), defaultdict(list)
    for each in receipts:
        name = (each.tool or (UNKNOWN_MODEL if each.error in _NO_SUCH_MODEL else each.model) or "")[:MAX_NAME_LENGTH]
        alike[each.at // MINUTE, name, is_trial(each), each.kind, each.status, each.department, each.key].append(each)
        ended = period_of(each.at + each.duration_ms / 1000)
        batch.mentions[each.key, ended, each.department, each.user, name].append(each.run_id)
    for (minute, name, trial, *_), group in alike.items():
        if not trial:
            _add_attempts(batch.sums, int(minute) * MINUTE, name, group)
        _add_figures(batch.sums, int(minute) * MINUTE, name, group)
    return batch


def _add_attempts(sums: Sums, minute: int, name: str, group: Sequence[Receipt]) -> None:
    kind, status, counters = group[0].kind, group[0].status, sums.counters
    labels: Labels = () if kind == "search" else ((kind, name),)
    counters[f"{kind}_attempts_total", (*labels, ("status", status))] += len(group)
    durations = [each.duration_ms for each in group]
    for bound, count in Counter([bisect_left(BOUNDS_MS, duration) for duration in durations]).items():
        counters[f"{kind}_duration_seconds_bucket", (*labels, ("le", BOUND_LABELS[bound]))] += count
    counters[f"{kind}_duration_seconds_sum", labels] += int(sum(durations) * 1e6)
    for each in group:
        if status != "ok" and failed(each):
            error = str(each.http_status) if each.error == "provider_status" else each.error or each.status
            sums.cells[Cell("failure", minute, as_name(FailureKind(kind, name, error)))].count += 1
        if status == "ok" and (tier := each.details.get("tier", 1)) != 1:
            counters["guard_decisions_total", (("guard", "fallback"), ("decision", f"tier_{tier}"))] += 1
        if not _COUNTED_DETAILS.isdisjoint(each.details) and each.attempt == 1:  # later attempts repeat them
            _add_details(sums, minute, each.details)


def _add_figures(sums: Sums, minute: int, name: str, group: Sequence[Receipt]) -> None:
    first, counters, figures, labels = group[0], sums.counters, _figures(group), (("model", name),)
    names: dict[Dimension, str] = {"total": "", "department": first.department, "key": first.key}
    if first.kind == "model":
        names["model"] = name
        counters["model_server_errors_total", labels] += figures.server_errors
        for kind in ("input", "cached", "output"):
            counters["tokens_total", (*labels, ("direction", kind))] += getattr(figures, f"{kind}_tokens")
        counters["cost_dollars_total", labels] += figures.cost
        counters["department_cost_dollars_total", (("department", first.department),)] += figures.cost
        counters["saved_dollars_total", (("by", "cache"),)] += figures.saved_by_cache
        counters["saved_dollars_total", (("by", "router"),)] += figures.saved_by_router
    elif not figures.cost:
        return
    for dimension, value in names.items():
        sums.cells[Cell(dimension, minute, value)] += figures


def _figures(group: Sequence[Receipt]) -> Figures:
    first = group[0]
    figures = Figures(
        cost=sum([each.cost for each in group]),
        estimated_cost=sum([each.cost for each in group if each.estimated]),
        input_tokens=sum([each.input_tokens for each in group]),
        cached_tokens=sum([each.cached_tokens for each in group]),
        output_tokens=sum([each.output_tokens for each in group]),
    )
    if first.kind != "model" or is_trial(first):
        return figures
    figures.attempts, figures.calls = len(group), [each.attempt for each in group].count(1)
    if first.status == "ok":
        savings = [each.details.get("saved", 0) for each in group if each.details.get("cache") == "hit"]
        figures.cache_hits, figures.saved_by_cache = len(savings), sum(savings)
        figures.saved_by_router = sum([saved_by_router(each) for each in group if "route" in each.details])
    else:
        figures.errors = sum(map(failed, group))
        figures.server_errors = sum([(each.http_status or 0) >= 500 for each in group])
    return figures


def _add_details(sums: Sums, minute: int, details: Mapping[str, Any]) -> None:
    for guard in _DECIDERS:
        if guard in details:
            sums.counters["guard_decisions_total", (("guard", guard), ("decision", str(details[guard])))] += 1
    for entity in details.get("masked", ()):
        sums.counters["masked_requests_total", (("entity", entity),)] += 1
    if prompt := details.get("prompt"):
        sums.cells[Cell("prompt", minute, f"{prompt['name']}@{prompt['version']}")].calls += 1


def add_stop(batch: Batch, receipt: Receipt, run: Run | None) -> None:
    """The run as it stands now has the stop's particulars, unless it has been resumed since."""
    observed = run and run.observed
    if receipt.stop and not (observed and observed.reason is receipt.stop and run and not run.stop):
        standing = run.stop if run and run.stop and run.stop.reason is receipt.stop else None
        stop, applied = standing or Stop(receipt.stop, ""), True
    elif observed:
        stop, applied = observed, False
    else:
        return
    figures = Figures(count=1, saved_by_stops=saved_by_stop(run, stop) if run and applied and stop.detail else 0)
    kind, minute, sums = (
        StopKind(stop.reason, stop.tool, stop.pattern, not applied),
        floor_to(receipt.at, MINUTE),
        Sums(),
    )
    sums.cells[Cell("stop", minute, as_name(kind))] = figures + Figures(cost=run.spent if run else 0)
    sums.counters["stopped_runs_total", (("reason", stop.reason), ("mode", "enforce" if applied else "observe"))] = 1
    if applied:
        sums.cells[Cell("total", minute, "")] = figures
        sums.counters["saved_dollars_total", (("by", "stops"),)] = figures.saved_by_stops
    batch.stops.setdefault((floor_to(receipt.at, DAY), f"{receipt.key}/{receipt.run_id}", stop.reason), sums)
