"""Which model each routed run is on."""

from rienda.store.database import Database
from rienda.store.sweep import sweep

REFRESH_S = 3600


class RoutedRuns:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def is_strong(self, run: str, route: str, now: float) -> bool | None:
        """None if the run hasn't been routed."""
        rows = self._database.read("select strong, at from routed_runs where run = ? and route = ?", (run, route))
        if not rows:
            return None
        strong, at = rows[0]
        return await self.place(run, route, strong, now) if now - at > REFRESH_S else bool(strong)

    async def place(self, run: str, route: str, strong: bool, now: float, escalate: bool = False) -> bool:
        """Returns where the run is: another call may have placed it first."""
        sql = (
            "insert into routed_runs values (?, ?, ?, ?) "
            "on conflict do update set at = excluded.at, strong = strong or ? returning strong"
        )
        values = run, route, strong, now, escalate
        return bool((await self._database.write(lambda connection: connection.execute(sql, values).fetchall()))[0][0])

    async def prune(self, before: float) -> None:
        await sweep(self._database, "routed_runs", "run, route", "at < ?", before)
