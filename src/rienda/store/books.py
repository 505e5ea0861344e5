"""The accounts, as one SQLite transaction sees them."""

from sqlite3 import Connection

import msgspec

from rienda.core.run import Day, Run

decode_run = msgspec.json.Decoder(Run).decode
_encode = msgspec.json.Encoder().encode

FIND_RUN = "select seq, body from runs where id = ? and owner = ?"


def id_and_owner(key: str) -> tuple[str, str]:
    owner, _, run_id = key.partition("/")
    return run_id, owner


class SqliteBooks:
    __slots__ = ("_connection", "_days", "_runs", "all_stopped_at", "signal")

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._runs: dict[str, tuple[Run, int | None, str]] = {}
        self._days: list[Day] = []
        self.signal: int = 0
        self.all_stopped_at: float | None = None

    def with_switches(self) -> "SqliteBooks":
        self.signal, self.all_stopped_at = self._connection.execute("select * from switches").fetchone()
        return self

    def run(self, key: str) -> Run | None:
        if known := self._runs.get(key):
            return known[0]
        if (row := self._connection.execute(FIND_RUN, id_and_owner(key)).fetchone()) is None:
            return None
        run = decode_run(row[1])
        self._runs[key] = run, row[0], run.parent
        return run

    def add(self, run: Run) -> Run:
        self._runs[run.key] = run, None, ""
        return run

    def day(self, owner: str, number: int) -> Day:
        sql = "select spent, held from days where owner = ? and number = ?"
        self._days.append(day := Day(owner, number, *self._connection.execute(sql, (owner, number)).fetchone() or ()))
        return day

    def save(self) -> None:
        execute = self._connection.execute
        for run, seq, stored_parent in self._runs.values():
            body = _encode(run).decode()
            if seq is None:
                execute("insert into runs values (null, ?, ?, ?, ?)", (run.id, run.owner, run.parent, body))
            elif run.parent == stored_parent:  # leaves the index alone
                execute("update runs set body = ? where seq = ?", (body, seq))
            else:
                execute("update runs set body = ?, parent = ? where seq = ?", (body, run.parent, seq))
        for day in self._days:
            execute("insert or replace into days values (?, ?, ?, ?)", (day.owner, day.number, day.spent, day.held))
