"""The router's guard: picks a run's model on its first call, and keeps it there unless it is escalated."""

import asyncio
import logging
from contextlib import suppress

from rienda import embedding
from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Refusal
from rienda.policy.cache import Route
from rienda.routing.router import router_for
from rienda.routing.shape import shorten
from rienda.routing.share import Share
from rienda.services import Services
from rienda.store.routes import RoutedRuns

REMEMBER_S = 7 * 86_400
PRUNE_EVERY_S = 3600
TIMEOUT_S = 30  # a provider's embedder may hang

log = logging.getLogger("rienda")


class Chooser:
    def __init__(self, services: Services) -> None:
        policy = services.policy
        embedding.prepare(policy)
        self._catalog, self._now = services.catalog, services.now
        self._embedder, self._runs = services.shared(embedding.embedder), services.store(RoutedRuns)
        self._routes = {name: model.route for name, model in policy.models.items() if model.route}
        self._routers = {name: router_for(policy, name, route) for name, route in self._routes.items()}
        self._shares = {
            name: Share(self._routes[name].strong_share, each.usual) for name, each in self._routers.items()
        }
        self._protocols = {name: policy.protocols_of(name) for name in policy.models}
        services.spawn(self._embedder.load())
        services.every(PRUNE_EVERY_S, lambda: self._runs.prune(self._now() - REMEMBER_S), first_after=1)

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        route = self._routes.get(call.request.model)
        if not route or call.ready:
            return await proceed(call)
        wire = call.request.wire
        if not wire.generates:  # a token count starts no run, so it isn't part of the share
            await self._catalog.aim(call, route.strong)
            return await proceed(call)
        able = [model for model in (route.strong, route.weak) if wire.name in self._protocols[model]]
        try:
            strong = able == [route.strong] if len(able) == 1 else await self._is_strong(call, route)
        except Exception:
            log.exception("The router failed, and the call goes to the strong model")
            strong, call.details["route_fault"] = True, True
        call.details["route"] = call.outlet.headers["x-rienda-route"] = "strong" if strong else "weak"
        if not strong:
            with suppress(Refusal):  # without the strong model's price, only the saving is unknown
                rates = (await self._catalog.target(route.strong, wire, call.caller)).price.rates(0)
                call.details["strong_model"] = route.strong
                call.details["strong_rates"] = [rates.input, rates.cache_read, rates.output]
        await self._catalog.aim(call, route.strong if strong else route.weak)
        return await proceed(call)

    async def _is_strong(self, call: ModelCall, route: Route) -> bool:
        run, name, now = call.ref.key, call.request.model, self._now()
        strong = await self._runs.is_strong(run, name, now)
        if not strong and call.notes.get("loop_warned"):
            call.details["escalated"] = True
            if strong is not None:
                self._shares[name].escalated()
            return await self._runs.place(run, name, True, now, escalate=True)
        if strong is None:
            try:
                strong = await self._wants_strong(call, route)
            finally:  # after a fault, the run stays on the strong model
                strong = await self._runs.place(run, name, strong is not False, now)
        return strong

    async def _wants_strong(self, call: ModelCall, route: Route) -> bool:
        if route.strong_share in (0, 1):
            return bool(route.strong_share)
        request = call.request
        messages = (request.wire.message(item) for item in reversed(request.items))
        prompt = next((message.text for message in messages if message.role == "user" and message.text), "")
        async with asyncio.timeout(TIMEOUT_S):
            vectors = await self._embedder.embed([shorten(prompt)], call.caller)
        (score,) = self._routers[request.model].scores([prompt], vectors)
        return self._shares[request.model].wants_strong(float(score))
