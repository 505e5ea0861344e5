"""Takes a client's request to the gateway that it names, or else to the engine in this process."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast

import httpx2
import msgspec

from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.outlet import Outlet, Sink
from rienda.gateway.exchange import Exchange
from rienda.gateway.identity import Doorkeeper
from rienda.gateway.models import list_models
from rienda.sdk.gateways import Gateways
from rienda.services import Services
from rienda.wire import CHAT, MESSAGES, WIRES
from rienda.wire.base import MAX_BODY_BYTES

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
        await _InProcess(services, own, request, address, sink).answer()


class _InProcess:
    """It stands in for the gateway's `Exchange`. Code in this process needs no key, and its run says who it is."""

    def __init__(self, services: Services, own: Caller, request: httpx2.Request, address: _Address, sink: Sink) -> None:
        self.services, self._own, self._request, self._address, self._sink = services, own, request, address, sink
        self._headers = dict(request.headers.items())
        self.path = f"/v1{address.route}"
        self.speaks_anthropic = "anthropic-version" in self._headers

    async def answer(self) -> None:
        request, route = self._request, self._address.route
        try:
            if len(request.content) > MAX_BODY_BYTES:
                raise Refusal(413, "request_too_large", f"The request is over {MAX_BODY_BYTES // 2**20} MB.")
            if route in WIRES and request.method == "POST":
                await self.services.engine.handle(WIRES[route], request.content, await self.caller(), self._sink)
            elif route.startswith("/models") and request.method == "GET":
                await list_models(cast(Exchange, self))
            else:
                asked = f"{request.method} {request.url.path[:200]}"
                raise Refusal(404, "unknown_route", f"Rienda can't account for {asked}, so it doesn't pass it on.")
        except Refusal as refusal:
            wire = MESSAGES if self.speaks_anthropic else CHAT
            await Outlet(self._sink).whole(refusal.status, wire.error(refusal), refusal.headers)

    async def caller(self) -> Caller:
        own, base_url = self._own, self._address.base_url
        caller = await Doorkeeper(self.services.keys, False, False, own if own.run_id else None).admit(self._headers)
        caller.upstreams = {"openai": base_url, "anthropic": base_url}
        if own.run_id:
            caller.user, caller.department, caller.clearance = own.user, own.department, own.clearance
        return caller

    async def json(self, document: object) -> None:
        await Outlet(self._sink).whole(200, msgspec.json.encode(document), {})
