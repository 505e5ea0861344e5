"""The history of each evaluation case, from which reports tell the stale ones and those that never fail."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from rienda.store.database import Database

FORGOTTEN_AFTER_S = 400 * 86_400


class CaseHistory(msgspec.Struct):
    suite: str  # its file, relative to rienda.yaml
    id: str
    line: int
    prompt: str  # the name of the prompt that it last ran against; "" for a callable or a bare model
    digest: str  # of its input and checks
    changed: float  # when it first ran as it now is, in Unix seconds
    last_run: float
    runs: int = 0
    failures: int = 0  # an error is no failure: it says nothing about the case


class CaseRun(NamedTuple):
    id: str
    line: int
    digest: str
    failed: bool


_decode = msgspec.json.Decoder(CaseHistory).decode


class EvalCases:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def record(self, suite: str, prompt: str, cases: Sequence[CaseRun], now: float) -> None:
        """`cases` are all of the suite's: any other that it once had is forgotten."""

        def work(connection: Connection) -> None:
            rows = connection.execute("select id, body from eval_cases where suite = ?", (suite,))
            known = {case_id: _decode(body) for case_id, body in rows}
            connection.execute(
                "delete from eval_cases where suite = ? or last_run < ?", (suite, now - FORGOTTEN_AFTER_S)
            )
            for case in cases:
                past = known.get(case.id) or CaseHistory(suite, case.id, case.line, prompt, case.digest, now, now)
                if past.digest != case.digest:
                    past.digest, past.changed = case.digest, now
                past.line, past.prompt, past.last_run, past.runs = case.line, prompt, now, past.runs + 1
                past.failures += case.failed
                body = msgspec.json.encode(past).decode()
                connection.execute("insert into eval_cases values (?, ?, ?, ?)", (suite, case.id, now, body))

        await self._database.write(work)

    async def all(self) -> list[CaseHistory]:
        rows = await self._database.query(
            lambda connection: connection.execute("select body from eval_cases").fetchall()
        )
        return sorted([_decode(body) for (body,) in rows], key=lambda case: (case.suite, case.line))
