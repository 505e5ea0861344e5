"""The accounts on SQLite, while nobody else can change them: within a transaction, or while the journal is ours."""

from sqlite3 import Connection

import msgspec

from rienda.core import accounting
from rienda.core.errors import Stop
from rienda.core.ledger import Busy, Claim, Grant, Settled, Settlement
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Day, Run, RunRef
from rienda.store.entries import Entry, Hold, ReceiptRow, pack, write_out

decode_run = msgspec.json.Decoder(Run).decode
_encode = msgspec.json.Encoder().encode

KEPT_RUNS = 256
MAX_INTEGER = 2**63 - 1  # of SQLite's

FIND_CHECKPOINT = """
    select body, seq from anchors join checkpoints on seq = checkpoint where anchor = ? order by checkpoint desc limit 2
"""


def receipt_row(receipt: Receipt) -> ReceiptRow:
    return receipt.at, receipt.run_id, receipt.key, _encode(receipt).decode()


class SqliteBooks:
    """Each row is read once. Changes gather in an entry, which its taker must write."""

    __slots__ = (
        "_anchored",
        "_day",
        "_days",
        "_entry",
        "_execute",
        "_found",
        "_handed_out",
        "_held",
        "_runs",
        "all_stopped_at",
        "signal",
    )

    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute
        self.signal: int
        self.all_stopped_at: float | None
        ((self.signal, self.all_stopped_at),) = self._execute("select * from switches")
        self._runs: dict[str, Run] = {}
        self._days: dict[tuple[str, int], Day] = {}
        self._held: dict[str, Nano | None] = {}  # by attempt; None once it is settled
        self._anchored: dict[int, list[bytes]] = {}  # checkpoints that are not in the tables yet, newest first
        self._found: dict[tuple[object, ...], bool] = {}
        self._handed_out: dict[str, Run] = {}
        self._day: Day | None = None
        self._entry = Entry()

    # What `core.accounting` asks for.

    def run(self, key: str) -> Run | None:
        if run := self.peek(key):
            self._handed_out[key] = run
        return run

    def add(self, run: Run) -> Run:
        key = run.key
        self._runs[key] = self._handed_out[key] = run
        return run

    def day(self, owner: str, number: int) -> Day:
        if not (day := self._days.get((owner, number))):
            row = self._execute("select spent, held from days where owner = ? and number = ?", (owner, number))
            day = self._days[owner, number] = Day(owner, number, *row.fetchone() or ())
        self._day = day
        return day

    # Steps.

    def open(self, ref: RunRef, now: float) -> Run:
        return msgspec.structs.replace(accounting.open_chain(self, ref, now)[0])

    def hold(
        self, claim: Claim, process: str, now: float, effect: str = "", sealed: bytes | None = None
    ) -> Grant | Busy | Stop:
        """After `Busy` the books are spoilt, and their entry must not be written."""
        verdict = accounting.hold(self, claim, now)
        if isinstance(verdict, Grant):
            hold = Hold(process, verdict.amount, pack((claim.ref, claim.receipt)), sealed)
            self._entry = Entry((), None, claim.receipt.id, effect, hold)
            self._held[claim.receipt.id] = verdict.amount
        return verdict

    def settle(self, settlement: Settlement, now: float, effect: str = "") -> Settled | None:
        """None if its hold is not open."""
        attempt = settlement.receipt.id if settlement.held else ""
        if (held := self._release(attempt) if attempt else 0) is None:
            return None
        settled = accounting.settle(self, settlement, held, now)
        self._entry = Entry((), None, attempt, effect, None, list(map(receipt_row, settled.receipts)))
        if settlement.checkpoint:
            self._entry.checkpoint = now, settlement.anchors, (body := pack(settlement.checkpoint))
            for anchor in settlement.anchors:
                self._anchored[anchor] = [body, *self._anchored.get(anchor, ())]
        return settled

    def _release(self, attempt: str) -> Nano | None:
        if attempt in self._held:
            held = self._held[attempt]
        else:
            (held,) = self._execute("select amount from holds where id = ?", (attempt,)).fetchone() or (None,)
        self._held[attempt] = None
        return held

    def take_entry(self) -> Entry:
        """All that has changed since the last one. Whatever was handed out counts as changed."""
        entry, day = self._entry, self._day
        if day and day.spent + day.held > MAX_INTEGER:  # in the journal, it would fail every later transaction
            raise OverflowError("The amount is too large for the ledger.")
        entry.runs = [(run.id, run.owner, run.parent, _encode(run).decode()) for run in self._handed_out.values()]
        entry.day = (day.owner, day.number, day.spent, day.held) if day else None
        self._entry, self._handed_out, self._day = Entry(), {}, None
        return entry

    def save(self, connection: Connection) -> None:
        write_out(connection, [self.take_entry()])

    def forget_what_is_written(self) -> None:
        """The entries are in the tables now, and nobody else has changed those."""
        self._anchored, self._found = {}, {}
        self._held = {attempt: held for attempt, held in self._held.items() if held is not None}
        if len(self._runs) > KEPT_RUNS:
            self._runs, self._days = {}, {}

    # Look-ups, which change nothing.

    def peek(self, key: str) -> Run | None:
        if run := self._runs.get(key):
            return run
        owner, _, run_id = key.partition("/")
        if row := self._execute("select body from runs where id = ? and owner = ?", (run_id, owner)).fetchone():
            run = self._runs[key] = decode_run(row[0])
        return run

    def checkpoints(self, anchor: int) -> list[bytes]:
        """The newest first. If there are several, there are at least two here."""
        return [*self._anchored.get(anchor, ()), *[row[0] for row in self._execute(FIND_CHECKPOINT, (anchor,))]]

    def finds(self, sql: str, *parameters: object) -> bool:
        """In the tables as they were, without the entries."""
        if (found := self._found.get(asked := (sql, parameters))) is None:
            found = self._found[asked] = bool(self._execute(sql, parameters).fetchall())
        return found

    def proposes(self, tool: str) -> bool:
        """Whether any run that these books have read or written waits for this tool."""
        return any(proposal.tool == tool for run in self._runs.values() for proposal in run.proposals)
