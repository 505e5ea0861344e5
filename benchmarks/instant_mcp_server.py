"""An MCP server whose one tool answers at once: instant_mcp_server.py PORT."""

import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("instant", log_level="CRITICAL")


@server.tool()
async def echo(text: str) -> str:
    return text


@server.custom_route("/health", ["GET"])
async def health(request):
    return Response()


if __name__ == "__main__":
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="error")
