"""Keeps a conversation going after a stand-in has answered, where a provider holds some of its state."""

from msgspec import Raw

from rienda.core.call import Answer, ModelCall
from rienda.core.request import Request
from rienda.wire.handover import follow_response, previous_response

KEPT_BY = "fallback_provider"
SKIPPED = "fallback_skipped"
LOST = "[This call was made, but its result did not reach the model.]"
MAX_LOST_RESULTS = 256


def is_bound(call: ModelCall) -> bool:
    """Whether the request carries something that only one provider can read."""
    return bool(call.request.previous_id) or call.history.tip.signed


def resume(call: ModelCall) -> str | None:
    """Takes up what the last turn noted. Returns the provider, if it was a fallback's, that holds the state."""
    notes = call.checkpoint.notes if call.checkpoint else {}
    if call.checkpoint and SKIPPED in notes:
        answer_id, followed, tokens, results = notes[SKIPPED]
        call.checkpoint.tokens = tokens  # the provider's history is no longer than it was
        if previous_response(call.request) == answer_id:
            follow_response(call.request, followed)
            call.request.items[:0] = map(Raw, results)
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
    if call.request.wire.names_answers:
        followed = previous_response(call.request)
        tokens = call.checkpoint.tokens if call.checkpoint and call.request.previous_id else 0
        call.notes[SKIPPED] = [answer.id, followed, tokens, _emptied_results(call.request) if followed else []]
    return answer


def _emptied_results(request: Request) -> list[bytes]:
    """The provider refuses to go on until each of its calls has a result. Their content is never stored."""
    wire, emptied = request.wire, []
    for item in request.items:
        if wire.message(item).results:
            cleared = wire.with_results_cleared(item, LOST)
            if wire.message(cleared).results[0].text == LOST:
                emptied.append(bytes(cleared))
    return emptied[:MAX_LOST_RESULTS]
