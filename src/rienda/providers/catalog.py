"""From a model's name to a target: its provider, credential, price and limits."""

import os
import re
from time import monotonic

from rienda.core.call import Caller, ModelCall, Target
from rienda.core.errors import Refusal
from rienda.core.memo import Memo
from rienda.core.money import FREE, Price
from rienda.core.request import Wire
from rienda.policy import Policy
from rienda.policy.models import BUILT_IN
from rienda.policy.schema import UNLISTED
from rienda.policy.section import nearest
from rienda.providers.prices import Prices, max_output

MAX_NAME_LENGTH = 256
FRESH_FOR_S = 3600

_NEWER_LIMIT_FIELD = re.compile(r"https://api\.openai\.com|\S*\.azure\.com|\S* (o\d|gpt-[5-9])").match


def endpoint_of(policy: Policy, provider_name: str, caller: Caller) -> tuple[str, str | None]:
    """A provider's base URL, and our key for it."""
    provider = policy.providers.get(provider_name) or BUILT_IN[provider_name]
    base_url, api_key = provider.base_url.rstrip("/"), os.environ.get(provider.api_key_env or "", "").strip()
    upstream = "" if provider_name in policy.providers else caller.upstreams.get(provider_name, "").rstrip("/")
    if upstream not in ("", base_url):  # our key is for the public API. Anywhere else, the client brings its own
        return upstream, None
    return base_url, api_key or None


class Catalog:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._prices = Prices(policy.data_path / "prices")
        self._known: Memo[tuple[str, ...], tuple[float, Target | Refusal]] = Memo(4096)

    async def aim(self, call: ModelCall, model: str | None = None) -> Target:
        """Point the call at `model`, by default the one that it asked for."""
        request = call.request
        call.target = await self.target(model or request.model, request.wire, call.caller)
        call.home = call.home or self._policy.provider_of(request.model, request.wire.name) or ""
        return call.target

    async def target(self, model: str, wire: Wire, caller: Caller) -> Target:
        """Raises a `Refusal` if the model has no provider for this protocol, or no price."""
        if len(model) > MAX_NAME_LENGTH:
            raise Refusal(400, "invalid_request", f"`model` is over {MAX_NAME_LENGTH} characters long.")
        key = model, wire.name, *caller.upstreams.values()
        known = self._known.get(key)
        if not known or known[0] < monotonic():
            try:
                outcome: Target | Refusal = await self._resolve(model, wire, caller)
            except Refusal as refusal:
                if refusal.status >= 500:
                    raise
                outcome = refusal.with_traceback(None)  # which would keep the caller's credentials in memory
            known = self._known.put(key, (monotonic() + FRESH_FOR_S, outcome))
        if isinstance(found := known[1], Refusal):
            raise Refusal(found.status, found.code, found.message, found.headers)
        return found

    async def _resolve(self, model: str, wire: Wire, caller: Caller) -> Target:
        policy = self._policy
        listed = policy.models.get(model, UNLISTED)
        if (provider_name := policy.provider_of(model, wire.name)) is None:
            message = (
                f"No provider serves {model}. Add it under `models` in rienda.yaml. {nearest(model, policy.models)}"
            )
            raise Refusal(404, "model_not_found", message)
        provider = policy.providers.get(provider_name) or BUILT_IN[provider_name]
        if wire.name not in provider.protocols:
            message = f"{model}'s provider speaks {', '.join(provider.protocols)}, not {wire.name}."
            raise Refusal(400, "rienda_wrong_protocol", message)

        name, (base_url, api_key) = listed.name or model, endpoint_of(policy, provider_name, caller)
        if listed.price:
            price = listed.price.price()
        else:
            price = FREE if provider.self_hosted else await self._price(model, name, base_url)
        return Target(
            model,
            name,
            provider_name,
            base_url,
            api_key,
            price,
            listed.max_output_tokens or max_output(name),
            "max_completion_tokens" if _NEWER_LIMIT_FIELD(f"{base_url} {name}") else "max_tokens",
            listed.timeout_ms / 1000,
            limit_is_unproven=bool(listed.max_output_tokens),
        )

    async def _price(self, model: str, name: str, base_url: str) -> Price:
        if price := await self._prices.of(name, base_url):
            return price
        message = (
            f"Rienda knows no price for {model}, so it can't hold a budget. Set models.{model}.price in rienda.yaml, "
            "as {input: …, output: …} in dollars per million tokens, or mark its provider `self_hosted: true`."
        )
        raise Refusal(402, "rienda_unpriced_model", message, {"x-should-retry": "false"})
