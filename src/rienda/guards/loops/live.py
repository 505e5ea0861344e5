"""The loop guard on a live call: finds where its conversation stood, counts what is new, and warns or stops."""

from functools import partial
from typing import Any

from msgspec import Struct, convert, structs, to_builtins

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.conversation import Node
from rienda.core.errors import Stop, Stopped
from rienda.core.run import run_key
from rienda.guards.loops.endless import endless_phrase
from rienda.guards.loops.reading import Reader, Turn
from rienda.guards.loops.steps import Action, Fingerprints
from rienda.guards.loops.tally import Tally, warning
from rienda.guards.loops.texts import shape_of
from rienda.services import Services

NOTE = "loops"
AWAITED = "loops_awaited"
MAX_WARNINGS = 32  # in one history; each is put back on every turn
MAX_UNSEEN_MESSAGES = 2000  # of a history that is new to us, older ones are not read


class Standing(Struct, array_like=True):
    """Where a conversation stands."""

    tally: Tally
    warnings: tuple[tuple[int, int | str, int], ...] = ()  # (position, the message's identity, sign)
    resumes: int = 0
    tool: str = ""  # for a stop
    pattern: str = ""

    def copy(self) -> "Standing":
        return structs.replace(self, tally=structs.replace(self.tally))


class LoopGuard:
    def __init__(self, services: Services) -> None:
        self._prints = Fingerprints(services.policy, services.secret.derive("loops"))
        self._max_repeats, self._now, self._ledger = services.policy.loops.max_repeats, services.now, services.ledger

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        request = call.request
        if not request.wire.generates:
            return await proceed(call)
        if not call.exiting:
            if request.stream:
                call.monitor = partial(_watch_stream, call)
            if stop := self._judge(call):
                if not call.ref.observe:
                    # A loop's closing answer costs money, and an operator who has stopped the run wants none spent.
                    chain = [run_key(call.ref.owner, name) for name in (call.ref.id, *call.ref.parents)]
                    raise Stopped(await self._ledger.halted(chain) or stop)
                call.observed = call.observed or stop
        if NOTE in call.notes and not call.ref.observe:
            for position, _, sign in call.notes[NOTE][1]:
                request.items[position] = request.wire.with_note(request.items[position], warning(sign))
        return await proceed(call)

    def _judge(self, call: ModelCall) -> Stop | None:
        notes, nodes = call.checkpoint.notes if call.checkpoint else {}, call.history.nodes
        if not call.checkpoint and not any(node.role in ("assistant", "tool") for node in nodes):
            return None
        if call.checkpoint:
            standing = convert(notes[NOTE], Standing) if NOTE in notes else Standing(Tally())
            start = call.first_new
        else:
            standing, start = _recall(nodes)
        if standing.warnings:
            standing.warnings = _find_again(standing.warnings, nodes[:start])

        awaited = convert(notes[AWAITED], dict[str, Action]) if AWAITED in notes else None
        turns = list(Reader(self._prints, call.history, call.request.offers_tools).turns(start, awaited))
        now, since = self._now(), standing.tally.at or self._now()
        for number, turn in enumerate(turns, 1):
            if not call.checkpoint and 1 < number == len(turns):  # many requests may share all but their last turn
                nodes[turn.start - 1].notes[NOTE] = standing.copy()
            self._count(call, standing, turn, since + (now - since) * number / len(turns))

        resumes = call.run.resumes if call.run else 0
        if resumes != standing.resumes or (call.persons_turn and call.request.previous_id):
            standing.tally.forgive()
            standing.resumes = resumes
        if turns and not call.checkpoint:
            nodes[turns[-1].end - 1].notes[NOTE] = standing
        call.notes[NOTE] = to_builtins(standing, builtin_types=(bytes,))
        if not call.ref.observe and (standing.warnings or notes.get("loop_warned")):
            call.notes["loop_warned"] = True
            if standing.warnings and turns and standing.warnings[-1][0] >= turns[-1].start:
                call.details["loop"] = "warned"
        return standing.tally.stop(standing.tool, standing.pattern) if standing.tally.stopped else None

    def _count(self, call: ModelCall, standing: Standing, turn: Turn, at: float) -> None:
        tally, step = standing.tally, turn.step
        if step is None:
            return tally.forgive()
        if turn.ids and turn.end == len(call.history.nodes):
            pairs = zip(turn.ids, step.parts or [step], strict=True)
            if repeated := [call_id for call_id, part in pairs if tally.knows(part)]:
                call.details["repeated_calls"] = repeated
        if sign := tally.add(step, at, self._max_repeats):
            placed = turn.newest, _identity(call.history.nodes[turn.newest]), int(sign)
            standing.warnings = (*standing.warnings, placed)[-MAX_WARNINGS:]
        if tally.stopped:
            standing.tool, standing.pattern = step.tool, "" if turn.arguments is None else shape_of(turn.arguments)


def _recall(nodes: list[Node]) -> tuple[Standing, int]:
    """For a history that carries no anchor: the standing after the longest part of it that this process has read."""
    oldest = max(len(nodes) - MAX_UNSEEN_MESSAGES, 0)
    for index in reversed(range(oldest, len(nodes))):
        if (known := nodes[index].notes.get(NOTE)) and (
            index + 1 == len(nodes) or nodes[index + 1].role == "assistant"
        ):
            return known.copy(), index + 1
    return Standing(Tally()), oldest


def _identity(node: Node) -> int | str:
    return node.result_ids[-1] if node.result_ids else node.text_digest >> 1


def _find_again(warnings: Any, nodes: list[Node]) -> tuple[tuple[int, int | str, int], ...]:
    """The client may have moved a warned message, or dropped it."""
    found: dict[int, tuple[int, int | str, int]] = {}
    for position, identity, sign in warnings:
        for index in (
            reversed(range(len(nodes)))
            if position >= len(nodes) or _identity(nodes[position]) != identity
            else [position]
        ):
            if _identity(nodes[index]) == identity:
                found[index] = index, identity, sign
                break
    return tuple(found.values())


def _watch_stream(call: ModelCall, ending: str) -> None:
    if stop := endless_phrase(ending):
        if not call.ref.observe:
            raise Stopped(stop)
        call.observed, call.monitor = call.observed or stop, None
