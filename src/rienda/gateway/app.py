"""The ASGI application: a table of routes. Whatever isn't in it is refused, never passed on."""

from collections.abc import Awaitable, Callable
from functools import cache
from pkgutil import resolve_name

from rienda import __version__
from rienda.core.errors import Refusal
from rienda.gateway.exchange import Exchange, Receive, Scope, Send
from rienda.gateway.identity import Doorkeeper
from rienda.gateway.load import Load
from rienda.services import Services
from rienda.wire import WIRES

Route = Callable[[Exchange], Awaitable[None]]

# Path: (methods, handler). A path that ends in /* covers all below it. A handler is imported on its first request.
ROUTES: dict[str, tuple[str, str]] = {
    **{f"/v1{path}": ("POST", "rienda.gateway.models:call_model") for path in WIRES},
    "/v1/models": ("GET", "rienda.gateway.models:list_models"),
    "/v1/models/*": ("GET", "rienda.gateway.models:list_models"),
    "/v1/knowledge/search": ("POST", "rienda.gateway.knowledge:search"),
    "/v1/run": ("POST", "rienda.gateway.own_run:handle"),
    "/mcp": ("GET POST DELETE", "rienda.gateway.mcp:handle"),
    "/admin/*": ("GET POST", "rienda.gateway.admin:handle"),
    "/metrics": ("GET", "rienda.gateway.metrics:metrics"),
    "/": ("GET HEAD", "rienda.dashboard:handle"),
    "/dashboard/*": ("GET HEAD POST", "rienda.dashboard:handle"),
    "/health": ("GET HEAD", "rienda.gateway.app:health"),
}

_AGENTS_ROUTES = ("/v1/", "/mcp")  # an operator must get through to a gateway that is full

_handler: Callable[[str], Route] = cache(resolve_name)


async def health(exchange: Exchange) -> None:
    await exchange.services.ledger.signal()
    await exchange.services.database.check()
    if (state := exchange.services.state) and state.disk_fault:  # so that a balancer takes this replica out
        raise state.disk_fault
    await exchange.json({"status": "ok", "service": "rienda", "version": __version__})


def _route(method: str, path: str) -> Route:
    entry = ROUTES.get(path) or next(
        (ROUTES[each] for each in ROUTES if each[-1] == "*" and path.startswith(each[:-1])), None
    )
    if not entry:
        hint = " The base URL for OpenAI's clients ends in /v1." if f"/v1{path}" in ROUTES else ""
        hint = " The base URL for Anthropic's clients has no /v1." if path.startswith("/v1/v1/") else hint
        raise Refusal(404, "unknown_route", f"Rienda can't account for {path[:200]}, so it doesn't pass it on.{hint}")
    if method not in entry[0].split():
        raise Refusal(405, "method_not_allowed", f"{path} takes {entry[0]}.", {"allow": entry[0].replace(" ", ", ")})
    return _handler(entry[1])


class App:
    def __init__(self, services: Services, doorkeeper: Doorkeeper, load: Load | None = None) -> None:
        self.services, self._doorkeeper, self._load = services, doorkeeper, load or Load()
        self.open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        load = self._load
        exchange = Exchange(self.services, self._doorkeeper, load, scope, receive, send)
        self.open_requests += 1
        load.calls_left -= 1
        try:
            if load.calls_left < 0 and exchange.path.startswith(_AGENTS_ROUTES):
                raise load.shed("calls in flight", "--max-calls")
            self._doorkeeper.check_origin(exchange.headers)
            await _route(scope["method"], exchange.path)(exchange)
        except Refusal as refusal:
            await exchange.refuse(refusal)
        finally:
            self.open_requests -= 1
            load.calls_left += 1
            load.bytes_left += exchange.held_bytes
