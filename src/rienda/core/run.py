"""The accounts that the ledger keeps: runs, and each key's day."""

from typing import Any

from msgspec import Struct, structs

from rienda.core.errors import Reason, Stop
from rienda.core.money import Nano, dollars

IDLE_AFTER_S = 300


class Limits(Struct, frozen=True, omit_defaults=True, gc=False):
    """None means no limit or, in a run's own limits, the policy's."""

    cost: Nano | None = None
    deadline_ms: int | None = None
    tool_calls: int | None = None
    steps: int | None = None
    depth: int | None = None

    def over(self, defaults: "Limits") -> "Limits":
        pairs = zip(structs.astuple(self), structs.astuple(defaults), strict=True)
        return Limits(*(default if own is None else own for own, default in pairs))


class RunRef(Struct, omit_defaults=True, gc=False):
    """Which run a call belongs to, and the terms on which it draws."""

    owner: str  # the key's name; "" for callers without one
    id: str
    defaults: Limits
    daily_cost: Nano | None
    named: bool = False
    parents: tuple[str, ...] = ()  # nearest first
    limits: Limits | None = None  # the run's own, from `rienda run` or the SDK
    department: str = ""
    user: str = ""
    observe: bool = False  # record stops, but apply only a person's

    @property
    def key(self) -> str:
        return run_key(self.owner, self.id)


def run_key(owner: str, run_id: str) -> str:
    return f"{owner}/{run_id}"


class Proposal(Struct, array_like=True, gc=False):
    """A tool call that reached the agent, and whose result hasn't come back."""

    id: str
    tool: str
    input_hash: str
    at: float
    claimed: bool = False  # the SDK or MCP runs it, and writes its receipts

    def awaits(self, tool: str | None) -> bool:
        """MCP clients offer a server's tool to the model as mcp__SERVER__TOOL."""
        return not self.claimed and tool in (self.tool, self.tool.rpartition("__")[2])


class Run(Struct, omit_defaults=True):
    """Money and counts include the run's sub-agents."""

    owner: str
    id: str
    started: float
    updated: float
    limits: Limits
    named: bool = False
    parent: str = ""
    own_limits: Limits | None = None
    department: str = ""
    user: str = ""

    spent: Nano = 0
    held: Nano = 0
    in_flight: int = 0
    model_calls: int = 0
    steps: int = 0
    tool_calls: int = 0
    proposals: list[Proposal] = []
    has_called: bool = False  # this run itself, not a sub-agent
    uses_tools: bool = False  # so it can take a closing answer, and keeps a reserve for one

    # What a person's turn or a resume has added to the limits.
    extra_cost: Nano = 0
    extra_steps: int = 0
    extra_tool_calls: int = 0
    extra_seconds: float = 0
    last_turn: int = 0
    resumes: int = 0
    resumed_at: float = 0

    stop: Stop | None = None
    closed_by: str = ""  # the call that got the one closing answer
    observed: Stop | None = None  # what observe mode would have stopped it for

    @property
    def key(self) -> str:
        return run_key(self.owner, self.id)

    @property
    def cap(self) -> Nano | None:
        return None if self.limits.cost is None else self.limits.cost + self.extra_cost

    def status(self, now: float) -> str:
        if self.stop:
            return "stopped"
        return "running" if self.in_flight or now - self.updated < IDLE_AFTER_S else "idle"

    def public(self, now: float) -> dict[str, Any]:
        return {
            "run_id": self.id,
            "status": self.status(now),
            "stop_reason": self.stop and self.stop.reason,
            "cost": dollars(self.spent),
            "model_calls": self.model_calls,
            "tool_calls": self.tool_calls,
            "key": self.owner,
            "parent_run_id": self.parent or None,
            "max_cost": None if self.cap is None else dollars(self.cap),
            "stop_detail": self.stop and self.stop.detail,
            "observed_stop": self.observed and self.observed.reason,
            "started": self.started,
            "updated": self.updated,
        }

    def halt(self) -> None:
        self.stop = Stop(Reason.OPERATOR, "an operator stopped this run")

    def lift(self) -> None:
        self.stop, self.closed_by = None, ""

    def restart_counts(self, now: float) -> None:
        self.extra_steps, self.extra_tool_calls, self.extra_seconds = self.steps, self.tool_calls, now - self.started

    def resume(self, now: float, add_cost: Nano) -> None:
        """Lifts any stop. A spent count or clock starts again; money is only ever added on purpose."""
        if self.stop and self.stop.reason in (Reason.STEPS, Reason.TOOL_CALLS, Reason.DEADLINE):
            self.restart_counts(now)
        elif self.stop:
            self.extra_seconds += now - self.updated
        self.lift()
        self.extra_cost += add_cost
        self.resumes, self.resumed_at, self.updated = self.resumes + 1, now, now


class Day(Struct, gc=False):
    owner: str
    number: int  # days since 1970, in UTC
    spent: Nano = 0
    held: Nano = 0


class Checkpoint(Struct, omit_defaults=True):
    """Where a conversation stood when Rienda last answered it. Found again by an anchor."""

    run_id: str
    model: str = ""
    tokens: int = 0  # the provider's count of that request and its answer; 0 if unknown
    size: int = 0  # bytes sent
    length: int = 0  # messages in the request
    billed_digest: int = 0
    frame_digest: int = 0  # of the tools and instructions
    called_tools: bool = False
    notes: dict[str, Any] = {}  # what guards carry from turn to turn, each under its own name
