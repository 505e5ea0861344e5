"""What the protocols have in common."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from rienda.core.conversation import Message
from rienda.core.errors import ProviderError, Refusal, bad_request
from rienda.core.hashing import new_id
from rienda.core.request import Answer, Request, StreamReader
from rienda.wire import sse, stream

T = TypeVar("T")
Json = dict[str, Any]

MAX_BODY_BYTES = 32 * 2**20
MAX_MESSAGES = 100_000

encode, decode = msgspec.json.encode, msgspec.json.decode

# One pass over the body, which leaves everything below the second level unparsed.
_decode_body = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Raw] | str | int | float | bool | None]).decode
_ERROR_TYPES = {402: "insufficient_quota", 429: "rate_limit_error"}
_TOO_DEEP = "The request's JSON is nested too deep."


_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def body_too_large() -> Refusal:
    return Refusal(413, "request_too_large", f"The request's body is over the limit of {MAX_BODY_BYTES // 2**20} MB.")


def _read_body(body: bytes) -> Json:
    try:
        return _decode_body(body)
    except msgspec.DecodeError:
        # JavaScript clients cut long results through an emoji. The half that is left would be in every later request.
        return _decode_body(_ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], body))


class _Tool(msgspec.Struct, gc=False):
    type: str | None = None


_decode_tool = msgspec.json.Decoder(_Tool).decode


def field(fields: Json, name: str, kind: type[T]) -> T | None:
    value = fields.get(name)
    if value is None or type(value) is kind:
        return value
    if kind is int and type(value) is float and value.is_integer():
        return int(value)  # type: ignore[return-value]
    expected = {str: "a string", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}[kind]
    raise bad_request(f"`{name}` must be {expected}.")


def count(fields: Json, name: str, most: int = 2**31 - 1) -> int | None:
    value = field(fields, name, int)
    if value is not None and not 0 < value <= most:
        raise bad_request(f"`{name}` must be between 1 and {most}.")
    return value


def nested(fields: Json, name: str, key: str) -> Any:
    """`fields[name][key]`, parsed; None if either is missing."""
    outer = fields.get(name)
    value = outer.get(key) if isinstance(outer, dict) else None
    return decode(value) if isinstance(value, Raw) else value


def tool_types(fields: Json) -> list[str]:
    return [_decode_tool(tool).type or "" for tool in field(fields, "tools", list) or ()]


def read_content(message: Message, content: Any) -> str:
    """The text of a message's or a tool result's content. Whatever else it holds is noted on the message."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError("content must be a string or a list of parts")
    texts = []
    for part in content:
        kind = part.get("type") or ""
        if kind in ("text", "input_text", "output_text"):
            texts.append(part["text"])
            continue
        whole = encode({key: value for key, value in part.items() if key != "cache_control"})
        message.opaque += whole
        message.signed |= "thinking" in kind
        is_image = "image" in kind or "screenshot" in kind
        is_file = kind in ("file", "input_file", "input_audio", "document", "container_upload")
        if is_image or (is_file and (part.get("source") or {}).get("type") not in ("text", "content")):
            message.images += is_image
            message.files += not is_image
            message.attached_bytes += len(whole)
    return "".join(texts)


def with_text(content: Any, note: str, part_type: str = "text") -> Any:
    if isinstance(content, list):
        return [*content, {"type": part_type, "text": note}]
    return f"{content or ''}\n\n{note}"


