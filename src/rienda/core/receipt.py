"""The record of one attempt: figures and hashes, no content."""

from typing import Any, Literal

import msgspec

from rienda.core.errors import Reason, Stop
from rienda.core.money import Nano, dollars

Kind = Literal["model", "tool", "search"]
Status = Literal["ok", "timeout", "budget_exhausted", "unknown", "error", "denied"]


class Receipt(msgspec.Struct, omit_defaults=True):
    id: str
    at: float  # when the attempt began, in Unix seconds
    run_id: str
    kind: Kind
    status: Status
    call_id: str = ""  # shared by the attempts of one call
    attempt: int = 1
    key: str = ""
    department: str = ""
    user: str = ""
    model: str | None = None
    provider: str | None = None
    tool: str | None = None
    tool_call_id: str | None = None
    input_hash: str = ""
    cost: Nano = 0
    estimated: bool = False  # the provider never said what it counted
    excess: Nano = 0  # the part of the cost above the hold
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    duration_ms: float = 0
    deadline_remaining_ms: int | None = None
    http_status: int | None = None
    error: str | None = None  # a code, never a message: messages quote content
    stop: Reason | None = None
    details: dict[str, Any] = {}  # figures that guards add, each under its own name

    def public(self) -> dict[str, Any]:
        """Every field, with money in dollars."""
        return msgspec.structs.asdict(self) | {"cost": dollars(self.cost), "excess": dollars(self.excess)}


def status_of(stop: Stop) -> Status:
    return "denied" if stop.reason in (Reason.DENIED, Reason.OPERATOR) else "budget_exhausted"
