"""Finds runs by their words and state. A query reads only about a page.

The index has a row for a word and a block of consecutive runs, with a bit for each run. So a burst of calls writes few.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from sqlite3 import Connection
from typing import Literal, NamedTuple

import msgspec

from rienda.core.run import IDLE_AFTER_S, Run
from rienda.store.books import decode_run
from rienda.store.database import Database
from rienda.store.receipts import NEWEST
from rienda.store.sweep import sweep

BLOCK = 63  # the bits of a positive SQLite integer
MAX_WORDS = 12
MAX_COMPLETIONS = 32
MAX_ID_MATCHES = 500
MAX_STEPS = 2000
LAST_CHARACTER = "\U0010ffff"

State = Literal["all", "running", "stopped"]
Source = Callable[[int], int]  # the newest run that matches, at or before a position; 0 if there is none
# The ids of the runs that left receipts, by (owner, period, department, user, model or tool).
Mentions = defaultdict[tuple[str, int, str, str, str], list[str]]

_INFERRED_ID = re.compile(r"run_[0-9a-f]{22}").fullmatch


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


def index_runs(connection: Connection, mentions: Mentions) -> None:
    find = "select seq, id from runs where id in (select value from json_each(?)) and owner = ?"
    rows = []
    for (owner, period, *names), run_ids in mentions.items():
        blocks, at = defaultdict[int, int](int), period * IDLE_AFTER_S
        for seq, run_id in connection.execute(find, (msgspec.json.encode(run_ids).decode(), owner)):
            block, bit = seq // BLOCK, 1 << seq % BLOCK
            blocks[block] |= bit
            if not _INFERRED_ID(run_id):
                rows += [(word, block, bit, at) for word in words_of(run_id)[:MAX_WORDS]]
        words = f" {period}", *words_of(owner, *names)
        rows += [(word, block, bits, at) for word in words for block, bits in blocks.items()]
    merge = "on conflict do update set runs = runs | excluded.runs, at = max(at, excluded.at)"
    connection.executemany(f"insert into run_words values (?, ?, ?, ?) {merge}", rows)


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
        sql = """select block, runs from json_each(?) cross join run_words
            where word = value and block = (select max(block) from run_words where word = value and block <= ?)"""
        listed = msgspec.json.encode(words).decode()

        def newest(position: int) -> int:
            while rows := self._execute(sql, (listed, position // BLOCK)).fetchall():
                last, _ = max(rows)
                if found := max([_newest_in(block, runs, position) for block, runs in rows if block == last]):
                    return found
                position = last * BLOCK - 1
            return 0

        return newest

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


def _newest_in(block: int, runs: int, position: int) -> int:
    first = block * BLOCK
    runs &= (2 << min(position - first, BLOCK)) - 1
    return first + runs.bit_length() - 1 if runs else 0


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
        await sweep(self._database, "run_words", "word, block", "at < ?", before)
