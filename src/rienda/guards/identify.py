"""Finds which run and conversation a call continues, and whether a person has just spoken."""

from rienda.core import anchors
from rienda.core.call import Answer, ModelCall, Proceed
from rienda.services import Services


class Identify:
    def __init__(self, services: Services) -> None:
        self._ledger = services.ledger

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        ref, told = call.ref, bool(call.caller.run_id or call.caller.session)
        carried = list(anchors.carried_by(call))
        if carried and (found := await self._ledger.checkpoint([anchor for anchor, _ in carried])):
            call.checkpoint, call.first_new = found[1], carried[found[0]][1]
            if not told:
                ref.id = call.checkpoint.run_id
        if told or call.checkpoint:
            call.run = await self._ledger.run(ref.key)
        if call.run and call.run.named:  # leaving the name out is no way to a fresh budget
            ref.named = True
        call.outlet.headers["x-rienda-run"] = ref.id
        _note_reply(call)
        return await proceed(call)


def _note_reply(call: ModelCall) -> None:
    history, checkpoint = call.history, call.checkpoint
    last = len(history.nodes) - 1
    while last >= 0 and history.nodes[last].role == "system":
        last -= 1
    if last < 0 or history.nodes[last].role != "user":
        return
    if call.request.previous_id:  # the earlier messages are with the provider
        call.notes["said"] = said = history.nodes[last].text_digest
        replied = checkpoint is not None and not checkpoint.called_tools
        new = checkpoint is not None and said not in (0, checkpoint.notes.get("said"))
    else:
        replied = history.is_reply(last)
        new = replied and history.has_new_text(last)
    call.persons_turn = replied and new and call.request.offers_tools
    call.waited_for_reply = replied and not call.request.offers_tools
