"""The loop guard on a live call: finds where its conversation stood, counts what is new, and warns or stops."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct, msgpack

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.conversation import Node
from rienda.core.errors import Stop, Stopped
from rienda.core.run import Checkpoint, run_key
from rienda.guards.loops.endless import Endless
from rienda.guards.loops.reading import Reader, Turn, actions_of
from rienda.guards.loops.steps import Action, Fingerprints
from rienda.guards.loops.tally import Rules, Tally, warning
from rienda.guards.loops.texts import shape_of
from rienda.services import Services

STANDING, AWAITED, ANSWERED_AT = "loops", "loops_awaited", "loops_at"  # our names among a call's or a message's notes
MAX_WARNINGS = 32  # in one history; each is put back on every turn
MAX_MARKED_CALLS = 256
MAX_UNSEEN_MESSAGES = 2000  # of a history that is new to us, older ones are not read


class Placed(NamedTuple):
    """A warning, and the message that it was put in."""

    position: int
    identity: int | str
    sign: int


class Standing(Struct, array_like=True):
    """Where a conversation stands."""

    tally: Tally
    warnings: tuple[Placed, ...] = ()
    resumes: int = 0
    stop: Stop | None = None


_OPENING_ROLES, _role_of = frozenset(("system", "user")), attrgetter("role")
_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(Standing).decode
_unpack_awaited = msgpack.Decoder(dict[str, Action]).decode


class LoopGuard:
    def __init__(self, services: Services) -> None:
        self._prints = Fingerprints(services.policy, services.secret.derive("loops"))
        self._rules, self.now, self._ledger = Rules(services.policy.loops.max_repeats), services.now, services.ledger

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        request = call.request
        if not request.wire.generates:
            return await proceed(call)
        if request.stream and not call.exiting:
            call.monitor = partial(_watch_stream, Endless(), call if call.ref.observe else None)
        is_under_way = call.checkpoint or not _OPENING_ROLES.issuperset(map(_role_of, call.history.nodes))
        if is_under_way or request.is_stored:  # the hooks don't hold the call, or its body would wait for the collector
            call.note_answer = partial(self._note_answer, call.notes, request.is_stored)
        if is_under_way:
            standing = _unpack(call.notes[STANDING]) if STANDING in call.notes else self._judge(call)
            if call.ref.observe:
                call.observed = call.observed or standing.stop
            elif standing.stop and not call.exiting:
                # A loop's closing answer costs money, and an operator who has stopped the run wants none spent.
                chain = [run_key(call.ref.owner, name) for name in (call.ref.id, *call.ref.parents)]
                raise Stopped(await self._ledger.halted(chain) or standing.stop)
            else:
                for position, _, sign in standing.warnings:
                    request.items[position] = request.wire.with_note(request.items[position], warning(sign))
        return await proceed(call)

    def _note_answer(self, notes: dict[str, Any], is_stored: bool, answer: Answer) -> None:
        notes[ANSWERED_AT] = self.now()  # the agent's wait begins now: a slow model isn't polling
        if is_stored:  # the next request may name this answer instead of carrying it
            notes[AWAITED] = _pack(actions_of(self._prints, answer.text, answer.calls))

    def _judge(self, call: ModelCall) -> Standing:
        notes, nodes = call.checkpoint.notes if call.checkpoint else {}, call.history.nodes
        packed, start = (notes.get(STANDING), call.first_new) if call.checkpoint else _recall(nodes)
        if call.checkpoint and _is_sent_again(call, call.checkpoint):
            start = len(nodes)
        standing = _unpack(packed) if packed else Standing(Tally())
        if standing.warnings:
            standing.warnings = _find_again(standing.warnings, nodes[:start])

        awaited = _unpack_awaited(notes[AWAITED]) if AWAITED in notes else None
        reader = Reader(self._prints, call.history, call.request.offers_tools, call.persons_turn)
        turns, now = list(reader.turns(start, awaited)), self.now()
        standing.tally.at = notes.get(ANSWERED_AT, standing.tally.at)
        since = standing.tally.at or now
        for number, turn in enumerate(turns, 1):
            if not call.checkpoint and 1 < number == len(turns):  # many requests may share all but their last turn
                nodes[turn.start - 1].notes[STANDING] = _pack(standing)
            self._count(call, standing, turn, since + (now - since) * number / len(turns))

        resumes = call.run.resumes if call.run else 0
        if resumes != standing.resumes:
            standing.tally.forgive()
            standing.resumes, standing.stop = resumes, None
        call.notes[STANDING] = _pack(standing)
        if turns and not call.checkpoint:
            nodes[turns[-1].end - 1].notes[STANDING] = call.notes[STANDING]
        if not call.ref.observe and (standing.warnings or notes.get("loop_warned")):
            call.notes["loop_warned"] = True
        return standing

    def _count(self, call: ModelCall, standing: Standing, turn: Turn, at: float) -> None:
        tally, step, latest = standing.tally, turn.step, turn.end == len(call.history.nodes)
        standing.stop = None
        if step is None:
            tally.forgive()
            return
        if latest and turn.results and (step.parts or step.pair in tally.pairs):
            pairs = zip(turn.results, step.parts or [step], strict=True)
            if repeated := [result.id for result, part in pairs if tally.knows(part)]:
                call.details["repeated_calls"] = repeated[:MAX_MARKED_CALLS]
        if (sign := tally.add(step, self._rules, at)) and not call.ref.observe:
            placed = Placed(turn.newest, _identity(call.history.nodes[turn.newest]), sign)
            standing.warnings = (*standing.warnings, placed)[-MAX_WARNINGS:]
            if latest:
                call.details["loop"] = "warned"
        if tally.stopped:
            standing.stop = tally.stop(step.action.tool, "" if turn.arguments is None else shape_of(turn.arguments))


def _is_sent_again(call: ModelCall, checkpoint: Checkpoint) -> bool:
    """The very request that left this checkpoint. Unless it names its run, it may be a sample, and not a next step."""
    is_same = checkpoint.billed_digest == call.history.tip.billed_digest
    return is_same and not (call.ref.named or call.caller.session or call.request.previous_id)


def _recall(nodes: list[Node]) -> tuple[bytes | None, int]:
    """For a history that carries no anchor: the standing after the longest part of it that this process has read."""
    oldest = max(len(nodes) - MAX_UNSEEN_MESSAGES, 0)
    for end in range(len(nodes), oldest, -1):
        if STANDING in nodes[end - 1].notes and (end == len(nodes) or nodes[end].role == "assistant"):
            return nodes[end - 1].notes[STANDING], end
    return None, oldest


def _identity(node: Node) -> int | str:
    return node.result_ids[-1] if node.result_ids else node.text_digest


def _find_again(warnings: Sequence[Placed], nodes: list[Node]) -> tuple[Placed, ...]:
    """The client may have moved a warned message, or dropped it."""
    if all(each.position < len(nodes) and _identity(nodes[each.position]) == each.identity for each in warnings):
        return tuple(warnings)
    positions = {_identity(node): index for index, node in enumerate(nodes) if node.role in ("tool", "user")}
    moved = {each.identity: each for each in warnings if each.identity in positions}
    return tuple([each._replace(position=positions[identity]) for identity, each in moved.items()])


def _watch_stream(endless: Endless, observed: ModelCall | None, window: str) -> None:
    if stop := endless.look(window):
        if not observed:
            raise Stopped(stop)
        observed.observed = observed.observed or stop
