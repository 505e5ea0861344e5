"""How a tool call ended."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from rienda.core.receipt import Status
from rienda.tools.failures import Declined

T = TypeVar("T")


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return _encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        return repr(value)


@dataclass(slots=True)
class Outcome(Generic[T]):
    status: Status
    value: T | None = None
    note: str = ""  # what went wrong or ran out, worded for a model
    error: BaseException | None = None  # what the last attempt raised
    attempts: int = 0
    tool_call_id: str = ""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def text(self) -> str:
        """What to give the model as the tool's result."""
        return f"[{self.status}] {self.note}" if self.note else as_text(self.value)

    def __str__(self) -> str:
        return self.text


def own_reply(outcome: Outcome[Any]) -> Any:
    """What the tool itself gave, a declined call included. None if Rienda has to speak for it."""
    return outcome.error.reply if isinstance(outcome.error, Declined) and outcome.status == "error" else outcome.value


def value_or_text(outcome: Outcome[Any]) -> Any:
    """For a framework that writes a tool's value out for the model by itself."""
    return outcome.text if outcome.note else outcome.value
