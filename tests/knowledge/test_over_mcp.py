import asyncio

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import Gateway


def test_an_mcp_client_searches_with_its_keys_rights(base):
    base.write({"leave.txt": "Holiday leave is 25 days a year.", "pay.txt": "Holiday bonus for directors: secret."})
    base.add("leave.txt"), base.add("pay.txt", level=5)
    key = base.key("reader", "--department", "hr", "--clearance", 1)

    async def search(url):
        async with (
            httpx2.AsyncClient(headers=key) as http,
            Client(streamable_http_client(url, http_client=http)) as mcp,
        ):
            assert [tool.name for tool in (await mcp.list_tools()).tools] == ["search_knowledge"]
            assert (await mcp.call_tool("search_knowledge", {"query": 5})).is_error
            return (await mcp.call_tool("search_knowledge", {"query": "holiday"})).content[0].text

    with Gateway(base.configure()) as gateway:
        found = asyncio.run(search(f"{gateway.url}/mcp"))
    assert "25 days" in found and "secret" not in found
