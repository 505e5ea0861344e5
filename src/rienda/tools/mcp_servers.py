"""Rienda as a client of the `mcp_servers`. Each is connected on first use, and again after it has gone."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack
from contextvars import Context
from string import Template
from typing import Any

from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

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


class Upstream:
    def __init__(self, services: Services, name: str, settings: McpServer) -> None:
        self._services, self.name, self.settings = services, name, settings
        self._client: asyncio.Future[Client] | None = None
        self._drop = asyncio.Event()
        self.tools: dict[str, types.Tool] = {}  # by the name that agents see

    async def _open(self, stack: AsyncExitStack) -> Client:
        settings = self.settings
        server: Any
        if settings.url:
            http = await stack.enter_async_context(http_client(settings.url, _expanded(settings.headers)))
            server = streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)
        else:
            # It acts for agents, so the commands that need a person must refuse it too.
            env = _expanded(settings.env) | {"RIENDA_RUN": os.environ.get("RIENDA_RUN") or new_id("mcp")}
            program, *args = settings.command
            server = StdioServerParameters(command=program, args=args, env=env, cwd=self._services.policy.path("."))
        client = Client(server, cache=None, validate_tool_results=False, elicitation_callback=_decline)
        async with asyncio.timeout(CONNECT_S):
            return await stack.enter_async_context(client)

    async def _keep(self, ready: "asyncio.Future[Client]", drop: asyncio.Event) -> None:
        """The library needs one task to both open and close a connection."""
        try:
            async with AsyncExitStack() as stack:
                ready.set_result(await self._open(stack))
                await drop.wait()
        except Exception as error:
            log.warning("MCP server %s failed: %r", self.name, error)
        finally:
            if self._client is ready:
                self._client = None
            ready.cancel()

    async def _connected(self) -> Client:
        if not (ready := self._client):
            ready = self._client = asyncio.get_running_loop().create_future()
            self._drop = asyncio.Event()
            Context().run(self._services.spawn, self._keep(ready, self._drop))
        await asyncio.wait([ready])
        if ready.cancelled():
            raise ConnectionRefusedError(f"MCP server {self.name} can't be reached")
        return ready.result()

    def _forget(self, client: Client) -> None:
        if self._client and self._client.done() and self._client.result() is client:
            self._client = None
            self._drop.set()

    async def refresh(self) -> None:
        """A server that is down keeps the tools that it last listed."""
        client, cursor = None, None
        tools: dict[str, types.Tool] = {}
        try:
            client = await self._connected()
            async with asyncio.timeout(CONNECT_S):
                for _ in range(MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools |= {self.settings.prefix + tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        break
            self.tools = tools
        except Exception as error:
            log.warning("Could not list the tools of MCP server %s: %r", self.name, error)
            if client and not isinstance(error, TimeoutError):
                self._forget(client)

    async def call(self, tool: str, arguments: dict[str, Any], params: types.CallToolRequestParams) -> Result:
        """Raises what a contract can judge: a lost connection, an HTTP status, or a ValueError for a refusal."""
        client = await self._connected()
        failures = watch_failures()
        try:
            return await client.session.call_tool(
                tool,
                arguments,
                input_responses=params.input_responses,
                request_state=params.request_state,
                allow_input_required=True,
            )
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            if code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ValueError(str(error)) from None
            if code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST) or not (code or failures):
                self._forget(client)
            if failures:
                raise failures[-1] from None
            raise ConnectionError(f"MCP server {self.name} failed: {error}") from None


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
