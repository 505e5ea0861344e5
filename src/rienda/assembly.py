"""Assembles the engine from a policy. This is the one place that knows every capability, and their order."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from rienda import cache, evals, knowledge, privacy, prompts, routing, telemetry, tools
from rienda.core.call import Guard
from rienda.core.engine import Engine
from rienda.guards import context, fallback, loops
from rienda.guards.budget import Budget
from rienda.guards.closing import Closing, ask_for_account
from rienda.guards.identify import Identify
from rienda.guards.rates import RateLimit
from rienda.policy import Policy
from rienda.providers.transport import Transport
from rienda.services import Services
from rienda.store import receipts, state
from rienda.store.retention import prune

# Each may define `check(policy)`, for `rienda check`.
CAPABILITIES = (
    state,
    receipts,
    prompts,
    tools,
    privacy,
    loops,
    context,
    cache,
    evals,
    routing,
    fallback,
    knowledge,
    telemetry,
)

RECOVER_EVERY_S = 2
PRUNE_EVERY_S = 3600


@asynccontextmanager
async def open_engine(
    policy: Policy, now: Callable[[], float] = time.time, warm_up: bool = True
) -> AsyncIterator[Services]:
    """Services with their `engine`, for as long as the block lasts."""
    async with Services(policy, now) as services:
        services.warm_up = warm_up
        transport = Transport(now)
        services.closing.callback(transport.close)

        def engine(*guards: Guard | None) -> Engine:
            return Engine([guard for guard in guards if guard], transport.send, services.run_ref, services.secret)

        # Outermost first. A capability that is switched off gives no guard, and imports nothing.
        services.engine = engine(
            RateLimit(services),
            render := prompts.guard(services),
            identify := Identify(services),
            Closing(services),
            tools.guard(services),  # approvals: outside masking, so that the approver sees the real arguments
            mask := privacy.guard(services),  # every guard below sees masked text only
            loops.guard(services),
            fit := context.guard(services),
            cache.guard(services),
            evals.guard(services),  # shadow traffic
            route := routing.guard(services),
            ask_for_account,
            fallback.guard(services),
            budget := Budget(services),
        )
        # A trial measures one model: nothing answers in its place, and it opens no approval, ticket or breaker.
        services.trials = engine(render, identify, mask, fit, evals.trial_guard, route, budget)
        telemetry.start(services)
        knowledge.start(services)
        services.every(RECOVER_EVERY_S, services.ledger.recover)
        services.every(PRUNE_EVERY_S, lambda: prune(services.database, now(), policy.retention_days), first_after=1)
        yield services
