"""One tool call, and what its contract needs from the door that it came through."""

from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from rienda.core.errors import Stop
from rienda.core.run import RunRef
from rienda.core.text import as_text
from rienda.tools.contract import Contract

T = TypeVar("T")


class ToolCall(Struct):
    name: str
    arguments: bytes  # JSON, with sorted keys
    ref: RunRef
    contract: Contract
    run: Callable[[str], Any]  # one attempt, given the idempotency key
    takes_key: bool = False
    status_check: Callable[[str], Any] | None = None  # gives the result if it happened; None or False if it did not
    defaults: dict[str, Any] = {}  # arguments that a model may have left out
    understood: bytes = b""  # the arguments as the tool reads them, where a model can write one call in two ways
    id: str = ""  # the model's id for this call, where the door knows it
    may_return: bool = False  # a client that hangs up may send the call again, and should find its approval
    passes: tuple[type[BaseException], ...] = ()  # a framework's control flow, which is no failure
    traceparent: str | None = None
    stop: Stop | None = None  # the door has found the run looping
    recorded: Callable[[object], str] = as_text  # a result, as traces and `record: content` show it


class Running(Protocol):
    """An attempt under way, or over."""

    value: Any
    error: BaseException | None

    def abandon(self, let_finish: bool, tell: Callable[[], None]) -> None:
        """Nobody waits for it any more. `tell` is called, from any thread, if it ever ends by itself."""


class Host(Protocol):
    """Where the caller is: in a thread that may block, on an event loop of its own, or on the engine's."""

    async def ask(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` on the engine's loop."""

    async def insist(self, work: Coroutine[Any, Any, T]) -> T:
        """The same, to its end even if the caller is interrupted."""

    async def sleep(self, seconds: float) -> None: ...

    def start(self, function: Callable[[str], Any], key: str) -> Running: ...

    async def wait(self, running: Any, seconds: float) -> bool:
        """Whether it has ended."""
