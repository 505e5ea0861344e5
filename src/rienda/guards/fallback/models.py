"""Which models may answer a call."""

import logging

from rienda.core.call import ModelCall, Target
from rienda.core.errors import Refusal
from rienda.guards.fallback.continuity import is_bound
from rienda.policy.schema import UNLISTED
from rienda.services import Services

log = logging.getLogger("rienda")


class Models:
    def __init__(self, services: Services) -> None:
        self._catalog, self._listed = services.catalog, services.policy.models
        self._unusable: set[str] = set()

    def fallback_names(self, call: ModelCall, asked: Target) -> tuple[str, ...]:
        """After a route has chosen, the route's own fallbacks follow those of its choice."""
        own, named = self._listed.get(asked.model, UNLISTED).fallback, call.request.model
        return own if named == asked.model else own + self._listed.get(named, UNLISTED).fallback

    async def in_order(self, call: ModelCall, asked: Target, kept_by: str | None) -> list[Target]:
        """`kept_by` is the provider that holds the conversation's state, if that is not the asked model's."""
        models = [asked]
        for name in dict.fromkeys(self.fallback_names(call, asked)):
            try:
                if name != asked.model:
                    models.append(await self._catalog.target(name, call.request.wire, call.caller))
            except Refusal as refusal:
                if refusal.code != "rienda_wrong_protocol" and name not in self._unusable:
                    self._unusable.add(name)
                    log.warning("The fallback %s can't be used. %s", name, refusal.message)
        if is_bound(call):
            return [model for model in models if model.provider == (kept_by or asked.provider)] or [asked]
        return models
