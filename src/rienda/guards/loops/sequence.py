"""The loop rules for a door that runs tools itself, and sees no conversation."""

from typing import NamedTuple

from rienda.core.errors import Stop
from rienda.guards.loops.steps import Fingerprints
from rienda.guards.loops.tally import Rules, Tally, warning
from rienda.guards.loops.texts import shape_of
from rienda.policy import Policy


class Verdict(NamedTuple):
    warning: str = ""  # to append to the result that the model will read
    stop: Stop | None = None


class ToolSequence:
    """One run's tool calls, in order."""

    def __init__(self, policy: Policy) -> None:
        self._enabled, self._rules = policy.loops.enabled, Rules(policy.loops.max_repeats)
        self._prints, self._tally = Fingerprints(policy), Tally()

    def add(
        self, tool: str, arguments: str, result: str, failed: bool = False, now: float = 0, polling: bool | None = None
    ) -> Verdict:
        """`polling` is for a tool that is declared in code; the settings' word comes first."""
        if not self._enabled:
            return Verdict()
        step, tally = self._prints.step(self._prints.call(tool, arguments), result, failed), self._tally
        if step.polling is None:
            step.polling = polling
        sign = tally.add(step, self._rules, now)
        return Verdict(warning(sign) if sign else "", tally.stop(tool, shape_of(arguments)) if tally.stopped else None)

    def forgive(self) -> None:
        self._tally.forgive()
