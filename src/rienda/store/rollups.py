"""Sums of receipts by minute, hour and day, and the counters of /metrics. Reading them costs the same at any volume."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from operator import add
from sqlite3 import Connection
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import astuple

from rienda.core.money import Nano
from rienda.store.database import Database
from rienda.store.run_search import Mentions, index_runs
from rienda.store.sweep import sweep

MINUTE, HOUR, DAY = 60, 3600, 86_400
KEPT_FOR = {MINUTE: 3 * DAY, HOUR: 32 * DAY, DAY: 400 * DAY}
NAMES_A_DAY = 200  # callers choose some of these names, so there must be an end to them
LABEL_VALUES = 100
OTHER = "(other)"
SHARED = "shared "  # marks the stops that were counted among every replica's receipts

Dimension = Literal["total", "department", "model", "key", "prompt", "stop", "failure"]
Labels = tuple[tuple[str, str], ...]


class Figures(msgspec.Struct, gc=False):
    calls: int = 0  # to models
    attempts: int = 0
    errors: int = 0
    server_errors: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: Nano = 0
    estimated_cost: Nano = 0  # the part of the cost that no provider confirmed
    cache_hits: int = 0
    count: int = 0  # of stops or failures
    saved_by_cache: Nano = 0
    saved_by_router: Nano = 0
    saved_by_stops: Nano = 0

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(*map(add, astuple(self), astuple(other)))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def error_rate(self) -> float:
        return self.errors / (self.attempts or 1)

    @property
    def server_error_rate(self) -> float:
        return self.server_errors / (self.attempts or 1)


class Cell(NamedTuple):
    dimension: Dimension
    minute: int
    name: str


class Sums(msgspec.Struct):
    cells: defaultdict[Cell, Figures] = msgspec.field(default_factory=lambda: defaultdict(Figures))
    counters: Counter[tuple[str, Labels]] = msgspec.field(default_factory=Counter)


class Batch(msgspec.Struct):
    """What some receipts add up to."""

    sums: Sums = msgspec.field(default_factory=Sums)
    stops: dict[tuple[int, str, str], Sums] = {}  # added only if this (day, run, reason) is new
    mentions: Mentions = msgspec.field(default_factory=lambda: defaultdict(list))


_COLUMNS = Figures.__struct_fields__
_SUMS = ", ".join(f"sum({column})" for column in _COLUMNS)
_ADD = (
    f"insert into rollups values (?, ?, ?, ?{', ?' * len(_COLUMNS)}) on conflict do update set "
    f"{', '.join(f'{column} = {column} + excluded.{column}' for column in _COLUMNS)}"
)
_WITHIN = "from rollups where dimension = ? and span = ? and bucket >= ? and bucket < ?"
_MOVE_SHARED = "update shared_cursor set body = ? where body = ?"
_decode_labels = msgspec.json.Decoder(Labels).decode


def floor_to(at: float, span: int) -> int:
    return int(at // span * span)


def _cover(start: int, end: int, spans: tuple[int, ...] = (DAY, HOUR, MINUTE)) -> Iterator[tuple[int, int, int]]:
    """(span, from, to) of the fewest buckets that make up a period."""
    if start < end and spans:
        first, last = -floor_to(-start, spans[0]), floor_to(end, spans[0])
        if first < last:
            yield spans[0], first, last
        else:
            first = last = end
        yield from _cover(start, first, spans[1:])
        yield from _cover(last, end, spans[1:])


class Rollups:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def cursor(self) -> int:
        return int(self._database.read("select seq from rollup_cursor")[0][0])

    async def add(self, batch: Batch, after: int, until: int, counters_only: bool = False) -> None:
        """Adds the receipts between two cursors, unless another process was first."""

        def work(connection: Connection) -> None:
            if connection.execute("update rollup_cursor set seq = ? where seq = ?", (until, after)).rowcount:
                parts = _uncounted(connection, batch)
                if counters_only:
                    parts = [Sums(counters=sums.counters) for sums in parts]
                else:  # if ClickHouse is followed again, what is counted here must not be counted twice
                    connection.execute("update shared_cursor set body = '' where body != ''")
                _add(connection, parts)
                index_runs(connection, batch.mentions)

        await self._database.write(work)

    async def shared_cursor(self) -> str:
        return str(self._database.read("select body from shared_cursor")[0][0])

    async def add_shared(self, batch: Batch, after: str, until: str) -> None:
        """The same for every replica's receipts. They add to no counter, since Prometheus sums the replicas itself."""

        def work(connection: Connection) -> None:
            if connection.execute(_MOVE_SHARED, (until, after)).rowcount:
                _add(connection, [Sums(sums.cells) for sums in _uncounted(connection, batch, SHARED)])

        await self._database.write(work)

    async def start_over(self, since: int, after: str, until: str) -> None:
        """Forgets the sums from this day on, in the step that moves the shared cursor."""

        def work(connection: Connection) -> None:
            if connection.execute(_MOVE_SHARED, (until, after)).rowcount:
                connection.execute("delete from rollups where bucket >= ?", (since,))
                connection.execute("delete from counted_stops where reason like ?", (f"{SHARED}%",))

        await self._database.write(work)

    async def count(self, metric: str, amount: int, **labels: str) -> None:
        """For what leaves no receipt."""
        sums = Sums(counters=Counter({(metric, tuple(labels.items())): amount}))
        await self._database.write(lambda connection: _add(connection, [sums]))

    async def counters(self) -> list[tuple[str, Labels, int]]:
        rows = await self._database.query(lambda connection: connection.execute("select * from counters").fetchall())
        return [(metric, _decode_labels(labels), value) for metric, labels, value in rows]

    async def by_name(self, dimension: Dimension, start: float, end: float | None = None) -> dict[str, Figures]:
        """Costliest first. The period is in whole minutes; as far back as only hours or days are kept, in those."""
        pieces = list(_cover(floor_to(start, MINUTE), floor_to(2**40, DAY) if end is None else floor_to(end, MINUTE)))
        rows = " union all ".join([f"select * {_WITHIN}"] * len(pieces)) or "select * from rollups where 0"
        sql = f"select name, {_SUMS} from ({rows}) group by name order by sum(cost) desc, sum(count) desc, name"
        parameters = [value for piece in pieces for value in (dimension, *piece)]
        found = await self._database.query(lambda connection: connection.execute(sql, parameters).fetchall())
        return {name: Figures(*figures) for name, *figures in found}

    async def total(self, start: float, end: float | None = None) -> Figures:
        return (await self.by_name("total", start, end)).get("", Figures())

    async def over_time(self, span: int, start: int, end: int = 2**40) -> dict[int, Figures]:
        """The totals of each bucket from `start` on that has any."""
        sql = f"select bucket, {', '.join(_COLUMNS)} {_WITHIN} order by bucket"
        rows = self._database.read(sql, ("total", span, start, end))
        return {bucket: Figures(*figures) for bucket, *figures in rows}

    async def cost_over_time(
        self, dimension: Dimension, names: Iterable[str], span: int, buckets: range
    ) -> dict[tuple[int, str], Nano]:
        sql = """select bucket, name, cost from rollups where dimension = ? and span = ?
            and bucket in (select value from json_each(?)) and name in (select value from json_each(?))"""
        lists = [msgspec.json.encode(list(each)).decode() for each in (buckets, names)]
        return {(bucket, name): cost for bucket, name, cost in self._database.read(sql, (dimension, span, *lists))}

    async def prune(self, now: float) -> None:
        for span, seconds in KEPT_FOR.items():
            key = "dimension, span, bucket, name"
            await sweep(self._database, "rollups", key, "span = ? and bucket < ?", span, now - seconds)
        await sweep(self._database, "rollup_names", "day, dimension, name", "day between 1 and ?", now - 3 * DAY)
        await sweep(self._database, "counted_stops", "day, run, reason", "day < ?", now - 3 * DAY)


