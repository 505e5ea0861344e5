"""The exact and semantic cache."""

from rienda.core.call import Guard
from rienda.policy import Policy
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    if not check(services.policy):
        return None
    from rienda.cache.answers import AnswerCache

    return AnswerCache(services)


def check(policy: Policy) -> list[str]:
    modes = {name: model.cache for name, model in policy.models.items() if model.cache != "off"}
    if "semantic" in modes.values():
        from rienda import embedding

        embedding.check(policy)
    return [f"Cache: {mode} for {name}." for name, mode in modes.items()]
