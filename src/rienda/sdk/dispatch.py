"""Takes a client's request to the gateway that it names, or else to the engine in this process."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import httpx2
import msgspec

from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.outlet import Outlet, Sink
from rienda.gateway.identity import Doorkeeper
from rienda.providers.listing import models_at
from rienda.sdk.gateways import Gateways
from rienda.services import Services
from rienda.wire import CHAT, MESSAGES, WIRES
from rienda.wire.base import MAX_BODY_BYTES, body_too_large

if TYPE_CHECKING:
    from rienda.sdk.runs import Run

_ROUTE = re.compile(f"({'|'.join(WIRES)}|/models(/.+)?)$").search


class _Address(NamedTuple):
    base_url: str
    route: str  # empty if Rienda doesn't know it


@lru_cache(256)
def _address(url: httpx2.URL) -> _Address:
    route = _ROUTE(url.path)
    return _Address(str(url.copy_with(path=url.path[: route.start()])), route[0]) if route else _Address("", "")


async def dispatch(services: Services, own: Caller, run: "Run | None", request: httpx2.Request, sink: Sink) -> None:
    address, gateways = _address(request.url), services.shared(Gateways)
    if address.route and await gateways.is_gateway(address.base_url):
        await gateways.relay(address.base_url, request, own, run, sink)
    else:
        await _answer_here(services, own, request, address, sink)


async def _answer_here(services: Services, own: Caller, request: httpx2.Request, address: _Address, sink: Sink) -> None:
    route, anthropic = address.route, "anthropic-version" in request.headers
    try:
        if len(request.content) > MAX_BODY_BYTES:
            raise body_too_large()
        caller = await _caller(services, own, request, address.base_url)
        if route in WIRES and request.method == "POST":
            await services.engine.handle(WIRES[route], request.content, caller, sink)
        elif route.startswith("/models") and request.method == "GET":
            listed = await models_at(route, services.policy, caller, anthropic)
            await Outlet(sink).document(msgspec.json.encode(listed))
        else:
            asked = f"{request.method} {request.url.path[:200]}"
            raise Refusal(404, "unknown_route", f"Rienda can't account for {asked}, so it doesn't pass it on.")
    except Refusal as refusal:
        await Outlet(sink).whole(refusal.status, (MESSAGES if anthropic else CHAT).error(refusal), refusal.headers)


async def _caller(services: Services, own: Caller, request: httpx2.Request, base_url: str) -> Caller:
    """Code in this process needs no key, and its run says who it is."""
    doorkeeper = Doorkeeper(services.keys, needs_key=False, loopback=False, confined_to=own if own.run_id else None)
    caller = await doorkeeper.admit(dict(request.headers.items()))
    caller.upstreams = {"openai": base_url, "anthropic": base_url}
    if own.run_id:
        caller.user, caller.department, caller.clearance = own.user, own.department, own.clearance
    return caller