def _uncounted(connection: Connection, batch: Batch, mark: str = "") -> list[Sums]:
    """A batch's sums, with those of its stops that are new."""
    note = "insert or ignore into counted_stops values (?, ?, ?)"
    parts = [batch.sums]
    for (day, run, reason), sums in batch.stops.items():
        if connection.execute(note, (day, run, mark + reason)).rowcount:
            parts.append(sums)
    return parts


def _admit(connection: Connection, day: int, dimension: str, name: str) -> str:
    """The name itself while there is room for it."""
    among = "from rollup_names where day = ? and dimension = ?"
    if connection.execute(f"select 1 {among} and name = ?", (day, dimension, name)).fetchone():
        return name
    (taken,) = connection.execute(f"select count(*) {among}", (day, dimension)).fetchone()
    if taken >= (NAMES_A_DAY if day else LABEL_VALUES):
        return OTHER
    connection.execute("insert into rollup_names values (?, ?, ?)", (day, dimension, name))
    return name


def _add(connection: Connection, parts: list[Sums]) -> None:
    admit: Callable[[int, str, str], str] = cache(partial(_admit, connection))
    rows: defaultdict[tuple[str, int, int, str], list[tuple[int, ...]]] = defaultdict(list)
    counters: Counter[tuple[str, str]] = Counter()
    for sums in parts:
        for (dimension, minute, name), figures in sums.cells.items():
            name, values = admit(floor_to(minute, DAY), dimension, name), astuple(figures)
            for span in KEPT_FOR:
                rows[dimension, span, minute - minute % span, name].append(values)
        for (metric, labels), amount in sums.counters.items():
            bounded = [(label, admit(0, label, value)) for label, value in labels]
            counters[metric, msgspec.json.encode(bounded).decode()] += amount
    connection.executemany(_ADD, [(*key, *map(sum, zip(*values, strict=True))) for key, values in rows.items()])
    connection.executemany(
        "insert into counters values (?, ?, ?) on conflict do update set value = value + excluded.value",
        [(*key, amount) for key, amount in counters.items()],
    )
