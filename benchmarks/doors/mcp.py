"""`/mcp`, with the official client."""

import sys
from pathlib import Path

from contenders import Server
from mcp import Client
from workloads import PROSE, excerpt

from doors import Bench, Side, case
from doors.inputs import SIZES

SERVER = [sys.executable, str(Path(__file__).parents[1].absolute() / "instant_mcp_server.py"), "{port}"]
CALLS = 25  # on one connection


def calling(bench: Bench, server: Server, tool: str, arguments, name: str = "") -> Side:
    async def work() -> int:
        async with Client(f"{server.url}/mcp") as client:
            for _ in range(CALLS):
                result = await client.call_tool(tool, arguments())
                assert not result.is_error, result
        return CALLS

    return Side(lambda: bench.run(work()), name, server)


@case("MCP", "tool call", SIZES)
def tool_call(bench, given):
    def arguments():
        return {"text": excerpt(bench.chance, PROSE, given)}

    server = bench.keep("mcp", lambda: bench.start(SERVER))
    front = bench.gateway(mcp_servers={"instant": {"url": f"{server.url}/mcp"}})
    alone = bench.keep("mcp, alone", lambda: bench.start(SERVER))
    return calling(bench, front, "echo", arguments), calling(bench, alone, "echo", arguments, "the MCP server alone")
