"""The model routes: calls go to the engine, and listing is answered from the policy or by the provider."""

import asyncio

from rienda.gateway.exchange import Exchange
from rienda.providers.listing import models_at
from rienda.wire import WIRES


async def call_model(exchange: Exchange) -> None:
    caller, body = await exchange.caller(), await exchange.body()
    caller.query = exchange.scope["query_string"].decode("latin-1")
    task, connection = asyncio.current_task(), exchange.connection
    assert task
    connection.on_hang_up = task.cancel
    try:
        await exchange.services.engine.handle(WIRES[exchange.path[3:]], body, caller, exchange)
    except asyncio.CancelledError:
        if not connection.is_closing():
            raise
    finally:
        connection.on_hang_up = None


async def list_models(exchange: Exchange) -> None:
    route, caller = exchange.path.removeprefix("/v1"), await exchange.caller()
    await exchange.json(await models_at(route, exchange.services.policy, caller, exchange.speaks_anthropic))
