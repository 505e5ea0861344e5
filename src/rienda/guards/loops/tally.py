"""The rules: what a conversation's steps add up to. No I/O and no text, so every door runs the same ones."""

from enum import IntEnum

from msgspec import Struct

from rienda.core.errors import Reason, Stop
from rienda.guards.loops.steps import MARK_BYTES, Step

REMEMBERED_STEPS = 48
POLLING_GAP_S = 10

# (warn at, stop at)
IN_A_ROW = 3, 5
SAME_RESULT = 5, 8
SCORE = 5.0, 10.0

KEPT_AFTER_REPEAT = 0.9
KEPT_AFTER_NEWS = 0.7
LONG_CALL_BYTES = 400


class Sign(IntEnum):
    """Which rule a conversation has met."""

    NONE = 0
    FIXED = 1
    IN_A_ROW = 2
    SAME_RESULT = 3
    CIRCLING = 4


_WARNINGS = {
    Sign.FIXED: "you have made this same call several times in a row.",
    Sign.IN_A_ROW: "you have repeated this same step several times in a row, with the same result.",
    Sign.SAME_RESULT: "your last several attempts all had the same result.",
    Sign.CIRCLING: "you keep repeating earlier steps, and getting results that you already have.",
}


def warning(sign: int) -> str:
    return (
        f"[Rienda: this looks like a loop: {_WARNINGS[Sign(sign)]} Try a different approach, or finish and say what "
        "is in the way. If you are waiting for something, wait at least 10 seconds between checks. "
        "If the repetition goes on, this run will be stopped.]"
    )


class Tally(Struct, array_like=True, gc=False):
    """It is stored on every turn, so it stays small. Add fields only at the end: stored ones are read by position."""

    pairs: bytes = b""  # the fingerprints of the latest calls, each followed by its result's
    score: float = 0
    same_calls: int = 0  # these three count steps in a row
    same_pairs: int = 0
    same_results: int = 0
    warned: bool = False  # in this spell of repetition
    stopped: int = Sign.NONE
    at: float = 0  # when the last step came
    paused: bool = False  # the last step was slow to come

    def knows(self, step: Step) -> bool:
        return step.call + step.result in self.pairs or (bool(step.parts) and all(map(self.knows, step.parts)))

    def add(self, step: Step, now: float = 0, max_repeats: int | None = None) -> Sign:
        """Counts a step. Returns what to warn of, if anything; `stopped` says whether the run may go on."""
        paused = bool(self.at) and now - self.at >= POLLING_GAP_S
        # An agent may wait in one step and look in the next.
        waiting = (paused or self.paused) and not step.failed if step.polling is None else step.polling
        self.at, self.paused = now, paused
        self._count(step, waiting)

        if max_repeats and self.same_calls >= max_repeats:
            self.stopped = Sign.FIXED
            return Sign.NONE
        self.stopped = self._sign(1) if self.warned else Sign.NONE
        sign = self._sign(0) or (Sign.FIXED if 1 < self.same_calls == (max_repeats or 0) - 1 else Sign.NONE)
        if sign and not self.warned:
            self.warned = True
            return sign
        self.warned = self.warned and (bool(sign) or self.score >= SCORE[0] / 2)
        return Sign.NONE

    def _count(self, step: Step, waiting: bool) -> None:
        pairs, pair = self.pairs, step.call + step.result
        same_call, same_result = pairs.endswith(step.call, 0, -MARK_BYTES), pairs.endswith(step.result)
        self.same_calls = 0 if step.polling or not step.tool else self.same_calls * same_call + 1
        self.same_pairs = 0 if waiting else self.same_pairs * (same_call and same_result) + 1
        self.same_results = 0 if waiting or not step.telling else self.same_results * same_result + 1
        if waiting:
            self.score *= KEPT_AFTER_NEWS
        elif self.knows(step):
            weight = (1 + min(step.size / LONG_CALL_BYTES, 1)) * (1 + step.failed)
            self.score = self.score * KEPT_AFTER_REPEAT + weight
        else:
            self.score *= KEPT_AFTER_NEWS
        parts = b"".join([part.call + part.result for part in step.parts]) if step.parts else b""
        self.pairs = (pairs + parts + pair)[-2 * MARK_BYTES * REMEMBERED_STEPS :]

    def _sign(self, level: int) -> Sign:
        if self.same_pairs >= IN_A_ROW[level]:
            return Sign.IN_A_ROW
        if self.same_results >= SAME_RESULT[level]:
            return Sign.SAME_RESULT
        return Sign.CIRCLING if self.score >= SCORE[level] else Sign.NONE

    def forgive(self) -> None:
        """A person has stepped in. The counts start again, and the fingerprints stay."""
        self.score = self.same_calls = self.same_pairs = self.same_results = 0
        self.warned, self.stopped = False, Sign.NONE

    def stop(self, tool: str, pattern: str) -> Stop:
        what = f"called {tool}" if tool else "gave an answer"
        if self.stopped == Sign.FIXED:
            detail = f"the agent {what} with the same arguments {self.same_calls} times in a row"
            return Stop(Reason.LOOP, detail, "loops.max_repeats in rienda.yaml", tool=tool, pattern=pattern)
        if self.stopped == Sign.IN_A_ROW:
            detail = f"the agent {what} the same way {self.same_pairs} times in a row, with the same result"
        elif self.stopped == Sign.SAME_RESULT:
            detail = f"the agent's last {self.same_results} steps all had the same result"
        else:
            detail = "the agent kept repeating earlier steps, with results that it already had"
        return Stop(Reason.LOOP, f"{detail}, and a warning didn't help", tool=tool, pattern=pattern)
