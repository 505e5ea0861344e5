"""The one place that picks the back end of the state that processes share: the data folder, or Redis."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rienda.core import extras
from rienda.core.ledger import Ledger
from rienda.policy import Policy
from rienda.store import folder
from rienda.store.keys import Keys, SqliteKeys
from rienda.store.ledger import SqliteLedger
from rienda.store.runs import Runs, SqliteRuns

if TYPE_CHECKING:
    from rienda.services import Services
    from rienda.store.redis.state import RedisState

PRUNE_EVERY_S = 3600

# What `services.shared` and `services.store` make in place of each of these stores, when the state is on Redis.
REDIS_TWINS = {
    "rienda.store.approvals:Approvals": "rienda.store.redis.approvals:RedisApprovals",
    "rienda.store.cache:CacheStore": "rienda.store.redis.cache:RedisCacheStore",
    "rienda.store.passes:Passes": "rienda.store.redis.passes:RedisPasses",
    "rienda.store.rates:Rates": "rienda.store.redis.rates:RedisRates",
    "rienda.store.routes:RoutedRuns": "rienda.store.redis.routes:RedisRoutedRuns",
    "rienda.store.unknowns:Unknowns": "rienda.store.redis.unknowns:RedisUnknowns",
}


def redis_twin(store: Any) -> Any:
    name = REDIS_TWINS.get(f"{store.__module__}:{getattr(store, '__name__', '')}")
    return resolve_name(name) if name else store


def make(services: "Services") -> tuple["RedisState | None", Ledger, Runs, Keys]:
    policy, database, now, process = services.policy, services.database, services.now, services.process
    if not policy.stores.state:
        services.closing.callback((ledger := SqliteLedger(database, process, now)).tab.close)
        return None, ledger, SqliteRuns(database, now), SqliteKeys(database)
    extras.require("redis", "hiredis")
    from rienda.store.redis.keys import RedisKeys
    from rienda.store.redis.ledger import RedisLedger
    from rienda.store.redis.runs import RedisRuns
    from rienda.store.redis.state import RedisState, link_for

    state, kept_s = RedisState(link_for(policy), database, process), policy.stores.state_seconds
    services.closing.push_async_callback(state.close)
    return state, RedisLedger(state, now, kept_s), RedisRuns(state, now, kept_s), RedisKeys(state)


async def start(services: "Services") -> None:
    if state := services.state:
        from rienda.store.redis import admission
        from rienda.store.redis.runs import RedisRuns

        assert isinstance(services.runs, RedisRuns)
        await admission.inspect(services.policy, state.link)
        own = folder.load_secret(services.folder)
        services.secret = await admission.agree_on_secret(services.policy, state.link, own)
        services.spawn(state.switches.follow())
        services.every(PRUNE_EVERY_S, services.runs.prune, first_after=60)
    await services.ledger.recover()


def check(policy: Policy) -> list[str]:
    if not policy.stores.state:
        return []
    extras.require("redis", "hiredis")
    from rienda.store.redis import admission

    return admission.check(policy)
