"""What a process remembers of Redis. Any of it may be out of date."""

from rienda.core.memo import Memo
from rienda.core.money import Nano

VERSION_BYTES = 12
REMEMBERED_BYTES = 16 << 20  # of cells, and as much of checkpoints
REMEMBERED_SUMS = 20_000
ENTRY_BYTES = 300  # that Python takes, besides the value

Cell = tuple[str, str]  # a key and, for a hash, a field. Its value begins with a version, which rises with each write


class Known:
    def __init__(self) -> None:
        self.cells: Memo[Cell, bytes] = Memo(REMEMBERED_BYTES)  # a draft takes one that isn't here to be empty
        self.sums: Memo[str, tuple[Nano, Nano]] = Memo(REMEMBERED_SUMS)
        self.checkpoints: Memo[int, bytes] = Memo(REMEMBERED_BYTES)  # by the anchor of a tool call's id

    def learn(self, cell: Cell, value: bytes) -> None:
        self.cells.put(cell, value, len(value) + ENTRY_BYTES)

    def learn_if_newer(self, cell: Cell, value: bytes) -> None:
        if value > (self.cells.get(cell) or b""):
            self.learn(cell, value)

    def learn_checkpoint(self, anchor: int, body: bytes) -> None:
        """An id is one answer's alone. If a provider repeats one, only Redis can tell the conversations apart."""
        is_repeated = self.checkpoints.get(anchor) is not None
        self.checkpoints.put(anchor, b"" if is_repeated else body, len(body) + ENTRY_BYTES)

    def forget_cells(self) -> None:
        self.cells = Memo(REMEMBERED_BYTES)
