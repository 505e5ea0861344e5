"""The list of runs, and one run's timeline."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, get_args

from rienda.core.errors import Reason
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.dashboard.finding import find_runs
from rienda.dashboard.render import Page
from rienda.dashboard.visit import Visit
from rienda.store.contents import Contents
from rienda.store.receipts import NEWEST
from rienda.store.run_search import State

RUNS_A_PAGE = 25
STEPS_A_PAGE = 100
AGENTS_SHOWN = 50
MAX_SEARCH = 200
STATES: tuple[State, ...] = get_args(State)


class Row(NamedTuple):
    receipt: Receipt
    depth: int  # 0 for the run's own attempts, 1 for a sub-agent's, and so on
    start: float  # as shares of the page's time
    length: float
    spent: Nano  # by the end of this attempt
    repeat: int  # which occurrence of a looping call this is; 0 if it is none


async def list_page(visit: Visit) -> Page:
    services, text = visit.services, visit.query.get("q", "").strip()[:MAX_SEARCH]
    state = visit.choice("state", STATES, "all")
    cursor = visit.number("cursor", NEWEST)
    found = await find_runs(services, text, state, RUNS_A_PAGE, cursor)
    facts = {"found": found, "text": text, "state": state, "states": STATES, "first": cursor == NEWEST}
    return Page("runs", facts | {"all_stopped": await services.runs.all_stopped()})


async def run_page(visit: Visit) -> Page:
    services, cursor = visit.services, visit.number("cursor", NEWEST)
    run, *agents = tree = await services.runs.tree(await visit.run(visit.query))
    found = await services.receipts.page(tree, STEPS_A_PAGE + 1, cursor)
    receipts = sorted([receipt for _, receipt in found[:STEPS_A_PAGE]], key=lambda receipt: receipt.at)
    # Pages go back in time, and each tells the next how much had been spent before it.
    before = max(visit.number("spent", run.spent) - sum([receipt.cost for receipt in receipts]), 0)
    contents = await Contents(services.database).of([receipt.id for receipt in receipts])
    facts = {
        "run": run,
        "agents": agents[:AGENTS_SHOWN],
        "agent_count": len(agents),
        "rows": _rows(receipts, tree, before),
        "contents": contents,
        "recording": services.policy.record == "content",
        "first": cursor == NEWEST,
        "earlier": {"cursor": found[-1][0], "spent": before} if len(found) > STEPS_A_PAGE else None,
    }
    return Page("run", facts)


def _rows(receipts: Sequence[Receipt], tree: Sequence[Run], before: Nano) -> list[Row]:
    if not receipts:
        return []
    depths: dict[str, int] = {}
    for run in tree:  # a parent comes before its sub-agents
        depths[run.id] = depths.get(run.parent, -1) + 1
    began = receipts[0].at
    seconds = max([each.at + each.duration_ms / 1000 for each in receipts]) - began or 1
    totals = list(accumulate([each.cost for each in receipts], initial=before))[1:]
    return [
        Row(each, depths[each.run_id], (each.at - began) / seconds, each.duration_ms / 1000 / seconds, spent, repeat)
        for each, spent, repeat in zip(receipts, totals, _repeats(receipts, tree), strict=True)
    ]


def _repeats(receipts: Sequence[Receipt], tree: Sequence[Run]) -> list[int]:
    """The calls that the loop guard named, and those just like them. A stop from the SDK names only its tool."""
    named = {call_id for each in receipts for call_id in each.details.get("repeated_calls", ())}
    stops = [stop for run in tree for stop in (run.stop, run.observed) if stop and stop.reason is Reason.LOOP]
    calls = [each for each in receipts if each.kind == "tool" and each.attempt == 1]
    times, tools = Counter([each.input_hash for each in calls]), {stop.tool for stop in stops}
    looping = {
        each.input_hash
        for each in calls
        if each.tool_call_id in named or (each.tool in tools and times[each.input_hash] > 1)
    }
    seen, numbers = Counter[str](), dict[str, int]()
    for each in calls:
        if each.input_hash in looping:
            seen[each.input_hash] += 1
            numbers[each.id] = seen[each.input_hash]
    return [numbers.get(each.id, 0) for each in receipts]
