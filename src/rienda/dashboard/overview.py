"""The first page: what was spent, what failed, what was saved, and what needs attention now."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from rienda.core.errors import Reason
from rienda.core.money import dollars, show_money
from rienda.dashboard import inbox
from rienda.dashboard.finding import find_runs
from rienda.dashboard.render import Page, run_link
from rienda.dashboard.visit import Visit, link
from rienda.services import Services
from rienda.store.rollups import DAY, HOUR, MINUTE, Dimension, Figures, Rollups, floor_to
from rienda.telemetry.alarms import NEARLY, account_name, jumps
from rienda.telemetry.reports import change

RANGES = {"1h": (MINUTE, 60), "24h": (HOUR, 24), "7d": (DAY, 7), "30d": (DAY, 30)}  # a bar's seconds, and the bars
DIMENSIONS: tuple[Dimension, ...] = ("department", "model", "key")
SERIES = 5
STOPS_SHOWN = 3
STOPS_FRESH_S = DAY


class Concern(NamedTuple):
    level: str  # "bad" or "warn"
    text: str
    link: str
    at: float | None = None


async def page(visit: Visit) -> Page:
    services, now = visit.services, visit.services.now()
    waiting = await inbox.waiting(services)
    rollups, chosen = Rollups(services.database), visit.choice("range", RANGES, "24h")
    concerns = [concern async for concern in _concerns(services, rollups, waiting)]
    if not concerns and not await services.runs.latest(1):
        host, keys = visit.exchange.headers.get("host", "127.0.0.1:4100"), visit.exchange.doorkeeper.needs_key
        url = f"{visit.exchange.headers.get('x-forwarded-proto', 'http')}://{host}"
        return Page("welcome", {"url": url, "keys": keys, "model": next(iter(services.policy.models), "gpt-4o-mini")})

    span, bars = RANGES[chosen]
    buckets = range(floor_to(now, span) - (bars - 1) * span, floor_to(now, span) + span, span)
    by = visit.choice("by", DIMENSIONS, "department")
    totals = await rollups.over_time(span, buckets.start)
    total = sum(totals.values(), Figures())
    shares = {each: await rollups.by_name(each, buckets.start) for each in DIMENSIONS}
    same_time_before = floor_to(now - bars * span, HOUR if span == DAY else MINUTE)
    before = await rollups.total(buckets.start - bars * span, same_time_before)
    facts = {
        "ranges": RANGES,
        "chosen": chosen,
        "by": by,
        "total": total,
        "change": change(total.cost, before.cost),
        "shares": shares,
        "concerns": concerns,
        "waiting": waiting,
        "spend_chart": await _spend_chart(rollups, by, list(shares[by]), buckets, totals),
        "error_chart": _error_chart(buckets, totals),
    }
    return Page("overview", facts)


async def _spend_chart(
    rollups: Rollups, by: Dimension, names: list[str], buckets: range, totals: Mapping[int, Figures]
) -> dict[str, Any]:
    costs = await rollups.cost_over_time(by, names[:SERIES], buckets.step, buckets)
    series = [(name or "(none)", [costs.get((bucket, name), 0) for bucket in buckets]) for name in names[:SERIES]]
    if len(names) > SERIES:
        shown = [sum(each) for each in zip(*[values for _, values in series], strict=True)]
        rest = [max(totals.get(bucket, Figures()).cost - part, 0) for bucket, part in zip(buckets, shown, strict=True)]
        series.append(("All others", rest))
    return bar_chart(buckets, "money", [(name, list(map(dollars, values))) for name, values in series])


def _error_chart(buckets: range, totals: Mapping[int, Figures]) -> dict[str, Any]:
    rates = [totals.get(bucket, Figures()).error_rate for bucket in buckets]
    return bar_chart(buckets, "share", [("Failed attempts", rates)])


def bar_chart(buckets: range, unit: str, series: list[tuple[str, list[float]]]) -> dict[str, Any]:
    return {"kind": "bars", "times": list(buckets), "step": buckets.step, "unit": unit, "series": series}


async def _concerns(services: Services, rollups: Rollups, waiting: inbox.Waiting) -> AsyncIterator[Concern]:
    now, to_inbox = services.now(), "/dashboard/inbox"
    if await services.runs.all_stopped():
        yield Concern("bad", "Every run is stopped, new ones too.", "/dashboard/runs")
    for jump in await jumps(rollups, now):
        yield Concern("bad", jump.text, link("/", range="1h", by="model" if jump.kind == "errors" else "key"))
    if approvals := waiting.approvals:
        text = f"A call to {approvals[0].tool}{_more(approvals)} waits for approval."
        yield Concern("warn", text, to_inbox, approvals[0].created)
    if unknowns := waiting.unknowns:
        text = f"Nobody knows whether {unknowns[0].tool}{_more(unknowns)} took effect."
        yield Concern("warn", text, to_inbox, unknowns[0].at)
    if tickets := waiting.tickets:
        text = f"Outage of provider {tickets[0].provider}{_more(tickets)}."
        yield Concern("bad", text, to_inbox, tickets[0].last_seen)

    own = {key.name: key.daily_cost for key in await services.keys.all() if key.daily_cost is not None}
    for name, today in (await rollups.by_name("key", floor_to(now, DAY))).items():
        if (cap := own.get(name, services.policy.key_budget.daily())) and today.cost >= NEARLY * cap:
            text = f"{account_name(name)} has spent {today.cost / cap:.0%} of today's {show_money(cap)}."
            yield Concern("warn", text, link("/dashboard/runs", q=name))
    for run in (await find_runs(services, "", "stopped", STOPS_SHOWN)).runs:
        if run.stop and run.stop.reason is not Reason.OPERATOR and now - run.updated < STOPS_FRESH_S:
            why = f"in a loop on {run.stop.tool}" if run.stop.tool else f"({run.stop.reason.replace('_', ' ')})"
            yield Concern("warn", f"Run {run.id} was stopped {why}.", run_link(run.id, run.owner), run.updated)


def _more(items: list[Any]) -> str:
    return f" (and {len(items) - 1:,} more)" if len(items) > 1 else ""
