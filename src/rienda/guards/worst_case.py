"""The most that an attempt can cost, before it is sent."""

from math import ceil

from msgspec import Struct
from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.call import ModelCall, Target
from rienda.core.conversation import START
from rienda.core.money import Nano

# Allowances, in tokens, for input that a request's size doesn't show. Whatever goes over is booked as `excess`.
TEMPLATE_TOKENS = 64
IMAGE_TOKENS = 5000
FILE_TOKENS = 50_000
PROVIDER_TOOL_TOKENS = 20_000
PROVIDER_TOOL_SEARCHES = 5
UNSEEN_HISTORY_TOKENS = 128_000


class WorstCase(Struct, gc=False):
    input_tokens: int
    fixed: Nano  # the input, and provider-side searches
    per_token: float  # nano-dollars for each token of the output limit
    frame_digest: int


def worst_case(call: ModelCall, target: Target, body: bytes) -> WorstCase:
    request = call.request
    frame_digest = xxh3(request.wire.frame(request))
    tokens = _input_tokens(call, target, len(body), frame_digest) + request.provider_tools * PROVIDER_TOOL_TOKENS
    if not request.wire.billed:
        return WorstCase(tokens, 0, 0, frame_digest)
    rates = target.price.rates(tokens, request.tier)
    input_rate = max(rates.input, rates.cache_write, rates.audio_input if call.history.tip.files else 0)
    if rates.cache_write_1h > input_rate and request.wire.may_cache_for_an_hour(body):
        input_rate = rates.cache_write_1h
    fixed = tokens * input_rate * 1000 + request.provider_tools * PROVIDER_TOOL_SEARCHES * rates.searches * 1e6
    output_rate = max(rates.output, rates.audio_output if request.audio else 0) if request.wire.generates else 0
    return WorstCase(tokens, ceil(fixed), output_rate * request.choices * 1000, frame_digest)


def _input_tokens(call: ModelCall, target: Target, size: int, frame_digest: int) -> int:
    """A token is at least a byte. For the part that the provider has counted before, its count is used instead."""
    request, nodes, tip, seen = call.request, call.history.nodes, call.history.tip, call.checkpoint
    text = size + call.unsent_bytes - tip.attached_bytes
    whole = text + tip.images * IMAGE_TOKENS + tip.files * FILE_TOKENS + TEMPLATE_TOKENS
    if request.offers_tools:
        whole += request.wire.tool_prompt_tokens
    whole = max(whole, TEMPLATE_TOKENS)
    if request.previous_id:
        return whole + (seen.tokens if seen and seen.tokens else UNSEEN_HISTORY_TOKENS)
    if not seen or not seen.tokens or (seen.model, seen.frame_digest) != (target.model, frame_digest):
        return whole
    if (
        seen.length >= len(nodes)
        or (last := nodes[seen.length - 1] if seen.length else START).billed_digest != seen.billed_digest
    ):
        return whole
    new_bytes = max(sum(map(len, request.items[seen.length - len(nodes) :])), size - seen.size)
    attachments = (tip.images - last.images) * IMAGE_TOKENS + (tip.files - last.files) * FILE_TOKENS
    return min(whole, seen.tokens + max(new_bytes - (tip.attached_bytes - last.attached_bytes), 0) + attachments)
