"""The context guard: measures each message once, and sends what the plan leaves."""

from msgspec import Raw
from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.memo import Memo
from rienda.core.placeholder import PLACEHOLDER
from rienda.core.request import Wire
from rienda.guards.context.plan import UNCUT, Cut, Mark, Plan
from rienda.guards.context.tokens import message_tokens, text_tokens
from rienda.services import Services

CLEARED = "[This old result was removed to save space.]"
GAP = "[Earlier messages were removed to save space.]"
TYPICAL_PLACEHOLDER = r"\g<type>_7f3a9c01d2e4"
REMEMBERED_BYTES = 16 * 2**20


class FitContext:
    def __init__(self, services: Services, limit: int) -> None:
        self._limit, self._keep_turns = limit, services.policy.context.keep_turns
        self._seed = int.from_bytes(services.secret.derive("context")[:8])
        self._frames: Memo[int, int] = Memo(1000)
        self._cleared: Memo[int, Raw] = Memo(REMEMBERED_BYTES)

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        request = call.request
        # With `previous_id`, the history is the provider's to keep.
        if request.wire.generates and not request.previous_id and not call.ready:
            frame = request.wire.frame(request)
            key = xxh3(frame, self._seed)
            framing = self._frames.get(key) or self._frames.put(key, text_tokens(frame))
            marks = self._marks(call)
            plan = Plan(marks, self._limit - framing)
            cut, end = plan.cut(), len(marks) - 1
            before, after = framing + plan.size(UNCUT, end), framing + plan.size(cut, end)
            if before > self._limit:
                figures = self._apply(call, marks, cut, plan.spared(cut))
                call.details["context"] = figures | {"tokens_before": before, "tokens_after": after}
        return await proceed(call)

    def _marks(self, call: ModelCall) -> list[Mark]:
        marks = [Mark()]
        for index, node in enumerate(call.history.nodes):
            if (mark := node.notes.get("context")) is None:
                mark = node.notes["context"] = self._measure(call, call.request.items[index], marks[-1])
            marks.append(mark)
        return marks

    def _measure(self, call: ModelCall, item: Raw, before: Mark) -> Mark:
        if "masked" in call.details:  # each end user has other hashes, and all who share a message share its mark
            item = Raw(PLACEHOLDER.sub(TYPICAL_PLACEHOLDER, bytes(item).decode()))
        wire = call.request.wire
        message = wire.message(item)
        full = lean = message_tokens(message)
        if message.results:
            lean = min(full, message_tokens(wire.message(self._clear(wire, item))))
        return before.then(message, full, lean, self._keep_turns)

    def _clear(self, wire: Wire, item: Raw) -> Raw:
        key = xxh3(item, self._seed)
        if (cleared := self._cleared.get(key)) is None:
            cleared = wire.with_results_cleared(item, CLEARED)
            self._cleared.put(key, cleared, len(cleared) + 200)
        return cleared

    def _apply(self, call: ModelCall, marks: list[Mark], cut: Cut, spared: range) -> dict[str, int]:
        request, nodes, task_end = call.request, call.history.nodes, marks[-1].task_end
        kept: list[Raw] = []
        dropped = cleared = unsent_bytes = 0
        for index in range(task_end, cut.cleared_to):
            item, node, before, after = request.items[index], nodes[index], marks[index], marks[index + 1]
            if index < cut.dropped_to and index not in spared and node.role != "system":
                dropped += 1
            elif after.lean - before.lean < after.full - before.full:
                cleared += len(node.result_ids)
                kept.append(self._clear(request.wire, item))
            else:
                if index == spared.start and dropped and node.role == "user":
                    kept.append(request.wire.text_item("assistant", GAP))  # some models need the roles to alternate
                kept.append(item)
                continue
            unsent_bytes += node.attached_bytes - nodes[index - 1].attached_bytes
        request.items[task_end : cut.cleared_to] = kept
        call.unsent_bytes = unsent_bytes
        return {"results_cleared": cleared, "messages_dropped": dropped}
