"""Finds which run and conversation a call continues, and whether a person has just spoken."""

from itertools import islice

from rienda.core import anchors
from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Reason
from rienda.core.run import Checkpoint, Run, run_key
from rienda.services import Services

REMEMBERED_REPLIES = 8


class Identify:
    def __init__(self, services: Services) -> None:
        self._ledger = services.ledger

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        ref, told = call.ref, bool(call.caller.run_id or call.caller.session)
        found = await self._find(call)  # first, since it brings the run up to date
        if told:
            call.run = await self._ledger.recent(ref.key)
        if found:
            checkpoint, first_new = found
            run = call.run if told else await self._ledger.recent(run_key(ref.owner, checkpoint.run_id))
            if told or not (run and _only_began_alike(call, checkpoint, run)):
                call.run, call.checkpoint, call.first_new = run, checkpoint, first_new
                ref.id = ref.id if told else checkpoint.run_id
        if call.run and call.run.named:  # leaving the name out is no way to a fresh budget
            ref.named = True
        call.outlet.headers["x-rienda-run"] = ref.id
        _note_reply(call)
        return await proceed(call)

    async def _find(self, call: ModelCall) -> tuple[Checkpoint, int] | None:
        """The newest anchor is nearly always the one, so the others are worked out only if it isn't."""
        carried = anchors.carried_by(call)
        for batch in (islice(carried, 1), carried):
            if (tried := list(batch)) and (
                found := await self._ledger.checkpoint([anchor for anchor, _ in tried], call.ref.owner)
            ):
                return found[1], tried[found[0]][1]
        return None


def _only_began_alike(call: ModelCall, checkpoint: Checkpoint, run: Run) -> bool:
    """A conversation that has had one answer can't be the one that went on from the same words into a loop."""
    if not run.stop or run.stop.reason is not Reason.LOOP or checkpoint.called_tools or call.request.previous_id:
        return False
    return sum(node.role == "assistant" for node in call.history.nodes) == 1


def _note_reply(call: ModelCall) -> None:
    history, checkpoint, offers_tools = call.history, call.checkpoint, call.request.offers_tools
    # What the user has said is remembered, since a trimmed history would make a framework's "continue" look new.
    earlier: list[int] = checkpoint.notes.get("said", []) if checkpoint else []
    if earlier:
        call.notes["said"] = earlier
    last = len(history.nodes) - 1
    while last >= 0 and history.nodes[last].role == "system":
        last -= 1
    if last < 0 or history.nodes[last].role != "user":
        return
    replied = history.is_reply(last)
    if call.request.previous_id and not replied:  # the answer is with the provider
        replied = checkpoint is not None and not checkpoint.called_tools
    call.waited_for_reply = replied and not offers_tools
    if offers_tools and (said := history.nodes[last].text_digest) not in earlier:
        call.notes["said"] = [*earlier, said][-REMEMBERED_REPLIES:]
        call.persons_turn = replied and history.has_new_text(last)
