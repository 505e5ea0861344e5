"""Routes that generate nothing, and so never stream: embeddings and token counts."""

import msgspec
from msgspec import Raw

from rienda.core.errors import bad_request
from rienda.core.request import Answer, Request
from rienda.wire.base import Json, encode
from rienda.wire.messages import Messages
from rienda.wire.responses import Responses
from rienda.wire.usage import openai_usage


class _Counted(msgspec.Struct):
    usage: Json | None = None


class Embeddings(Responses):
    """Its input is no conversation, so it stays among the request's fields."""

    name, path, generates = "embeddings", "/embeddings", False
    frame_fields, names_answers = (), False

    def _items(self, fields: Json) -> list[Raw]:
        if not isinstance(fields.get("input"), str | list):
            raise bad_request("`input` must be a string or a list.")
        return []

    def _describe(self, request: Request) -> None:
        request.stream, request.needs_structure = False, True

    def encode(self, request: Request, model: str, limit: int | None = None, limit_field: str = "") -> bytes:
        return encode(request.fields | {"model": model})

    def _answer(self, body: bytes) -> Answer:
        counts = msgspec.json.decode(body, type=_Counted).usage
        return Answer(usage=openai_usage(counts, None, "prompt_tokens", "completion_tokens"))


class _TokenCount:
    """Free, but the text still leaves, so it passes the same guards."""

    generates = billed = False

    def _describe(self, request: Request) -> None:
        request.stream, request.needs_structure = False, True

    def _answer(self, body: bytes) -> Answer:
        return Answer()


class MessagesTokenCount(_TokenCount, Messages):
    path = "/messages/count_tokens"


class ResponsesTokenCount(_TokenCount, Responses):
    path = "/responses/input_tokens"
