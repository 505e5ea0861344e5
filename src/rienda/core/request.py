"""A model request and its answer, as guards see them, and what the engine needs of a wire protocol."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Raw, Struct, structs

from rienda.core.conversation import Message, ToolCall
from rienda.core.errors import Refusal
from rienda.core.money import Usage

Finish = Literal["stop", "calls", "length", "other"]


class Request(Struct):
    """What will be sent. Guards edit `fields` and `items` in place; all that they leave alone goes on as it came."""

    wire: "Wire"
    fields: dict[str, Any]  # the body without its messages; whatever is nested stays `Raw`
    items: list[Raw]  # the messages. They match the history's by position, until the context guard cuts some
    model: str
    stream: bool = False
    max_output: int | None = None
    choices: int = 1
    thinking_budget: int = 0
    offers_tools: bool = False
    needs_structure: bool = False  # a forced tool or a JSON schema: plain text can't answer it
    provider_tools: int = 0
    previous_id: str = ""  # the provider keeps the earlier history under this id
    is_stored: bool = False  # the provider keeps this answer, so a later request may name it instead of carrying it
    tier: str = ""
    audio: bool = False

    def copy(self) -> "Request":
        return structs.replace(self, fields=self.fields.copy(), items=self.items.copy())

    def unstreamed(self) -> "Request":
        """A copy that asks for the whole answer at once."""
        fields = {name: value for name, value in self.fields.items() if name not in ("stream", "stream_options")}
        return structs.replace(self, fields=fields, items=self.items.copy(), stream=False)


class Answer(Struct):
    """A model's answer. Without a `body`, the wire makes one from the other fields."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    finish: Finish = "stop"
    usage: Usage | None = None
    id: str = ""
    reasoning: str = ""
    body: bytes | None = None  # the provider's document, or the part of its stream that the client hasn't had
    edited: bool = False

    def edit(self, calls: Sequence[ToolCall], finish: Finish | None = None) -> None:
        """Change arguments, or drop calls from the end. The rest of the provider's body is kept."""
        self.calls, self.finish, self.edited = calls, finish or self.finish, True


class StreamReader(Protocol):
    """Reads a provider's stream. Text passes at once; tool calls and the ending wait for the guards."""

    produced: list[str]  # every piece of text, reasoning and arguments so far
    done: bool

    def feed(self, data: bytes) -> bytes:
        """Returns the frames that may go to the client now."""

    def answer(self) -> Answer:
        """Raises `ProviderError` if the stream ended early."""


class Wire(Protocol):
    name: str  # as in a provider's `protocols`
    path: str  # below a provider's base URL
    generates: bool  # false for embeddings and token counts
    billed: bool
    system_field: str  # empty if system text goes among the messages
    limit_field: str  # the output limit's name; empty if it depends on the model
    names_answers: bool  # a request may go on from an earlier answer by its id
    tool_prompt_tokens: int  # what the provider adds to a request that offers tools

    def parse(self, body: bytes) -> Request: ...
    def message(self, item: Raw) -> Message: ...
    def encode(self, request: Request, model: str, limit: int | None = None, limit_field: str = "") -> bytes: ...
    def frame(self, request: Request) -> bytes:
        """What is billed besides the messages: tools, instructions and schemas."""

    def tool(self, name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
        """An entry of `tools`."""

    def text_item(self, role: str, text: str) -> Raw: ...
    def with_note(self, item: Raw, note: str) -> Raw:
        """The item, with `note` after its last tool result or its text."""

    def with_results_cleared(self, item: Raw, text: str) -> Raw:
        """The item, with `text` as the content of each of its tool results. Their ids stay."""

    def may_cache_for_an_hour(self, body: bytes) -> bool:
        """Whether the provider may bill this body's input at that higher rate."""

    def new_id(self) -> str:
        """For an answer that no provider sent."""

    def forbid_tools(self, request: Request) -> None: ...
    def read(self, body: bytes) -> Answer: ...
    def reader(self, request: Request, hold_all: bool) -> StreamReader: ...
    def render(self, request: Request, answer: Answer) -> bytes:
        """What the client still has to receive of this answer."""

    def error(self, refusal: Refusal) -> bytes: ...
    def error_frame(self, refusal: Refusal) -> bytes: ...
