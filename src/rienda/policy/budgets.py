"""`task_budget` and `key_budget`. `null` means no limit."""

from rienda.core.money import Nano, nano
from rienda.core.rates import PerMinute, per_minute
from rienda.core.run import Limits
from rienda.policy.section import Count, Dollars, Positive, Section


class TaskBudget(Section, frozen=True):
    max_estimated_cost: Dollars | None = 5
    deadline_ms: Positive | None = None
    max_tool_calls: Count | None = None
    max_steps: Count | None = None
    max_depth: Count | None = 8

    def limits(self) -> Limits:
        cost = None if self.max_estimated_cost is None else nano(self.max_estimated_cost)
        return Limits(cost, self.deadline_ms, self.max_tool_calls, self.max_steps, self.max_depth)


class KeyBudget(Section, frozen=True):
    daily_cost: Dollars | None = 50
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None

    def per_minute(self) -> PerMinute | None:
        return per_minute(self.requests_per_minute, self.tokens_per_minute)

    def daily(self) -> Nano | None:
        return None if self.daily_cost is None else nano(self.daily_cost)
