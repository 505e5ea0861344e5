"""What a tree of runs has left of its time, counts and money. A chain is a run, then its ancestors."""

from collections.abc import Sequence

from msgspec import Struct

from rienda.core.errors import Reason, Stop
from rienda.core.money import Nano, show_money
from rienda.core.run import Day, Run

EXIT_SHARE = 0.1
MAX_EXIT_SECONDS = 10


def _setting(run: Run, limit: str, name: str) -> str:
    if run.own_limits and getattr(run.own_limits, limit) is not None:
        return f"the limit that run {run.id} was started with"
    return f"task_budget.{name} in rienda.yaml"


def deadline(chain: Sequence[Run], exiting: bool) -> float | None:
    """The earliest deadline in the chain. Only the closing answer may use its last part."""
    ends = []
    for run in chain:
        if run.limits.deadline_ms is not None:
            seconds = run.limits.deadline_ms / 1000
            reserve = min(seconds * EXIT_SHARE, MAX_EXIT_SECONDS) if run.uses_tools and not exiting else 0
            ends.append(run.started + run.extra_seconds + seconds - reserve)
    return min(ends) if ends else None


def out_of_time(chain: Sequence[Run], exiting: bool, now: float) -> Stop | None:
    for run in chain:
        if run.limits.deadline_ms is not None and now >= (deadline([run], exiting) or 0):
            used = now - run.started - run.extra_seconds
            detail = f"run {run.id} has used {used:.1f} s of its {run.limits.deadline_ms / 1000:g} s"
            return Stop(Reason.DEADLINE, detail, _setting(run, "deadline_ms", "deadline_ms"))
    return None


def out_of_steps(chain: Sequence[Run]) -> Stop | None:
    for run in chain:
        if run.limits.steps is not None and run.steps - run.extra_steps >= run.limits.steps:
            return Stop(
                Reason.STEPS, f"run {run.id} has used all {run.limits.steps} steps", _setting(run, "steps", "max_steps")
            )
    return None


def too_deep(chain: Sequence[Run]) -> Stop | None:
    root = chain[-1]
    if root.limits.depth is not None and len(chain) - 1 > root.limits.depth:
        detail = (
            f"sub-agents of run {root.id} are nested {len(chain) - 1} deep, and the depth limit is {root.limits.depth}"
        )
        return Stop(Reason.STEPS, detail, _setting(root, "depth", "max_depth"))
    return None


def _calls_left(run: Run) -> int | None:
    limit = run.limits.tool_calls
    return None if limit is None else max(limit + run.extra_tool_calls - run.tool_calls, 0)


def tool_calls_left(chain: Sequence[Run]) -> int | None:
    lefts = [_calls_left(run) or 0 for run in chain if run.limits.tool_calls is not None]
    return min(lefts) if lefts else None


def out_of_tool_calls(chain: Sequence[Run]) -> Stop | None:
    for run in chain:
        if _calls_left(run) == 0:
            detail = f"run {run.id} has used all {run.limits.tool_calls} tool calls"
            return Stop(Reason.TOOL_CALLS, detail, _setting(run, "tool_calls", "max_tool_calls"))
    return None


class Purse(Struct, gc=False):
    account: Run | Day
    cap: Nano
    room: Nano  # what is left if every open hold is released
    free: Nano  # what is left now

    @property
    def name(self) -> str:
        return self.account.key if isinstance(self.account, Run) else self.account.owner

    def spent_stop(self, needed: Nano) -> Stop:
        account = self.account
        figures = f"has spent {show_money(account.spent)} of its {show_money(self.cap)}"
        shortfall = f"and this call needs up to {show_money(needed)}"
        if isinstance(account, Run):
            setting = _setting(account, "cost", "max_estimated_cost")
            return Stop(Reason.COST, f"run {account.id} {figures}, {shortfall}", setting)
        who = f"key {account.owner}" if account.owner else "the account of callers without a key"
        setting = "the key's own daily cost, or " * bool(account.owner) + "key_budget.daily_cost in rienda.yaml"
        return Stop(Reason.COST, f"{who} {figures} daily budget, {shortfall}", setting, daily=True)


def purses(chain: Sequence[Run], day: Day, daily_cost: Nano | None, exiting: bool) -> list[Purse]:
    found = []
    if daily_cost is not None:
        found.append(Purse(day, daily_cost, daily_cost - day.spent, daily_cost - day.spent - day.held))
    for run in chain:
        if (cap := run.cap) is not None:
            reserve = int((run.limits.cost or 0) * EXIT_SHARE) if run.uses_tools and not exiting else 0
            room = cap - reserve - run.spent
            found.append(Purse(run, cap, room, room - run.held))
    return found
