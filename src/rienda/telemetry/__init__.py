"""Traces, recorded content, metrics, reports and alerts. All of it works from receipts, off the request's path."""

from rienda.policy import Policy
from rienda.services import Services
from rienda.store.contents import Contents
from rienda.store.rollups import DAY, Rollups
from rienda.store.run_search import RunSearch
from rienda.store.samples import Samples
from rienda.store.traces import Traces
from rienda.telemetry.destinations import destinations
from rienda.telemetry.follower import Follower

JUMPS_EVERY_S = 10
PRUNE_CONTENT_EVERY_S = 60
PRUNE_EVERY_S = 3600


def check(policy: Policy) -> list[str]:
    return [f"Traces go to {each.shown}." for each in destinations(policy)]


def start(services: Services) -> None:
    """Telemetry only listens, so it has no guard."""
    policy, listeners = services.policy, services.cashier.listeners
    retention_s = policy.retention_days * DAY
    services.shared(Follower).start()
    services.every(PRUNE_EVERY_S, lambda: _prune(services, services.now(), retention_s), first_after=30)
    contents = Contents(services.database)
    services.every(PRUNE_CONTENT_EVERY_S, lambda: contents.prune(services.now(), retention_s), first_after=1)
    if (collectors := destinations(policy)) or policy.record == "content":
        from rienda.telemetry.recorder import Recorder

        listeners.append(Recorder(services, collectors))
    if policy.telemetry.review_sample:
        from rienda.telemetry.sampler import Sampler

        listeners.append(Sampler(services))
    if policy.alerts.url():
        from rienda.telemetry.alarms import Alarms

        listeners.append(alarms := Alarms(services))
        services.every(JUMPS_EVERY_S, alarms.watch_for_jumps)


async def _prune(services: Services, now: float, retention_s: float) -> None:
    await Rollups(services.database).prune(now)
    await Samples(services.database, services.secret).prune(now)
    await RunSearch(services.database).prune(now - retention_s)
    await Traces(services.database).prune(now - retention_s)
