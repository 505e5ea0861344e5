"""What a request is looked up by, and which requests and answers the cache leaves alone."""

import re
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Struct

from rienda.core.call import Answer, ModelCall

MAX_ANSWER_CHARS = 250_000

# Any other field may shape the answer, also one that we have never heard of.
_NOT_SHAPING = frozenset(
    ("stream", "stream_options", "metadata", "service_tier", "prompt_cache_key", "prompt_cache_retention")
)
# A stored answer is text, so it can't give what these ask for.
_BEYOND_TEXT = ("logprobs", "top_logprobs", "audio")
_SHAPING_HEADERS = (
    *("authorization", "x-api-key", "api-key", "openai-organization", "openai-project"),
    *("openai-beta", "anthropic-beta", "anthropic-version"),
)
_MAX_AGE = re.compile(r'max-age="?(\d{1,12})').search

_encode = msgspec.json.Encoder(order="sorted").encode


class Query(Struct):
    key: bytes  # of the whole request
    scope: bytes  # of all but its last message
    audience: bytes  # of one application: its key, model, parameters and instructions, whoever the end user is
    may_read: bool
    may_store: bool
    max_age: float

    @property
    def id(self) -> int:
        return int.from_bytes(self.key[:8]) >> 1


def _digest(secret: bytes, *parts: Any) -> bytes:
    return blake2b(_encode(parts), key=secret, digest_size=16).digest()


def is_cacheable(call: ModelCall) -> bool:
    request = call.request
    if call.ready or call.exiting or not request.wire.generates or not request.items or request.choices > 1:
        return False
    if request.previous_id or request.provider_tools or any(request.fields.get(name) for name in _BEYOND_TEXT):
        return False
    if request.wire.name == "messages" and any(b'"citations"' in bytes(item) for item in request.items):
        return False
    return not any(node.role == "tool" or node.call_ids for node in reversed(call.history.nodes))


def is_storable(call: ModelCall, answer: Answer) -> bool:
    whole = answer.finish == "stop" and not answer.calls and 0 < len(answer.text.strip()) <= MAX_ANSWER_CHARS
    return whole and not call.ready and call.details.get("tier", 1) == 1


def make_query(call: ModelCall, secret: bytes, ttl: float) -> Query:
    """`secret` is the model's own, and changes with its settings."""
    request, caller = call.request, call.caller
    left_out = _NOT_SHAPING | {"input", "user", "safety_identifier"}
    shaping = {name: value for name, value in request.fields.items() if name not in left_out and value is not None}
    roles = [node.role for node in call.history.nodes]
    instructions = request.items[: next((i for i, role in enumerate(roles) if role != "system"), 0)]
    audience = _digest(secret, caller.key, caller.upstreams, request.wire.name, shaping, instructions)

    # A body can't say who the end user is, but one that tells its users apart has them kept apart.
    metadata = request.fields.get("metadata")
    stated = [request.fields.get("user"), request.fields.get("safety_identifier")]
    stated.append(metadata.get("user_id") if isinstance(metadata, dict) else None)
    headers = [caller.headers.get(name) for name in _SHAPING_HEADERS]
    asker = caller.user, caller.department, caller.clearance, stated, headers
    scope = _digest(secret, audience, asker, request.items[len(instructions) : -1])

    control = caller.headers.get("cache-control", "").lower()
    age = _MAX_AGE(control)
    return Query(
        _digest(secret, scope, msgspec.json.decode(request.items[-1])),
        scope,
        audience,
        may_read="no-cache" not in control,
        may_store="no-store" not in control,
        max_age=min(ttl, int(age[1])) if age else ttl,
    )
