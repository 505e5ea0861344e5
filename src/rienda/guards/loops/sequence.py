"""The loop rules for a door that runs tools itself, and sees no conversation."""

from typing import NamedTuple

from rienda.core.errors import Stop
from rienda.guards.loops.steps import Fingerprints
from rienda.guards.loops.tally import Rules, Tally, warning
from rienda.guards.loops.texts import shape_of
from rienda.policy import Policy

# With no model in sight, a pause may be an agent that waits or a model that is slow. So it excuses only this many
# repeats in a row.
SLOW_REPEATS = 30


class Verdict(NamedTuple):
    warning: str = ""  # to append to the result that the model will read
    stop: Stop | None = None


class ToolSequence:
    """One run's tool calls, in order."""

    def __init__(self, policy: Policy) -> None:
        self._enabled, self._rules = policy.loops.enabled, Rules(policy.loops.max_repeats)
        self._prints, self._tally = Fingerprints(policy), Tally()
        self._repeats = 0  # in a row

    def add(self, tool: str, arguments: str, result: str, failed: bool = False, now: float = 0) -> Verdict:
        if not self._enabled:
            return Verdict()
        step, tally = self._prints.step(self._prints.call(tool, arguments), result, failed), self._tally
        if step.polling is None:
            self._repeats = self._repeats + 1 if tally.knows(step) else 0
            if self._repeats > SLOW_REPEATS:
                step.polling = False
        sign = tally.add(step, self._rules, now)
        return Verdict(warning(sign) if sign else "", tally.stop(tool, shape_of(arguments)) if tally.stopped else None)

    def forgive(self) -> None:
        self._tally.forgive()
        self._repeats = 0
