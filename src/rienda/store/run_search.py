"""Finds runs by their words and state. A query reads only about a page."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from sqlite3 import Connection
from typing import Literal, NamedTuple

import msgspec

from rienda.core.run import IDLE_AFTER_S, Run
from rienda.store.books import decode_run
from rienda.store.database import Database
from rienda.store.receipts import NEWEST
from rienda.store.sweep import sweep

MAX_WORDS = 12
MAX_COMPLETIONS = 32
MAX_ID_MATCHES = 500
MAX_STEPS = 2000
LAST_CHARACTER = "\U0010ffff"

State = Literal["all", "running", "stopped"]
Source = Callable[[int], int]  # the newest run that matches, at or before a position; 0 if there is none

_INFERRED_ID = re.compile(r"run_[0-9a-f]{22}").fullmatch


class Mention(NamedTuple):
    """A receipt's run, and the names by which that run can be found."""

    owner: str
    run_id: str
    period: int  # see `period_of`
    names: tuple[str | None, ...]


class Page(NamedTuple):
    runs: list[Run]
    older: int | None  # the cursor of the next page


def period_of(at: float) -> int:
    return int(at // IDLE_AFTER_S)


@lru_cache(4096)
def words_of(*names: str | None) -> tuple[str, ...]:
    text = unicodedata.normalize("NFKD", " ".join(filter(None, names)).casefold())
    unaccented = "".join([each for each in text if not unicodedata.combining(each)])
    return tuple(dict.fromkeys(word[:40] for word in re.findall(r"[^\W_]+", unaccented)))


def index_runs(connection: Connection, mentions: Iterable[Mention]) -> None:
    rows = set()
    for owner, run_id, period, names in mentions:
        if found := connection.execute("select seq from runs where id = ? and owner = ?", (run_id, owner)).fetchone():
            own = () if _INFERRED_ID(run_id) else words_of(run_id)[:MAX_WORDS]
            at = period * IDLE_AFTER_S
            rows.update([(word, found[0], at) for word in (f" {period}", *own, *words_of(owner, *names))])
    connection.executemany("insert or replace into run_words values (?, ?, ?)", sorted(rows))


class _Sources:
    """A search walks back through the runs, and each source says how far it can skip."""

    def __init__(self, connection: Connection) -> None:
        self._execute, self.steps = connection.execute, 0

    def _query(self, sql: str, *parameters: object) -> Source:
        return lambda position: self._execute(sql, (position, *parameters)).fetchone()[0] or 0

    def _listed(self, sql: str, *parameters: object) -> Source:
        found = sorted([seq for (seq,) in self._execute(sql, parameters)], reverse=True)
        return lambda position: next((seq for seq in found if seq <= position), 0)

    def _any_word(self, words: Collection[str]) -> Source:
        sql = "select max((select max(seq) from run_words where word = value and seq <= ?)) from json_each(?)"
        return self._query(sql, msgspec.json.encode(words).decode())

    def _word_start(self, start: str) -> Source:
        completions, sql = [start], "select min(word) from run_words where word > ? and word < ?"
        while len(completions) < MAX_COMPLETIONS:
            if (word := self._execute(sql, (completions[-1], start + LAST_CHARACTER)).fetchone()[0]) is None:
                break
            completions.append(word)
        return self._any_word(completions)

    def text(self, text: str) -> Source:
        sql = f"select seq from runs where id >= ? and id < ? order by id limit {MAX_ID_MATCHES}"
        by_id = self._listed(sql, text, text + LAST_CHARACTER)
        words = [self._word_start(word) for word in words_of(text)[:MAX_WORDS]]
        return _either(by_id, self.each(words)) if words else by_id

    def state(self, state: State, now: float) -> Source:
        if state == "stopped":
            return self._query("""select max(seq) from runs where seq <= ? and instr(body, '"stop":{')""")
        if state == "all":
            return self._query("select max(seq) from runs where seq <= ?")
        # A run is indexed by its first receipt, so the newest runs may be missing. A long call leaves none meanwhile.
        lately = [f" {period_of(now) - back}" for back in range(4)]
        return _either(self._any_word(lately), self._listed("select seq from runs order by seq desc limit 200"))

    def each(self, sources: Sequence[Source]) -> Source:
        def newest(position: int) -> int:
            agreed = 0
            while position and agreed != position:
                self.steps += 1
                if self.steps > MAX_STEPS:
                    raise _Tired(position)
                agreed = position
                for source in sources:
                    position = source(position)
            return position

        return newest


def _either(first: Source, second: Source) -> Source:
    return lambda position: max(first(position), second(position))


class _Tired(Exception):
    """Words that are common but never meet could make a search visit every run."""


class RunSearch:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, text: str, state: State, now: float, limit: int, cursor: int = NEWEST) -> Page:
        """Newest first. Each word must begin a word of the run's name, key, department, user, models or tools."""

        def work(connection: Connection) -> Page:
            sources, runs, position = _Sources(connection), list[Run](), cursor
            newest = sources.each([sources.state(state, now), *([sources.text(text)] if text else [])])
            try:
                while position := newest(position):
                    run = decode_run(
                        connection.execute("select body from runs where seq = ?", (position,)).fetchone()[0]
                    )
                    if state in ("all", run.status(now)):
                        if len(runs) == limit:
                            return Page(runs, position)
                        runs.append(run)
                    position -= 1
            except _Tired as tired:
                return Page(runs, tired.args[0])
            return Page(runs, None)

        return await self._database.query(work)

    async def prune(self, before: float) -> None:
        await sweep(self._database, "run_words", "word, seq", "at < ?", before)
