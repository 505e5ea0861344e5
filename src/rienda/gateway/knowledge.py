"""`POST /v1/knowledge/search`."""

import msgspec

from rienda import knowledge
from rienda.core.errors import bad_request
from rienda.core.outlet import Outlet
from rienda.gateway.exchange import Exchange


class _Search(msgspec.Struct):
    """Any other field is ignored: who is asking never comes from the body."""

    query: str
    limit: int | None = None


_decode = msgspec.json.Decoder(_Search).decode


async def search(exchange: Exchange) -> None:
    caller = await exchange.caller()
    try:
        asked = _decode(await exchange.body())
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise bad_request(f'The body must be JSON such as {{"query": "…", "limit": 5}}. {error}.') from None
    caller.session = exchange.services.run_ref(caller).id
    results = await knowledge.search(exchange.services, caller, asked.query, asked.limit)
    headers = {"x-rienda-run": caller.session}
    await Outlet(exchange).whole(200, msgspec.json.encode({"results": results}), headers)
