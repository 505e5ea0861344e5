"""Every way in which a call ends without an answer."""

from enum import StrEnum

from msgspec import Struct


class SetupError(Exception):
    """A fault in settings, files or installation, worded for the person who can fix it."""


class Refusal(Exception):
    """An error that the caller receives, in its own protocol's format."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.headers = headers or {}


def bad_request(message: str) -> Refusal:
    return Refusal(400, "invalid_request", message)


class Reason(StrEnum):
    LOOP = "loop"
    COST = "cost"
    DEADLINE = "deadline"
    TOOL_CALLS = "tool_calls"
    STEPS = "steps"
    DENIED = "denied"
    OPERATOR = "operator"


class Stop(Struct, frozen=True, omit_defaults=True):
    """Why a run may not go on. A model may read `detail`, so it never names the command that lifts a stop."""

    reason: Reason
    detail: str
    setting: str = ""  # where a person can raise the limit
    daily: bool = False  # the key's day is spent: the run itself did nothing wrong
    tool: str = ""  # for a loop: the repeated tool,
    pattern: str = ""  # and the shape of its arguments, free of personal data

    @property
    def marker(self) -> str:
        return f"[Stopped by Rienda: {self.reason}. The task is not finished.]"


class Stopped(Refusal):
    """Raised by a guard to stop the run. The agent gets a closing answer if it can, else this 402."""

    def __init__(self, stop: Stop) -> None:
        remedy = f"raise {stop.setting}" if stop.setting else "review the run in Rienda"
        message = f"Stopped by Rienda ({stop.reason}): {stop.detail}. A person can {remedy}."
        super().__init__(
            402, f"rienda_{stop.reason}", message, {"x-should-retry": "false", "x-rienda-stop": stop.reason}
        )
        self.stop = stop


class ProviderError(Refusal):
    """A failed attempt. `body` is the provider's own error, which reaches the caller unchanged."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: dict[str, str] | None = None,
        *,
        body: bytes | None = None,
        accepted: bool = False,
    ) -> None:
        super().__init__(status, code, message, headers)
        self.body = body
        self.accepted = accepted  # the provider may have done the work, and may bill it
