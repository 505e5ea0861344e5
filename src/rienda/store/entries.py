"""What one step of the ledger changes, as rows, and how those reach the tables."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from rienda.core.money import Nano

ReceiptRow = tuple[float, str, str, str]  # at, run, owner, body

INSERT_RECEIPT = "insert into receipts values (null, ?, ?, ?, ?)"
_SAVE_RUN = """
    insert into runs values (null, ?1, ?2, ?3, ?4) on conflict (id, owner) do update set parent = ?3, body = ?4
"""

pack = msgspec.msgpack.Encoder().encode


class Hold(Struct, array_like=True, gc=False):
    process: str
    amount: Nano
    pending: bytes  # what is booked if the process dies
    sealed: bytes | None  # the record of its side effect


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    """The accounts are as they stand after the step."""

    runs: Sequence[tuple[str, str, str, str]] = ()  # id, owner, parent, body
    day: tuple[str, int, Nano, Nano] | None = None  # owner, number, spent, held
    attempt: str = ""  # its receipt's id. It begins, if there is a `hold`, and else it ends
    effect: str = ""  # which the attempt takes, or lets go of
    hold: Hold | None = None
    receipts: Sequence[ReceiptRow] = ()
    checkpoint: tuple[float, Sequence[int], bytes] | None = None  # at, anchors, body


unpack = msgspec.msgpack.Decoder(Entry).decode


def write_out(connection: Connection, entries: Iterable[Entry]) -> None:
    """Each account is written once, and an attempt that both begins and ends here never becomes a hold."""
    runs, days, receipts, checkpoints = {}, {}, list[ReceiptRow](), []
    holds: dict[str, Hold] = {}
    effects: dict[str, Hold] = {}  # an effect outlasts an attempt that fails, until the call's end is written
    ended, freed = [], []
    for entry in entries:
        for run in entry.runs:
            runs[run[:2]] = run
        if entry.day:
            days[entry.day[:2]] = entry.day
        if entry.hold:
            holds[entry.attempt] = entry.hold
            if entry.effect:
                effects[entry.effect] = entry.hold
        else:
            if entry.attempt and not holds.pop(entry.attempt, None):
                ended.append((entry.attempt,))
            if entry.effect and not effects.pop(entry.effect, None):
                freed.append((entry.effect,))
        if entry.checkpoint:
            checkpoints.append(entry.checkpoint)
        receipts += entry.receipts

    held = [(attempt, hold.process, hold.amount, hold.pending) for attempt, hold in holds.items()]
    taken = [(effect, hold.process, hold.sealed) for effect, hold in effects.items()]
    for sql, rows in (
        (_SAVE_RUN, runs.values()),
        ("insert or replace into days values (?, ?, ?, ?)", days.values()),
        ("delete from holds where id = ?", ended),
        ("delete from effects where effect = ?", freed),
        ("insert into holds values (?, ?, ?, ?)", held),
        ("insert or replace into effects values (?, ?, ?)", taken),
        (INSERT_RECEIPT, receipts),
    ):
        if rows:
            connection.executemany(sql, rows)
    for at, anchors, body in checkpoints:
        seq = connection.execute("insert into checkpoints values (null, ?, ?, ?)", (at, pack(anchors), body)).lastrowid
        for anchor in anchors:
            connection.execute("insert or ignore into anchors values (?, ?)", (anchor, seq))
