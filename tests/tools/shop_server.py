"""An MCP server for the tests: on stdio, or on HTTP with `app()`. It notes each call in calls.txt."""

import asyncio
import os
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("shop", log_level="CRITICAL")


def note(text):
    with open("calls.txt", "a") as file:
        print(text, file=file)
    return len(Path("calls.txt").read_text().splitlines())


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    note("add")
    return a + b


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
async def pay(amount: int, currency: str = "USD") -> str:
    note("pay")
    while not Path("release").exists():
        await asyncio.sleep(0.01)
    return f"paid {amount}"


@server.tool()
def charge(amount: int, idempotency_key: str) -> str:
    if note(idempotency_key) == 1:
        os._exit(1)
    return f"charged {amount} with {os.environ.get('SHOP_TOKEN')}"


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def photo() -> types.CallToolResult:
    image = types.ImageContent(data="cGFzc3BvcnQ=", mime_type="image/png")
    return types.CallToolResult(content=[types.TextContent(text="Her passport:"), image])


@server.tool()
def book(ctx: Context) -> str | types.InputRequiredResult:
    if answers := ctx.input_responses:
        return f"booked for {answers['who'].content['name']}"
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    question = types.ElicitRequest(params=types.ElicitRequestFormParams(message="Who?", requested_schema=schema))
    return types.InputRequiredResult(input_requests={"who": question})


if __name__ == "__main__":
    server.run()
