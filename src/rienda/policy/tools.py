"""`tools`, `approvals` and `mcp_servers`."""

from rienda.policy.section import Positive, Section


class Tool(Section, frozen=True):
    timeout_ms: Positive | None = None
    max_attempts: Positive | None = None
    side_effects: bool | None = None
    polling: bool | None = None
    approval: bool | None = None


class Approvals(Section, frozen=True):
    timeout_ms: Positive = 300_000


class McpServer(Section, frozen=True):
    command: tuple[str, ...] = ()
