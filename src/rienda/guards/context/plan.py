"""Decides what to cut, from the history alone, so that every worker decides the same on every turn.

A turn is an answer with its tool results and whatever follows before the next answer. The client made a request just
before each turn, so replaying the decisions at those points gives the cut that is in force.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from rienda.core.conversation import Message, Role

# Shares of the room that the system messages and the task leave. A cut frees half, so many turns fit before the next.
CUT_TO = 0.5
CLEARING_IS_ENOUGH = 0.75
GAP_TOKENS = 32


class Cut(NamedTuple):
    dropped_to: int = 0  # messages between the task and here are left out
    cleared_to: int = 0  # tool results before here are cleared


UNCUT = Cut()


class Mark(Struct, gc=False):
    """What the plan needs to know of a history up to one point. Positions count messages."""

    length: int = 0
    system: int = 0  # tokens of system messages
    full: int = 0  # of the others
    lean: int = 0  # of the others, with their results cleared
    role: Role = "system"  # of the last message that isn't a system message
    open_calls: int = 0
    turns: tuple[int, ...] = ()  # where the latest turns begin
    task_end: int = 0  # 0 while the task lasts
    # The user's latest words. A provider also wants back the signed reasoning that opened the answer to them.
    asked_from: int = 0
    asked_to: int = 0
    cut: tuple[int, Cut] | None = None  # (room, cut) once the request before the last turn was fitted; a memo

    @property
    def begins_turn(self) -> bool:
        return bool(self.turns) and self.turns[-1] == self.length - 1

    def then(self, message: Message, full: int, lean: int, keep_turns: int) -> "Mark":
        at, mark = self.length, structs.replace(self, length=self.length + 1, cut=None)
        if message.role == "system":
            mark.system += full
            return mark
        mark.role, mark.full, mark.lean = message.role, self.full + full, self.lean + lean
        if message.role == "user":
            mark.asked_from, mark.asked_to = self.asked_from if self.role == "user" else at, at + 1
        elif message.role == "assistant" and self.role != "assistant":
            mark.open_calls = 0  # a call that never gets a result holds up one turn, not all
            if not self.open_calls:
                mark.turns = (*self.turns, at)[-keep_turns:]
                if not self.task_end and (self.asked_to or self.turns):
                    mark.task_end = at
        mark.open_calls = max(mark.open_calls + len(message.calls) - len(message.results), 0)
        opens = message.signed and self.role == "user"
        if opens or (self.asked_to == at and self.role != "user" and not mark.begins_turn and message.role != "user"):
            mark.asked_to = at + 1
        return mark


class Plan:
    """`marks[n]` describes the first n messages. Sums over any span are differences of two marks."""

    def __init__(self, marks: Sequence[Mark], room: int) -> None:
        self._marks, self._room = marks, room

    def cut(self) -> Cut:
        marks, room = self._marks, self._room
        if marks[-1].system + marks[-1].full <= room:
            return UNCUT
        cut, replay_from = UNCUT, 1
        for mark in reversed(marks):
            if mark.cut and mark.cut[0] == room:
                cut, replay_from = mark.cut[1], mark.length + 1
                break
        for mark in marks[replay_from:]:
            if mark.begins_turn:
                cut = self._fit(cut, mark.length - 1)
                mark.cut = room, cut
        return self._fit(cut, len(marks) - 1)

    def spared(self, cut: Cut) -> range:
        """The messages of the dropped span that stay, as what the remaining turns are an answer to."""
        mark = self._marks[cut.dropped_to]
        start = max(mark.asked_from, mark.task_end)
        return range(start, max(start, mark.asked_to))

    def size(self, cut: Cut, end: int) -> int:
        marks = self._marks
        last = marks[end]
        size = last.system + last.full
        if cut.cleared_to:
            task, cleared = marks[last.task_end], marks[cut.cleared_to]
            size -= (cleared.full - task.full) - (cleared.lean - task.lean)
            if cut.dropped_to > last.task_end:
                spared = self.spared(cut)
                size -= marks[cut.dropped_to].lean - task.lean
                size += marks[spared.stop].lean - marks[spared.start].lean + GAP_TOKENS
        return size

    def _fit(self, cut: Cut, end: int) -> Cut:
        """The cut for a request of `end` messages, given the one before."""
        last = self._marks[end]
        if last.task_end:
            # If the latest turns don't fit either, only the very last one is safe.
            for safe_from in (last.turns[0], last.turns[-1]):
                if self.size(cut, end) > self._room:
                    cut = self._shrink(cut, end, safe_from)
        return cut

    def _shrink(self, cut: Cut, end: int, safe_from: int) -> Cut:
        last = self._marks[end]
        fixed = min(last.system + self._marks[last.task_end].full, self._room)
        goal, enough = (fixed + (self._room - fixed) * share for share in (CUT_TO, CLEARING_IS_ENOUGH))
        dropped_to, cleared_to = (max(position, last.task_end) for position in cut)
        while cleared_to < safe_from and self.size(Cut(dropped_to, cleared_to), end) > goal:
            cleared_to = self._next_turn(cleared_to)
        if self.size(Cut(dropped_to, cleared_to), end) > enough:
            while dropped_to < safe_from and self.size(Cut(dropped_to, cleared_to), end) > goal:
                dropped_to = self._next_turn(dropped_to)
        smaller = Cut(dropped_to, cleared_to)
        return smaller if self.size(smaller, end) < self.size(cut, end) else cut

    def _next_turn(self, position: int) -> int:
        position += 1
        while not self._marks[position + 1].begins_turn:
            position += 1
        return position