class BaseWire(ABC):
    name: str
    path: str
    items_field: str
    id_prefix: str
    frame_fields: tuple[str, ...] = ()
    generates = True
    billed = True
    names_answers = False
    tool_prompt_tokens = 0
    system_field = limit_field = ""

    def parse(self, body: bytes) -> Request:
        try:
            fields = _read_body(body.removeprefix(BOM_UTF8))
            model = field(fields, "model", str) or ""
            if not model and "prompt" not in fields:
                raise bad_request("The request names no `model`.")
            request = Request(self, fields, self._items(fields), model, bool(field(fields, "stream", bool)))
            self._describe(request)
        except RecursionError:
            raise bad_request(_TOO_DEEP) from None
        except msgspec.ValidationError as error:
            raise bad_request(f"The request has the wrong shape: {error}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise bad_request(f"The request is not valid JSON: {error}.") from None
        if len(request.items) > MAX_MESSAGES:
            raise bad_request(f"The request has more than {MAX_MESSAGES:,} messages.")
        return request

    def _items(self, fields: Json) -> list[Raw]:
        items = field(fields, self.items_field, list)
        if items is None and "prompt" not in fields:
            raise bad_request(f"The request has no `{self.items_field}`.")
        fields[self.items_field] = None  # keeps its place in the body
        return items or []

    def message(self, item: Raw) -> Message:
        try:
            value = decode(item)
            if not isinstance(value, dict):
                raise TypeError("each must be an object")
            return self._message(value)
        except RecursionError:
            raise bad_request(_TOO_DEEP) from None
        except stream.UNREADABLE as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise bad_request(f"An entry of `{self.items_field}` has the wrong shape: {cause}.") from None

    def encode(self, request: Request, model: str, limit: int | None = None, limit_field: str = "") -> bytes:
        fields = {**request.fields, "model": model, self.items_field: request.items}
        self._finish(request, fields, limit, limit_field)
        return encode(fields)

    def frame(self, request: Request) -> bytes:
        return encode([request.fields.get(name) for name in self.frame_fields])

    def text_item(self, role: str, text: str) -> Raw:
        return Raw(encode({"role": role, "content": text}))

    def with_note(self, item: Raw, note: str) -> Raw:
        message = decode(item)
        self._add_note(message, note)
        return Raw(encode(message))

    def _add_note(self, message: Json, note: str) -> None:
        message["content"] = with_text(message.get("content"), note)

    def with_results_cleared(self, item: Raw, text: str) -> Raw:
        message = decode(item)
        self._clear_results(message, text)
        return Raw(encode(message))

    def may_cache_for_an_hour(self, body: bytes) -> bool:
        return False

    def new_id(self) -> str:
        return new_id(self.id_prefix)

    def forbid_tools(self, request: Request) -> None:
        request.fields["tool_choice"] = "none"

    def read(self, body: bytes) -> Answer:
        try:
            answer = self._answer(body)
        except stream.UNREADABLE as error:
            raise stream.malformed(error) from None
        answer.body = body
        return answer

    def render(self, request: Request, answer: Answer) -> bytes:
        if answer.body is None:
            document = self._document(request, answer)
            return self.frames(self._events(request, document), last=True) if request.stream else encode(document)
        if not answer.edited:
            return answer.body
        try:
            if request.stream:
                return self.frames(self._edit_events(list(sse.events_of(answer.body)), answer), last=True)
            document = decode(answer.body)
            self._edit_document(document, answer)
            return encode(document)
        except stream.UNREADABLE as error:
            raise stream.malformed(error) from None

    def frames(self, events: list[Json], last: bool = False) -> bytes:
        return sse.named_frames(events)

    def error(self, refusal: Refusal) -> bytes:
        return encode(self._error(refusal))

    def error_frame(self, refusal: Refusal) -> bytes:
        return self.frames([self._error(refusal)])

    def _error(self, refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return {"error": {"message": error_text(refusal), "type": kind, "param": None, "code": refusal.code}}

    @abstractmethod
    def _describe(self, request: Request) -> None:
        """Fill in the request's neutral facts from its fields."""

    @abstractmethod
    def _message(self, item: Json) -> Message: ...

    @abstractmethod
    def _clear_results(self, message: Json, text: str) -> None: ...

    @abstractmethod
    def tool(self, name: str, description: str, schema: Json) -> Json: ...

    @abstractmethod
    def _finish(self, request: Request, fields: Json, limit: int | None, limit_field: str) -> None:
        """Make the last changes to the body of one attempt."""

    @abstractmethod
    def _answer(self, body: bytes) -> Answer: ...

    @abstractmethod
    def reader(self, request: Request, hold_all: bool) -> StreamReader: ...

    @abstractmethod
    def _document(self, request: Request, answer: Answer) -> Json:
        """A whole response, for an answer that no provider sent."""

    @abstractmethod
    def _events(self, request: Request, document: Json) -> list[Json]:
        """That response as a stream."""

    @abstractmethod
    def _edit_document(self, document: Json, answer: Answer) -> None:
        """Bring the provider's response in line with the answer's calls and finish."""

    @abstractmethod
    def _edit_events(self, events: list[Json], answer: Answer) -> list[Json]:
        """The same, for the events that were held back."""


def error_text(refusal: Refusal) -> str:
    """Once a stream has begun, a provider's own error can only travel as the text of ours."""
    if isinstance(refusal, ProviderError) and refusal.body:
        return f"{refusal.message} {refusal.body[:2000].decode(errors='replace')}"
    return refusal.message
