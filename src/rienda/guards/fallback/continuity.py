"""Keeps a conversation going after a stand-in has answered, where a provider holds some of its state."""

from rienda.core.call import Answer, ModelCall
from rienda.wire.handover import follow_response, previous_response

KEPT_BY = "fallback_provider"
SKIPPED = "fallback_skipped"


def is_bound(call: ModelCall) -> bool:
    """Whether the request carries something that only one provider can read."""
    return bool(call.request.previous_id) or call.history.tip.signed


def resume(call: ModelCall) -> str | None:
    """Takes up what the last turn noted. Returns the provider, if it was a fallback's, that holds the state."""
    notes = call.checkpoint.notes if call.checkpoint else {}
    if (skipped := notes.get(SKIPPED)) and previous_response(call.request) == skipped[0]:
        follow_response(call.request, skipped[1])
    if KEPT_BY in notes and is_bound(call):
        call.notes[KEPT_BY] = notes[KEPT_BY]
        return str(notes[KEPT_BY])
    return None


def note_provider(call: ModelCall, provider: str | None) -> None:
    """Before an attempt: the provider that is about to stand in for the conversation's own, if any."""
    if provider:
        call.notes[KEPT_BY] = provider
    else:
        call.notes.pop(KEPT_BY, None)


def own_answer(call: ModelCall, text: str) -> Answer:
    """No provider knows its id, so a request that continues it is made to continue what it followed."""
    answer = Answer(text, id=call.request.wire.new_id())
    if call.request.wire.name == "responses":
        call.notes[SKIPPED] = [answer.id, previous_response(call.request)]
    return answer
