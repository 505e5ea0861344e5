"""Which models there are: those of the policy, or else the provider's."""

from typing import Any

import aiohttp

from rienda.core.call import Caller
from rienda.core.errors import ProviderError, Refusal
from rienda.policy import Policy
from rienda.providers.catalog import endpoint_of
from rienda.providers.proxy import proxy_for

_PASSED = ("authorization", "x-api-key", "api-key", "anthropic-version")


async def models_at(route: str, policy: Policy, caller: Caller, anthropic: bool) -> dict[str, Any]:
    """The answer to /models or /models/NAME. Each entry has the fields of both OpenAI's and Anthropic's."""
    names = list(policy.models) or await _provider_models(policy, caller, anthropic)
    if wanted := route.removeprefix("/models").strip("/"):
        if wanted not in names:
            raise Refusal(404, "model_not_found", f"There is no model named {wanted}.")
        return _entry(wanted)
    ends = {"first_id": names[0], "last_id": names[-1]} if names else {}
    return {"object": "list", "data": [_entry(name) for name in names], "has_more": False, **ends}


def _entry(name: str) -> dict[str, Any]:
    openai = {"id": name, "object": "model", "owned_by": "rienda", "created": 0}
    return openai | {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


async def _provider_models(policy: Policy, caller: Caller, anthropic: bool) -> list[str]:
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
