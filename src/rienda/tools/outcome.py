"""How a tool call ended."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rienda.core.receipt import Status
from rienda.core.text import as_text
from rienda.tools.failures import Declined

T = TypeVar("T")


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
