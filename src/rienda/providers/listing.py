"""Asks the provider which models it has, when the policy lists none."""

import os

import aiohttp

from rienda.core.call import Caller
from rienda.core.errors import ProviderError
from rienda.policy import Policy
from rienda.policy.models import BUILT_IN
from rienda.providers.proxy import proxy_for

_PASSED = ("authorization", "x-api-key", "api-key", "anthropic-version")


async def provider_models(policy: Policy, caller: Caller, anthropic: bool) -> list[str]:
    if (name := policy.provider_of("", "messages" if anthropic else "chat")) is None:
        return []
    provider = policy.providers.get(name) or BUILT_IN[name]
    upstream = None if name in policy.providers else caller.upstreams.get(name)
    headers = {header: caller.headers[header] for header in _PASSED if header in caller.headers}
    if not upstream and (key := os.environ.get(provider.api_key_env or "")):
        headers = (
            {"x-api-key": key, "anthropic-version": "2023-06-01"} if anthropic else {"authorization": f"Bearer {key}"}
        )
    url = f"{(upstream or provider.base_url).rstrip('/')}/models"
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30), proxy=proxy_for(url)) as session,
            session.get(
                url, headers=headers, params={"limit": 1000} if anthropic else None, allow_redirects=False
            ) as response,
        ):
            if response.status >= 400:
                raise ProviderError(
                    response.status,
                    "provider_status",
                    f"Provider {name} answered {response.status}.",
                    body=await response.read(),
                )
            return [str(model["id"]) for model in (await response.json())["data"]]
    except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError) as error:
        raise ProviderError(
            502, "provider_unreachable", f"Can't list the models of provider {name}: {error!r}"
        ) from None
