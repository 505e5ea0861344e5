"""What each key has used of its limits a minute, shared by every process."""

from sqlite3 import Connection
from typing import TYPE_CHECKING

from rienda.core.rates import NO_WAIT, PerMinute, Waits, drained, wait

if TYPE_CHECKING:
    from rienda.services import Services


class Rates:
    def __init__(self, services: "Services") -> None:
        self._database, self._now = services.database, services.now

    async def add(self, owner: str, limits: PerMinute, requests: int, tokens: int) -> Waits:
        """A request that has to wait adds nothing. With no request, `tokens` corrects an estimate, up or down."""

        def work(connection: Connection) -> Waits:
            now = self._now()
            row = connection.execute("select at, requests, tokens from rates where owner = ?", (owner,)).fetchone()
            at, asked, used = row or (now, 0, 0)
            asked, used = drained(asked, limits.requests, now - at), drained(used, limits.tokens, now - at)
            waits = Waits(wait(asked, 1, limits.requests), wait(used, tokens, limits.tokens)) if requests else NO_WAIT
            if waits == NO_WAIT:
                asked, used = asked + requests, used + tokens
            connection.execute("insert or replace into rates values (?, ?, ?, ?)", (owner, now, asked, used))
            return waits

        return await self._database.write(work)
