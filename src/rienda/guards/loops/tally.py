"""The rules: what a conversation's steps add up to. No I/O and no text, so every door runs the same ones."""

from enum import IntEnum

from msgspec import Struct

from rienda.core.errors import Reason, Stop
from rienda.guards.loops.steps import MARK_BYTES, Step

REMEMBERED_STEPS = 64
REMEMBERED_OPENINGS = 16
PAIR_BYTES = 2 * MARK_BYTES
POLLING_GAP_S = 10
LARGE_RESULT_CHARS = 4000
CHECKS_OF_A_CHANGE = 3  # such as build, lint and test
WARN, STOP = 0, 1


class Rules(Struct, frozen=True, gc=False):
    """benchmarks/loops.py measures these figures, and others near them."""

    max_repeats: int | None = None
    # To warn at, and to stop at.
    same_pairs: tuple[int, int] = (3, 4)
    same_results: tuple[int, int] = (6, 10)
    score: tuple[float, float] = (3.5, 6)
    grace: int = 2  # steps after a warning before the score may stop a run
    # What a step adds to the score. A repeat adds 1, and up to 2 if its result is large.
    recheck: float = 0.75  # the share of that, if something new was tried in between
    redraft: float = 0.5  # a check that says the same of another draft of one thing
    known_error: float = 1.25
    resent: float = 2
    # What is left of the score after a step.
    new_error: float = 0.95
    new_result: float = 0.9
    acknowledged: float = 0.6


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
    openings: bytes = b""  # of the latest long calls
    stale: int = 0  # how many of the pairs go back to the last new thing that was tried
    redrafted: bool = False  # that thing was another draft of a long call
    score: float = 0
    same_calls: int = 0  # these three count steps in a row
    same_pairs: int = 0
    same_results: int = 0
    warned: int = 0  # steps since the warning in this spell of repetition, with its own; 0 if there was none
    stopped: int = Sign.NONE
    at: float = 0  # when the wait for the next step began
    paused: bool = False  # the last step was slow to come

    def knows(self, step: Step) -> bool:
        return step.pair in self.pairs or (bool(step.parts) and all(map(self.knows, step.parts)))

    def add(self, step: Step, rules: Rules, now: float = 0) -> Sign:
        """Counts a step. Returns what to warn of, if anything; `stopped` says whether the run may go on."""
        paused = bool(self.at) and now - self.at >= POLLING_GAP_S
        # An agent may wait in one step and look in the next.
        waiting = (paused or self.paused) and not step.failed if step.polling is None else step.polling
        self.at, self.paused = now, paused
        self._count(step, waiting)
        before = self.score
        if waiting:
            self._progress(rules.acknowledged)
        else:
            self._weigh(step, rules)
        self._remember(step)
        # The score speaks only against a step that added to it: progress is never stopped.
        against = self.score if self.score > before else 0
        self.score = min(self.score, rules.score[STOP])

        if rules.max_repeats and self.same_calls >= rules.max_repeats:
            self.stopped = Sign.FIXED
            return Sign.NONE
        self.stopped = self._sign(rules, STOP, against * (self.warned >= rules.grace)) if self.warned else Sign.NONE
        sign = self._sign(rules, WARN, against)
        if self.warned:
            self.warned = self.warned + 1 if sign or self.score >= rules.score[WARN] / 2 else 0
            # The last warning may have been about something else.
            return Sign.IN_A_ROW if self.same_pairs == rules.same_pairs[WARN] and not self.stopped else Sign.NONE
        if not sign and 2 < self.same_calls + 1 == rules.max_repeats:
            sign = Sign.FIXED
        self.warned = int(bool(sign))
        return sign

    def _count(self, step: Step, waiting: bool) -> None:
        same_call, same_result = self.pairs.endswith(step.action.mark, 0, -MARK_BYTES), self.pairs.endswith(step.result)
        self.same_calls = 0 if step.polling or not step.action.tool else self.same_calls * same_call + 1
        self.same_pairs = 0 if waiting else self.same_pairs * (same_call and same_result) + 1
        self.same_results = 0 if waiting or not step.telling else self.same_results * same_result + 1

    def _weigh(self, step: Step, rules: Rules) -> None:
        action, since_new = step.action, self.pairs[-self.stale * PAIR_BYTES :]
        if self.knows(step):
            weight = 1 + min(step.size / LARGE_RESULT_CHARS, 1)
            if step.pair in since_new:
                self.score += weight
            elif self.stale > CHECKS_OF_A_CHANGE:
                self.score += weight * rules.recheck
            elif self.redrafted and step.telling:
                self.score += rules.redraft
            else:  # checking each change is no loop, however often the check says the same
                self.score = max(self.score, min(self.score + weight * rules.recheck, rules.score[WARN] - 0.1))
        elif step.failed and action.worded and step.result in self.pairs:
            self.score += rules.known_error
        elif action.opening and action.opening in self.openings:
            if action.mark not in since_new:
                self.stale, self.redrafted = 0, True  # a change, but not yet progress
            elif step.failed or self.same_calls == 1:  # else it may be polling
                self.score += rules.resent
        elif step.result in self.pairs and not step.failed:
            self._progress(rules.acknowledged)
        else:
            self._progress(rules.new_error if step.failed else rules.new_result)

    def _progress(self, kept: float) -> None:
        self.score, self.stale, self.redrafted = self.score * kept, 0, False

    def _remember(self, step: Step) -> None:
        new = b"".join([part.pair for part in step.parts]) + step.pair if step.parts else step.pair
        self.pairs = (self.pairs + new)[-PAIR_BYTES * REMEMBERED_STEPS :]
        self.stale += len(new) // PAIR_BYTES if self.stale else 1
        if step.action.opening not in self.openings:
            self.openings = (self.openings + step.action.opening)[-MARK_BYTES * REMEMBERED_OPENINGS :]

    def _sign(self, rules: Rules, level: int, score: float) -> Sign:
        if self.same_pairs >= rules.same_pairs[level]:
            return Sign.IN_A_ROW
        if self.same_results >= rules.same_results[level]:
            return Sign.SAME_RESULT
        return Sign.CIRCLING if score >= rules.score[level] else Sign.NONE

    def forgive(self) -> None:
        """A person has stepped in. The counts start again, and the fingerprints stay."""
        self.score = self.same_calls = self.same_pairs = self.same_results = 0
        self.stale = 1
        self.warned, self.stopped = 0, Sign.NONE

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
