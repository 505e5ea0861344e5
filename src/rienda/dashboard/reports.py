"""The pages of the reports and of the break-even."""

import asyncio
from math import floor
from typing import Any

from rienda.core.money import dollars
from rienda.dashboard import prompt_files
from rienda.dashboard.overview import bar_chart
from rienda.dashboard.render import Page
from rienda.dashboard.visit import Visit
from rienda.store.rollups import DAY, Figures, Rollups, floor_to
from rienda.telemetry.breakeven import ASSUMPTIONS, RULE_OF_THUMB, Plan, plan_from
from rienda.telemetry.reports import COVERS, report
from rienda.telemetry.tables import as_csv

MAX_CURVE_STEPS = 200


async def report_page(visit: Visit) -> Page | None:
    services, period = visit.services, visit.choice("period", COVERS, "daily")
    prompts = await asyncio.to_thread(prompt_files, services.policy) if period == "monthly" else []
    tables = await report(services, period, visit.admin, prompts)
    if "csv" in visit.query:
        section = visit.choice("csv", [table.name for table in tables], "")
        body = as_csv([table for table in tables if table.name == section])
        name = f'attachment; filename="rienda-{period}-{section}.csv"'
        await visit.respond(body, "text/csv; charset=utf-8", content_disposition=name)
        return None
    chart = None
    if period == "monthly":
        today = floor_to(services.now(), DAY)
        days = range(today - 29 * DAY, today + DAY, DAY)
        totals = await Rollups(services.database).over_time(DAY, days.start)
        chart = bar_chart(days, "money", [("Cost", [dollars(totals.get(day, Figures()).cost) for day in days])])
    return Page("report", {"period": period, "covers": COVERS, "tables": tables, "chart": chart})


async def breakeven_page(visit: Visit) -> Page:
    given, problems = {}, {}
    for name, assumption in ASSUMPTIONS.items():
        try:
            if text := visit.query.get(name, "").strip():
                given[name] = assumption.read(text)
        except ValueError as error:
            problems[name] = str(error)
    plan, sources = await plan_from(Rollups(visit.services.database), visit.services.now(), given)
    facts = {"plan": plan, "sources": sources, "assumptions": ASSUMPTIONS, "problems": problems}
    return Page("breakeven", facts | {"chart": _curves(plan)}, 400 if problems else 200)


def _curves(plan: Plan) -> dict[str, Any]:
    even = plan.break_even()
    end = max(2 * (even or RULE_OF_THUMB[1]), 1.2 * plan.tokens_per_day, 1e6)
    steps = floor(end / plan.tokens_per_gpu)
    edges = [plan.tokens_per_gpu * step for step in range(1, steps + 1, steps // MAX_CURVE_STEPS + 1)]
    volumes = [0, *[edge * side for edge in edges for side in (1 - 1e-9, 1 + 1e-9)], end]
    marks = [("Break-even", [(even, plan.api(even))])] if even else []
    if tokens := plan.tokens_per_day:
        marks.append(("Your volume", [(tokens, plan.api(tokens)), (tokens, plan.self_hosted(tokens))]))
    curves = [
        (name, [(x, cost(x)) for x in volumes]) for name, cost in (("API", plan.api), ("Self-hosted", plan.self_hosted))
    ]
    return {"kind": "curves", "unit": "money", "end": end, "series": curves, "marks": marks}
