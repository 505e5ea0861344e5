"""Rienda as a client of the `mcp_servers`. Each is connected on first use, and again after it has gone."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack, nullcontext
from contextvars import Context
from pathlib import Path
from string import Template
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from rienda.core.hashing import new_id
from rienda.policy.tools import McpServer
from rienda.services import Services
from rienda.tools.mcp_http import http_client, watch_failures

CONNECT_S = 30
MAX_PAGES = 100

Result = types.CallToolResult | types.InputRequiredResult

log = logging.getLogger("rienda")


def _expanded(values: dict[str, str]) -> dict[str, str]:
    return {name: Template(value).safe_substitute(os.environ) for name, value in values.items()}


async def _decline(context: object, params: object) -> types.ElicitResult:
    """An older server's question has no way back to the agent. A newer one's is passed on as `input_required`."""
    return types.ElicitResult(action="decline")


class _Connection:
    """To one server. The library needs one task to both open and close it, which is `keep`."""

    client: Client

    def __init__(self, name: str, settings: McpServer, folder: Path) -> None:
        self._name, self._settings, self._folder = name, settings, folder
        self.has_tried, self.dropped = asyncio.Event(), asyncio.Event()
        self._output: Any = None  # of a stdio server

    @property
    def is_gone(self) -> bool:
        """Known before a call is sent, so that a server which died while idle leaves no write in doubt."""
        return self.dropped.is_set() or bool(self._output and not self._output.statistics().open_send_streams)

    async def keep(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                transport = await self._transport(stack)
                client = Client(transport, cache=None, validate_tool_results=False, elicitation_callback=_decline)
                async with asyncio.timeout(CONNECT_S):
                    self.client = await stack.enter_async_context(client)
                self.has_tried.set()
                await self.dropped.wait()
        except Exception as error:
            log.warning("MCP server %s failed: %r", self._name, error)
        finally:
            self.dropped.set()
            self.has_tried.set()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        settings = self._settings
        if settings.url:
            http = await stack.enter_async_context(http_client(settings.url, _expanded(settings.headers)))
            return streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)
        # It acts for agents, so the commands that need a person must refuse it too.
        env = _expanded(settings.env) | {"RIENDA_RUN": os.environ.get("RIENDA_RUN") or new_id("mcp")}
        program, *args = settings.command
        process = stdio_client(StdioServerParameters(command=program, args=args, env=env, cwd=self._folder))
        self._output, _ = streams = await stack.enter_async_context(process)
        return nullcontext(streams)


class Upstream:
    def __init__(self, services: Services, name: str, settings: McpServer) -> None:
        self._services, self.name, self.settings = services, name, settings
        self._connection: _Connection | None = None
        self.tools: dict[str, types.Tool] = {}  # by the name that agents see

    async def _connected(self) -> _Connection:
        if not (connection := self._connection) or connection.is_gone:
            if connection:
                connection.dropped.set()
            connection = self._connection = _Connection(self.name, self.settings, self._services.policy.path("."))
            Context().run(self._services.spawn, connection.keep())
        await connection.has_tried.wait()
        if connection.is_gone:
            raise ConnectionRefusedError(f"MCP server {self.name} can't be reached")
        return connection

    async def refresh(self) -> None:
        """A server that is down keeps the tools that it last listed."""
        connection, cursor = None, None
        tools: dict[str, types.Tool] = {}
        try:
            connection = await self._connected()
            async with asyncio.timeout(CONNECT_S):
                for _ in range(MAX_PAGES):
                    page = await connection.client.list_tools(cursor=cursor)
                    tools |= {self.settings.prefix + tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        break
            self.tools = tools
        except Exception as error:
            log.warning("Could not list the tools of MCP server %s: %r", self.name, error)
            if connection and not isinstance(error, TimeoutError):
                connection.dropped.set()

    async def call(
        self, tool: str, arguments: dict[str, Any], params: types.CallToolRequestParams, is_resent: bool = False
    ) -> Result:
        """Raises what a contract can judge: a lost connection, an HTTP status, or a ValueError for a refusal."""
        connection, failures = await self._connected(), watch_failures()
        try:
            return await connection.client.session.call_tool(
                tool,
                arguments,
                input_responses=params.input_responses,
                request_state=params.request_state,
                allow_input_required=True,
            )
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            lost_session = isinstance(error, SessionNotFoundError)  # as after a restart. It has run nothing
            if lost_session or code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST) or not (code or failures):
                connection.dropped.set()
            if code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ValueError(str(error)) from None
            if is_resent or not lost_session:
                raise failures[-1] if failures else ConnectionError(f"MCP server {self.name} failed: {error}") from None
        return await self.call(tool, arguments, params, is_resent=True)


class McpServers:
    def __init__(self, services: Services) -> None:
        self._all = [Upstream(services, name, each) for name, each in services.policy.mcp_servers.items()]

    async def listing(self) -> dict[str, tuple[Upstream, types.Tool]]:
        await asyncio.gather(*(server.refresh() for server in self._all))
        found: dict[str, tuple[Upstream, types.Tool]] = {}
        for server in self._all:
            for name, tool in server.tools.items():
                if (first := found.setdefault(name, (server, tool))[0]) is not server:
                    log.warning("%s hides %s's tool %s: give one of them a `prefix`.", first.name, server.name, name)
        return found

    def known(self, name: str) -> tuple[Upstream, types.Tool] | None:
        """Among the tools that the servers last listed."""
        return next(((server, server.tools[name]) for server in self._all if name in server.tools), None)

    async def find(self, name: str) -> tuple[Upstream, types.Tool] | None:
        return self.known(name) or (await self.listing()).get(name)
