"""`tools`, `approvals` and `mcp_servers`."""

from rienda.policy.section import BadSetting, Dollars, Positive, Section, Url


class Tool(Section, frozen=True):
    """What is left out is the decorator's, or the default."""

    timeout_ms: Positive | None = None
    max_attempts: Positive | None = None
    side_effects: bool | None = None
    polling: bool | None = None
    approval: bool | None = None
    cost: Dollars | None = None


class Approvals(Section, frozen=True):
    timeout_ms: Positive = 300_000


class McpServer(Section, frozen=True):
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: Url | None = None
    headers: dict[str, str] = {}
    prefix: str = ""  # put before the names of its tools
    trust_annotations: bool = False  # believe a tool that says it only reads

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise BadSetting((), "needs either a `command` or a `url`.")
        if self.url and self.env:
            raise BadSetting(("env",), "is for a server with a `command`. One with a `url` takes `headers`.")
        if self.command and self.headers:
            raise BadSetting(("headers",), "is for a server with a `url`. One with a `command` takes `env`.")
