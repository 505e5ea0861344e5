"""The ledger on SQLite. The rules are in `core.accounting`; this runs each inside a transaction."""

import asyncio
from collections.abc import Callable, Sequence
from sqlite3 import Connection

import msgspec

from rienda.core import accounting
from rienda.core.errors import Refusal, Stop
from rienda.core.ledger import Busy, Claim, Grant, Settled, Settlement
from rienda.core.receipt import Receipt
from rienda.core.run import Checkpoint, Run, RunRef
from rienda.store.books import FIND_RUN, SqliteBooks, decode_run, id_and_owner
from rienda.store.database import Database
from rienda.store.process import Process
from rienda.store.receipts import insert_receipt

_pack = msgspec.msgpack.Encoder().encode
_unpack_pending = msgspec.msgpack.Decoder(tuple[RunRef, Receipt]).decode
_unpack_checkpoint = msgspec.msgpack.Decoder(Checkpoint).decode

_FIND_CHECKPOINT = """
    select seq, body from anchors join checkpoints on seq = checkpoint where anchor = ? order by checkpoint desc limit 2
"""


class SqliteLedger:
    def __init__(self, database: Database, process: Process, now: Callable[[], float]) -> None:
        self._database, self._process, self._now = database, process, now
        self._unsettled: list[Settlement] = []

    async def hold(self, claim: Claim) -> Grant | Busy | Stop:
        def work(connection: Connection) -> Grant | Busy | Stop:
            books = SqliteBooks(connection).with_switches()
            verdict = accounting.hold(books, claim, self._now())
            if isinstance(verdict, Grant):
                row = claim.receipt.id, self._process.id, verdict.amount, _pack((claim.ref, claim.receipt))
                connection.execute("insert into holds values (?, ?, ?, ?)", row)
            if not isinstance(verdict, Busy):
                books.save()
            return verdict

        return await self._database.write(work)

    async def settle(self, settlement: Settlement) -> Settled | None:
        try:
            return await self._database.write(lambda connection: self._settle(connection, settlement))
        except Refusal as refusal:
            if refusal.status == 503 and settlement.held:  # its money stays held until `recover` can book it
                self._unsettled.append(settlement)
            raise
        except asyncio.CancelledError:
            if settlement.held:  # nobody will hear if that write fails, and settling twice does no harm
                self._unsettled.append(settlement)
            raise

    def _settle(self, connection: Connection, settlement: Settlement) -> Settled | None:
        held, now, execute = 0, self._now(), connection.execute
        if settlement.held:
            if (row := execute("select amount from holds where id = ?", (settlement.receipt.id,)).fetchone()) is None:
                return None
            execute("delete from holds where id = ?", (settlement.receipt.id,))
            held = row[0]
        books = SqliteBooks(connection)
        settled = accounting.settle(books, settlement, held, now)
        books.save()
        for receipt in settled.receipts:
            insert_receipt(connection, receipt)
        if settlement.checkpoint:
            saved = now, _pack(settlement.anchors), _pack(settlement.checkpoint)
            seq = execute("insert into checkpoints values (null, ?, ?, ?)", saved).lastrowid
            for anchor in settlement.anchors:
                execute("insert or ignore into anchors values (?, ?)", (anchor, seq))
        return settled

    async def recover(self) -> None:
        while self._unsettled:
            await self.settle(self._unsettled.pop())
        holders = {process for (process,) in self._database.read("select distinct process from holds")}
        for process in filter(self._process.has_died, holders - {self._process.id}):
            sql = "select amount, pending from holds where process = ?"
            for amount, pending in self._database.read(sql, (process,)):
                ref, receipt = _unpack_pending(pending)
                await self.settle(accounting.orphaned(ref, receipt, amount))

    async def open(self, ref: RunRef) -> Run:
        def work(connection: Connection) -> Run:
            books = SqliteBooks(connection)
            run = accounting.open_chain(books, ref, self._now())[0]
            books.save()
            return run

        return await self._database.write(work)

    async def run(self, key: str) -> Run | None:
        rows = self._database.read(FIND_RUN, id_and_owner(key))
        return decode_run(rows[0][1]) if rows else None

    recent = run

    async def checkpoint(self, anchors: Sequence[int], owner: str = "") -> tuple[int, Checkpoint] | None:
        for position, anchor in enumerate(anchors):
            if rows := self._database.read(_FIND_CHECKPOINT, (anchor,)):
                if len(rows) > 1:  # conversations that were alike so far: each takes a run of its own
                    rows = await self._take(anchor) or rows
                return position, _unpack_checkpoint(rows[0][1])
        return None

    async def _take(self, anchor: int) -> list[tuple[int, bytes]]:
        def work(connection: Connection) -> list[tuple[int, bytes]]:
            rows = connection.execute(_FIND_CHECKPOINT, (anchor,)).fetchall()
            if len(rows) > 1:
                connection.execute("delete from anchors where anchor = ? and checkpoint = ?", (anchor, rows[0][0]))
            return rows

        return await self._database.write(work)

    async def signal(self) -> int:
        return int(self._database.read("select signal from switches")[0][0])

    async def halted(self, chain: Sequence[str]) -> Stop | None:
        runs = [run for key in chain if (run := await self.run(key))]
        return accounting.halted(self._database.read("select all_stopped_at from switches")[0][0], runs)
