"""The evaluation gate and shadow traffic."""

from rienda.core.call import Guard
from rienda.core.extras import require
from rienda.evals.trial import trial_guard
from rienda.policy import Policy
from rienda.services import Services
from rienda.store.shadow import ShadowPairs

__all__ = ["check", "guard", "trial_guard"]

PRUNE_EVERY_S = 3600


def guard(services: Services) -> Guard | None:
    policy, store = services.policy, ShadowPairs(services.database)
    # Even when shadowing has been switched off, what it kept must expire.
    services.every(PRUNE_EVERY_S, lambda: store.prune(services.now(), policy.retention_days), first_after=5)
    if not any(model.shadow for model in policy.models.values()):
        return None
    from rienda.evals.shadow import Shadowing

    check(policy)
    return Shadowing(services)


def check(policy: Policy) -> list[str]:
    shadows = {name: model.shadow for name, model in policy.models.items() if model.shadow}
    judges: dict[tuple[str, ...], str | None] = {("evals", "judge"): policy.evals.judge}
    judges |= {("models", name, "shadow", "judge"): shadow.judge for name, shadow in shadows.items()}
    for place, judge in judges.items():
        if judge and not policy.provider_of(judge):
            policy.fail(place, f"names `{judge}`, which no provider serves. Add it under `models`.")
    if any(shadow.judge for shadow in shadows.values()):
        require("evals", "deepeval")
    return [
        f"Shadow: {shadow.trial(name)}, {shadow.share * 100:g}% of calls, up to ${shadow.daily_cost:g} a day."
        for name, shadow in shadows.items()
    ]
