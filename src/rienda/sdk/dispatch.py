"""Takes a client's request to the gateway that it names, or else through the gateway's app in this process."""

import asyncio
import re
from typing import TYPE_CHECKING

import httpx2

from rienda.core.call import Caller
from rienda.gateway.app import App
from rienda.gateway.exchange import Event, Send
from rienda.gateway.identity import Doorkeeper
from rienda.sdk.gateways import Gateways
from rienda.services import Services
from rienda.wire import WIRES

if TYPE_CHECKING:
    from rienda.sdk.runs import Run

_ROUTE = re.compile(f"({'|'.join(WIRES)}|/models(/.+)?)$").search


class _Insider(Doorkeeper):
    """Code in this process needs no key, and its run says who it is."""

    def __init__(self, services: Services, caller: Caller, base_url: str) -> None:
        super().__init__(services.keys, False, False, caller if caller.run_id else None)
        self._caller, self._base_url = caller, base_url

    async def admit(self, headers: dict[str, str], url_run: str = "") -> Caller:
        caller, own = await super().admit(headers), self._caller
        caller.upstreams = {"openai": self._base_url, "anthropic": self._base_url}
        if own.run_id:
            caller.user, caller.department, caller.clearance = own.user, own.department, own.clearance
        return caller


class Dispatch:
    def __init__(
        self, services: Services, caller: Caller, run: "Run | None", request: httpx2.Request, send: Send
    ) -> None:
        self._services, self._caller, self._run, self._request, self._send = services, caller, run, request, send
        self._unread = True
        self.hung_up = asyncio.Event()

    async def _receive(self) -> Event:
        if self._unread:
            self._unread = False
            return {"type": "http.request", "body": self._request.content}
        await self.hung_up.wait()
        return {"type": "http.disconnect"}

    async def run(self) -> None:
        request, gateways = self._request, self._services.shared(Gateways)
        path = request.url.path
        route = _ROUTE(path)
        base_url = str(request.url.copy_with(path=path[: route.start()] if route else "/"))
        if route and await gateways.is_gateway(base_url):
            return await gateways.relay(base_url, request, self._caller, self._run, self._send, self.hung_up)
        scope = {
            "type": "http",
            "method": request.method,
            "path": f"/v1{route[0]}" if route else path,
            "query_string": b"",
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }
        app = App(self._services, _Insider(self._services, self._caller, base_url))
        await app(scope, self._receive, self._send)
