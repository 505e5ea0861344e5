"""Sends each request to a strong or a weak model."""

from rienda.core.call import Guard
from rienda.policy import Policy
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    if not check(services.policy):
        return None
    from rienda.routing.chooser import Chooser

    return Chooser(services)


def check(policy: Policy) -> list[str]:
    routes = {name: model.route for name, model in policy.models.items() if model.route}
    if routes:
        from rienda import embedding

        embedding.check(policy)
        from rienda.routing.router import router_for

        for name, route in routes.items():
            router_for(policy, name, route)
    return [
        f"Route {name}: {route.strong_share:.0%} of runs to {route.strong}, the rest to {route.weak}."
        for name, route in routes.items()
    ]
