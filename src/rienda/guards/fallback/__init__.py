"""Keeps answering when a model doesn't."""

from rienda.alerts import Alerts
from rienda.core.call import Guard
from rienda.guards.fallback.tiers import Tiers
from rienda.policy import Policy
from rienda.services import Services


def guard(services: Services) -> Guard:
    """Always on, since an outage opens a ticket even where there is nothing to fall back on."""
    rules = None
    if services.policy.outage.rules:
        from rienda.guards.fallback.rules import Rules

        rules = Rules(services.policy)
        services.closing.callback(rules.close)
    return Tiers(services, rules, services.shared(Alerts))


def check(policy: Policy) -> list[str]:
    """Runs each rule's query too, which a start doesn't: a database that is down mustn't keep the gateway down."""
    policy.alerts.url()
    if not policy.outage.rules:
        return []
    from contextlib import closing

    from rienda.guards.fallback.rules import Rules

    with closing(Rules(policy)) as rules:
        return [warning for rule in rules.rules if (warning := rule.try_query())]
