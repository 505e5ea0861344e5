"""An MCP server whose tools are those of the `mcp_servers`, each under its contract. It keeps no sessions."""

import asyncio
from typing import Any

import msgspec
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from rienda import __version__, knowledge
from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.text import as_text
from rienda.gateway.exchange import Event, Exchange
from rienda.gateway.mcp_loops import Loops
from rienda.policy.tools import Tool
from rienda.services import Services
from rienda.tools.arguments import KEY, as_json, as_understood
from rienda.tools.call import ToolCall
from rienda.tools.contract import UNDECLARED, contract_of
from rienda.tools.desk import Desk
from rienda.tools.execution import Execution
from rienda.tools.failures import Declined
from rienda.tools.mcp_servers import McpServers, Result, Upstream
from rienda.tools.outcome import Outcome, own_reply
from rienda.tools.tasks import TaskHost
from rienda.wire.base import MAX_BODY_BYTES

SEARCH = knowledge.TOOL["name"]

Context = ServerRequestContext[Any, Any]


class _Search(msgspec.Struct):
    query: str
    limit: int | None = None


class Front:
    def __init__(self, services: Services) -> None:
        self._services, self._desk, self._servers = services, services.shared(Desk), services.shared(McpServers)
        self._loops = Loops(services)
        server: Server[Any] = Server(
            "rienda",
            version=__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=self._schema,  # without it, the library lists every server's tools for each call
        )
        self._manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=MAX_BODY_BYTES)
        self._started = asyncio.Event()
        services.spawn(self._serve())

    async def _serve(self) -> None:
        async with self._manager.run():
            self._started.set()
            await asyncio.Future()

    async def handle(self, exchange: Exchange, caller: Caller) -> None:
        unread = [await exchange.body()]  # read here, so that it counts towards the gateway's load

        async def receive() -> Event:
            return {"type": "http.request", "body": unread.pop()} if unread else await exchange.receive()

        await self._started.wait()
        await self._manager.handle_request({**exchange.scope, "rienda.caller": caller}, receive, exchange.send)

    async def _list(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = [_shown(name, tool) for name, (_, tool) in (await self._servers.listing()).items()]
        if await knowledge.has_documents(self._services):
            tools = [types.Tool.model_validate(knowledge.TOOL), *(each for each in tools if each.name != SEARCH)]
        return types.ListToolsResult(tools=tools)

    def _schema(self, name: str) -> dict[str, Any] | None:
        found = self._servers.known(name)
        return _shown_schema(found[1]) if found else None

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> Result:
        assert context.request
        caller: Caller = context.request.scope["rienda.caller"]
        if params.name == SEARCH and await knowledge.has_documents(self._services):
            call = self._search(caller, params.arguments or {})
        elif found := await self._servers.find(params.name):
            call = self._contracted(caller, params, *found)
        else:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name[:200]}.")
        if not call.ref.named and self._desk.may_be_proposed(call.name):
            await self._desk.find_proposer(call.ref, call.name, call.arguments, {})
        if watched := await self._loops.watching(call.ref):
            call.stop = watched.take_stop()
        execution = Execution(self._desk, call, TaskHost())
        outcome = await execution.outcome()
        if isinstance(outcome.value, types.InputRequiredResult):  # the client will repeat the call, which is no loop
            return outcome.value
        result = _result(outcome)
        # The gateway judges the calls that it saw proposed.
        if watched and not call.stop and not execution.was_proposed:
            warning = watched.add(call, _words(result), result.is_error, self._services.now())
            result.content += [types.TextContent(text=warning)] if warning else []
        return result

    def _search(self, caller: Caller, arguments: dict[str, Any]) -> ToolCall:
        ref = self._services.run_ref(caller)

        async def run(key: str) -> Result:
            in_run = msgspec.structs.replace(caller, session=ref.id)
            try:
                asked = msgspec.convert(arguments, _Search)
                found = await knowledge.search(self._services, in_run, asked.query, asked.limit)
            except (msgspec.ValidationError, Refusal) as error:
                raise Declined(str(error), _saying(str(error), is_error=True)) from None
            return _saying(knowledge.as_tool_result(found))

        own = Tool(side_effects=False, max_attempts=1)
        contract = contract_of(self._services.policy.tools.get(SEARCH, UNDECLARED), own)
        return ToolCall(
            SEARCH,
            as_json(arguments),
            ref,
            contract,
            run,
            may_return=True,
            traceparent=caller.headers.get("traceparent"),
            recorded=_recorded,
        )

    def _contracted(
        self, caller: Caller, params: types.CallToolRequestParams, server: Upstream, tool: types.Tool
    ) -> ToolCall:
        arguments, properties = params.arguments or {}, tool.input_schema.get("properties", {})
        takes_key = KEY in properties

        async def run(key: str) -> Result:
            keyed = {KEY: arguments.get(KEY) or key} if takes_key else {}  # a key that the client has chosen is kept
            result = await server.call(tool.name, arguments | keyed, params)
            if isinstance(result, types.CallToolResult) and result.is_error:
                raise Declined(_words(result), result)
            return result

        only_reads = server.settings.trust_annotations and tool.annotations and tool.annotations.read_only_hint
        own = Tool(side_effects=False) if only_reads else UNDECLARED
        return ToolCall(
            params.name,
            as_json(arguments),
            self._services.run_ref(caller),
            contract_of(self._services.policy.tools.get(params.name, UNDECLARED), own),
            run,
            takes_key,
            understood=as_understood(arguments, properties),
            may_return=True,
            traceparent=caller.headers.get("traceparent") or str((params.meta or {}).get("traceparent", "")),
            recorded=_recorded,
        )


def _shown(name: str, tool: types.Tool) -> types.Tool:
    return tool.model_copy(update={"name": name, "input_schema": _shown_schema(tool)})


def _shown_schema(tool: types.Tool) -> dict[str, Any]:
    """Without the idempotency key, which is Rienda's to fill in."""
    schema = dict(tool.input_schema)
    if KEY in schema.get("properties", ()):
        schema["properties"] = {each: kind for each, kind in schema["properties"].items() if each != KEY}
        schema["required"] = [each for each in schema.get("required", ()) if each != KEY]
    return schema


def _saying(text: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def _words(result: types.CallToolResult) -> str:
    return "\n".join(each.text if each.type == "text" else each.model_dump_json() for each in result.content)


def _recorded(result: object) -> str:
    """Images and files are only named, since they can't be masked."""
    if not isinstance(result, types.CallToolResult):
        return as_text(result)
    parts = [each.text if each.type == "text" else f"[{each.type}]" for each in result.content]
    return "\n".join(parts) or as_text(result.structured_content)


def _result(outcome: Outcome[Any]) -> types.CallToolResult:
    """An `ok` that has no result is flagged as an error, since a client would check it against the output schema."""
    result: types.CallToolResult = own_reply(outcome) or _saying(outcome.text, is_error=True)
    meta = (result.meta or {}) | {"rienda/status": outcome.status, "rienda/tool_call_id": outcome.tool_call_id}
    return result.model_copy(update={"meta": meta, "content": list(result.content)})
