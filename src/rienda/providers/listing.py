"""Asks the provider which models it has, when the policy lists none."""

import aiohttp

from rienda.core.call import Caller
from rienda.core.errors import ProviderError
from rienda.policy import Policy
from rienda.providers.catalog import endpoint_of
from rienda.providers.proxy import proxy_for

_PASSED = ("authorization", "x-api-key", "api-key", "anthropic-version")


async def provider_models(policy: Policy, caller: Caller, anthropic: bool) -> list[str]:
    if (name := policy.provider_of("", "messages" if anthropic else "chat")) is None:
        return []
    base_url, key = endpoint_of(policy, name, caller)
    if not key:
        headers = {header: caller.headers[header] for header in _PASSED if header in caller.headers}
    elif anthropic:
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    else:
        headers = {"authorization": f"Bearer {key}"}
    url = f"{base_url}/models"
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
