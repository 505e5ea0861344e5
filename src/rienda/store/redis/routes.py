"""Which model each routed run is on, so that it stays there whichever replica it calls."""

from typing import TYPE_CHECKING

from rienda.store.redis.link import Script
from rienda.store.redis.state import state_of

if TYPE_CHECKING:
    from rienda.services import Services

_PLACE = Script("""
local strong = ARGV[2] == '1' and '1' or redis.call('GET', KEYS[1]) or ARGV[1]
redis.call('SET', KEYS[1], strong, 'EX', ARGV[3])
return strong
""")


def _key(run: str, route: str) -> str:
    return f"rienda:route:{run}/{route}"


class RedisRoutedRuns:
    def __init__(self, services: "Services") -> None:
        self._link, self._kept_s = state_of(services).link, services.policy.stores.state_seconds

    async def is_strong(self, run: str, route: str, now: float) -> bool | None:
        strong = await self._link.ask("GETEX", _key(run, route), "EX", self._kept_s)
        return None if strong is None else bool(strong == b"1")

    async def place(self, run: str, route: str, strong: bool, now: float, escalate: bool = False) -> bool:
        terms = int(strong), int(escalate), self._kept_s
        return bool(await self._link.ask(*_PLACE([_key(run, route)], terms)) == b"1")

    async def prune(self, before: float) -> None:
        """They expire by themselves."""
