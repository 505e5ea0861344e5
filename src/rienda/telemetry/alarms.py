"""What a person should hear of: budgets running out, loops, and jumps in spend or errors."""

from collections.abc import Iterator
from typing import NamedTuple

from rienda.alerts import Alerts
from rienda.core.cashier import Booked
from rienda.core.errors import Reason, Stop
from rienda.core.money import Nano, dollars, nano, show_money
from rienda.core.run import Run, run_key
from rienda.services import Services
from rienda.store.rollups import DAY, HOUR, MINUTE, Figures, Rollups, floor_to

NEARLY = 0.8
JUMP = 3  # times the usual
RECENT_S = 15 * MINUTE
LEAST_SPEND = nano(1)
LEAST_ERRORS = 5
LEAST_ERROR_RATE = 0.1
JUMP_QUIET_S = 6 * HOUR
RUN_QUIET_S = 30 * DAY


class Jump(NamedTuple):
    kind: str
    text: str
    recent: float
    usual: float


def account_name(key: str) -> str:
    return f"Key {key}" if key else "The account of callers without a key"


async def jumps(rollups: Rollups, now: float) -> list[Jump]:
    """The last 15 minutes against the day before them."""
    since = floor_to(now - RECENT_S, MINUTE)
    recent, hours = await rollups.total(since), await rollups.over_time(HOUR, floor_to(since - DAY, HOUR))
    earlier = [figures for hour, figures in hours.items() if hour + HOUR <= since]
    usual, found = sum(earlier, Figures()), []
    if usual.cost and recent.cost >= LEAST_SPEND:
        # Against the hours with traffic, so that the start of a working day is no jump.
        pace = usual.cost * RECENT_S // (len(earlier) * HOUR)
        if recent.cost >= JUMP * pace:
            text = f"Spend has jumped: {show_money(recent.cost)} in 15 minutes, where {show_money(pace)} is usual."
            found.append(Jump("spend", text, dollars(recent.cost), dollars(pace)))
    if recent.errors >= LEAST_ERRORS and recent.error_rate >= max(LEAST_ERROR_RATE, min(JUMP * usual.error_rate, 0.5)):
        text = f"Errors have jumped: {recent.errors} of {recent.attempts} attempts at a model failed in 15 minutes."
        found.append(Jump("errors", text, recent.error_rate, usual.error_rate))
    return found


class Alarms:
    """Sends the alerts. `Alerts` sees to it that each cause is told once."""

    def __init__(self, services: Services) -> None:
        self._services, self._alerts, self._rollups = services, services.shared(Alerts), Rollups(services.database)

    def __call__(self, booked: Booked) -> None:
        run, day, receipt = booked.settled.run, booked.settled.day, booked.settled.receipts[-1]
        stop = run.stop or run.observed
        if stop and stop.reason is Reason.LOOP:
            self._tell_of_loop(run, stop)
        self._watch_budget(run, stop)
        if run.parent and (receipt.cost or receipt.stop):
            self._services.spawn(self._watch_ancestors(run, stop))
        if (cap := booked.ref.daily_cost) is not None:
            # The day's stop is the one that leaves the run itself unmarked.
            refused = receipt.stop is Reason.COST and not stop
            for level, text in _levels(account_name(day.owner), day.spent, cap, "daily budget", refused):
                facts = {"key": day.owner, "spent": dollars(day.spent), "budget": dollars(cap)}
                self._alerts.send(f"{level}:day:{day.owner}:{day.number}:{cap}", text, facts, 2 * DAY)

    def _tell_of_loop(self, run: Run, stop: Stop) -> None:
        verb, where = "was" if run.stop else "would have been", f" on {stop.tool}" if stop.tool else ""
        text = f"Run {run.id} {verb} stopped in a loop{where}, after {show_money(run.spent)}."
        facts = {"run_id": run.id, "key": run.owner, "tool": stop.tool, "pattern": stop.pattern}
        self._alerts.send(f"loop:{run.key}:{run.resumes}", text, facts, RUN_QUIET_S)

    def _watch_budget(self, run: Run, stop: Stop | None) -> None:
        """`stop` may be a sub-agent's. Its detail begins with the run whose money it was."""
        if (cap := run.cap) is None:
            return
        before = 0 if run.named else min(run.extra_cost, run.spent)  # a person's turn renews an inferred run's budget
        refused = bool(stop and stop.reason is Reason.COST and stop.detail.startswith(f"run {run.id} has spent"))
        for level, text in _levels(f"Run {run.id}", run.spent - before, cap - before, "budget", refused):
            facts = {"run_id": run.id, "key": run.owner, "spent": dollars(run.spent), "budget": dollars(cap)}
            self._alerts.send(f"{level}:run:{run.key}:{cap}", text, facts, RUN_QUIET_S)

    async def _watch_ancestors(self, run: Run, stop: Stop | None) -> None:
        while run.parent and (parent := await self._services.ledger.run(run_key(run.owner, run.parent))):
            self._watch_budget(run := parent, stop)

    async def watch_for_jumps(self) -> None:
        for jump in await jumps(self._rollups, self._services.now()):
            facts = {"recent": jump.recent, "usual": jump.usual}
            self._alerts.send(f"jump:{jump.kind}", jump.text, facts, JUMP_QUIET_S)


def _levels(who: str, spent: Nano, cap: Nano, budget: str, refused: bool) -> Iterator[tuple[str, str]]:
    if refused or (spent and spent >= cap):
        yield "budget_spent", f"{who} has run out of its {budget}: {show_money(spent)} of {show_money(cap)} is spent."
    elif spent and spent >= NEARLY * cap:
        yield "budget_80", f"{who} has spent over 80% of its {budget}: {show_money(spent)} of {show_money(cap)}."
