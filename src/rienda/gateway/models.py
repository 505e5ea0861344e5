"""The model routes: calls go to the engine, and listing is answered from the policy or by the provider."""

import asyncio
from typing import Any

from rienda.core.errors import Refusal
from rienda.gateway.exchange import Exchange
from rienda.providers.listing import provider_models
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
    """Each entry has the fields of both OpenAI's and Anthropic's."""
    caller, services = await exchange.caller(), exchange.services
    names = list(services.policy.models) or await provider_models(services.policy, caller, exchange.speaks_anthropic)
    entries: list[dict[str, Any]] = [
        {"id": name, "object": "model", "type": "model", "display_name": name, "owned_by": "rienda"}
        | {"created": 0, "created_at": "1970-01-01T00:00:00Z"}
        for name in names
    ]
    if wanted := exchange.path.removeprefix("/v1/models").strip("/"):
        if wanted not in names:
            raise Refusal(404, "model_not_found", f"There is no model named {wanted}.")
        return await exchange.json(entries[names.index(wanted)])
    ends = {"first_id": names[0], "last_id": names[-1]} if names else {}
    await exchange.json({"object": "list", "data": entries, "has_more": False, **ends})
