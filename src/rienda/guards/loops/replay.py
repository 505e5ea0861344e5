"""Passes a recorded run through the rules that a live one meets."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from msgspec import Struct

from rienda.core.errors import Reason, Stop
from rienda.guards.loops.reading import Reader, Turn
from rienda.guards.loops.recordings import Recording
from rienda.guards.loops.steps import Fingerprints
from rienda.guards.loops.tally import Rules, Tally
from rienda.policy import Policy

CHARS_PER_TOKEN = 4


class Replayed(Struct):
    """Counts are of model calls. Tokens are estimates: each call is sent all that came before it."""

    id: Any
    stopped_after: int | None = None
    reason: Reason | None = None
    detail: str | None = None
    warned_after: int | None = None
    model_calls: int = 0
    tokens: int = 0
    tokens_saved: int = 0


def turns_of(recording: Recording, prints: Fingerprints) -> Iterable[Turn]:
    return Reader(prints, recording.history, recording.offers_tools).turns(0)


def replay(recording: Recording, policy: Policy) -> Replayed:
    turns = turns_of(recording, Fingerprints(policy))
    rules = Rules(policy.loops.max_repeats) if policy.loops.enabled else None
    return judge(recording, turns, rules, policy.task_budget.max_steps)


def judge(recording: Recording, turns: Iterable[Turn], rules: Rules | None, max_steps: int | None = None) -> Replayed:
    answers, sent = recording.answers, list(accumulate(recording.sizes))
    tokens = [sent[index] // CHARS_PER_TOKEN for index in answers]
    found, tally, forgiven = Replayed(recording.id, model_calls=len(answers), tokens=sum(tokens)), Tally(), 0
    for turn in turns:
        calls, stop = bisect_left(answers, turn.end), None
        if turn.step is None:
            tally.forgive()
            forgiven = calls
        elif rules:
            if tally.add(turn.step, rules) and found.warned_after is None:
                found.warned_after = calls
            stop = tally.stop(turn.step.action.tool, "") if tally.stopped else None
        if not stop and max_steps is not None and calls - forgiven >= max_steps and calls < len(answers):
            stop = Stop(Reason.STEPS, f"the run had used all {max_steps} steps")
        if stop:
            found.stopped_after, found.reason, found.detail = calls, stop.reason, stop.detail
            found.tokens_saved = sum(tokens[calls:])
            break
    return found
