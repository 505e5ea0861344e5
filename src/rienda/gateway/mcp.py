"""`/mcp`. The MCP library is an extra and slow to import, so it is loaded by the first request."""

import asyncio
from importlib import import_module

from rienda.core import extras
from rienda.core.errors import Refusal, SetupError
from rienda.gateway.exchange import Exchange
from rienda.services import Services


async def handle(exchange: Exchange) -> None:
    caller = await exchange.caller()
    try:
        await asyncio.shield(exchange.services.shared(_loaded))
    except SetupError as error:
        raise Refusal(501, "rienda_extra_missing", str(error)) from None
    from rienda.gateway.mcp_front import Front

    await exchange.services.shared(Front).handle(exchange, caller)


def _loaded(services: Services) -> "asyncio.Task[object]":
    extras.require("mcp", "mcp")
    return services.spawn(asyncio.to_thread(import_module, "rienda.gateway.mcp_front"))
