"""A transaction on one shard: worked out here, on remembered values, and committed only if those were still true."""

from collections.abc import Callable
from typing import Any

from rienda.core.memo import Memo
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.store.redis.link import Command, Script, Word

VERSION_BYTES = 8
SUM_KEPT_S = 3 * 86_400

Cell = tuple[str, str]  # a key and, for a hash, a field. Its value begins with a version that is never used again

# KEYS[1] is the sender's desk, and KEYS[2] the shard's turn. Each list in ARGV begins with its length.
COMMIT = Script(f"""
local desk, turn, at = KEYS[1], KEYS[2], 0
local function take() at = at + 1 return ARGV[at] end
local number, after, mode = take(), tonumber(take()), take()
local state = redis.call('HMGET', desk, 'tried', 'applied')
local applied, is_new = tonumber(state[2]) or 0, tonumber(number) > (tonumber(state[1]) or 0)
local whose = redis.call('GET', turn)
local in_turn = not whose or whose == desk
local valid, stale, sums, increments = is_new and in_turn and mode ~= 'ask' and applied >= after, {{}}, {{}}, {{}}

for position = 0, take() - 1 do
    local key, field, version = KEYS[take() + 0], take(), take()
    local value = (field == '' and redis.call('GET', key)) or (field ~= '' and redis.call('HGET', key, field)) or ''
    if value:sub(1, {VERSION_BYTES}) ~= version then valid, stale[#stale + 1] = false, {{position, value}} end
end
for position = 1, take() + 0 do
    local key, spent, held, most = KEYS[take() + 0], take(), take(), tonumber(take())
    local sum = redis.call('HMGET', key, 'spent', 'held')
    sums[position], increments[position] = {{sum[1] or '0', sum[2] or '0'}}, {{key, spent, held, not sum[2]}}
    if most and (sum[1] or 0) + (sum[2] or 0) > most then valid = false end
end

if valid then
    for _, each in ipairs(increments) do
        if each[2] ~= '0' then redis.call('HINCRBY', each[1], 'spent', each[2]) end
        redis.call('HINCRBY', each[1], 'held', each[3])
        if each[4] then redis.call('EXPIRE', each[1], {SUM_KEPT_S}) end
    end
    for _ = 1, take() + 0 do
        local name, key, count = take(), KEYS[take() + 0], take()
        redis.call(name, key, unpack(ARGV, at + 1, at + count))
        at = at + count
    end
    redis.call('HSET', desk, 'tried', number, 'applied', number, 'owed', take())
    if whose then redis.call('DEL', turn) end
    applied = tonumber(number)
elseif is_new then
    redis.call('HSET', desk, 'tried', number)
    if mode == 'insist' and in_turn then redis.call('SET', turn, desk, 'PX', 250) end
end
return {{applied, in_turn and 1 or 0, stale, sums}}
""")


class Sum:
    """Money that many replicas add to at once. It has no version, so their additions don't conflict."""

    __slots__ = ("held", "most", "spent")

    def __init__(self) -> None:
        self.spent: Nano = 0
        self.held: Nano = 0
        self.most: Nano | None = None  # that may be spent and held before these are added


class Known:
    """What Redis last said. A cell that isn't here is taken to be empty, until a commit says otherwise."""

    def __init__(self, size: int) -> None:
        self.cells: Memo[Cell, bytes] = Memo(size)
        self.sums: Memo[str, tuple[Nano, Nano]] = Memo(20_000)

    def learn(self, cell: Cell, value: bytes) -> None:
        self.cells.put(cell, value, len(value) + 300)


class Draft:
    __slots__ = ("_known", "_read", "_sums", "_written", "beside", "commands", "receipts", "then", "version")

    def __init__(self, known: Known, version: bytes) -> None:
        self._known, self.version = known, version
        self._read: dict[Cell, bytes] = {}
        self._written: dict[Cell, bytes] = {}
        self._sums: dict[str, Sum] = {}
        self.commands: list[Command] = []  # on this shard's keys, as part of the commit
        self.beside: list[Command] = []  # on any key, sent with it. They may be carried out twice, or without it
        self.receipts: list[Receipt] = []
        self.then: list[Callable[[], object]] = []  # called once it is committed

    def get(self, key: str, field: str = "") -> bytes:
        cell = key, field
        if (value := self._written.get(cell)) is None and (value := self._read.get(cell)) is None:
            value = self._read[cell] = self._known.cells.get(cell) or b""
        return value[VERSION_BYTES:]

    def put(self, key: str, field: str, value: bytes) -> None:
        """An empty value deletes the cell."""
        self._written[key, field] = value and self.version + value

    def has_written(self, key: str, field: str) -> bool:
        return (key, field) in self._written

    def sum(self, key: str) -> tuple[Nano, Nano]:
        """(spent, held), as last heard."""
        (spent, held), added = self._known.sums.get(key) or (0, 0), self._sums.setdefault(key, Sum())
        return spent + added.spent, held + added.held

    def add(self, key: str, spent: Nano, held: Nano, cap: Nano | None) -> None:
        """With `cap`, only if spent and held together are then within it."""
        added = self._sums[key]
        added.spent, added.held = added.spent + spent, added.held + held
        if cap is not None:
            most = cap - added.spent - added.held
            added.most = most if added.most is None else min(most, added.most)

    def words(self, desk: str, turn: str) -> tuple[list[str], list[Word]]:
        """The script's keys, and its lists."""
        places = {desk: 1, turn: 2}
        place = places.setdefault
        words: list[Word] = [len(self._read)]
        for (key, field), value in self._read.items():
            words += place(key, len(places) + 1), field, value[:VERSION_BYTES]
        words.append(len(self._sums))
        for key, added in self._sums.items():
            words += place(key, len(places) + 1), added.spent, added.held, "" if added.most is None else added.most
        words.append(len(self._written) + len(self.commands))
        for (key, field), value in self._written.items():
            at = place(key, len(places) + 1)
            if field:
                words += ("HSET", at, 2, field, value) if value else ("HDEL", at, 1, field)
            else:
                words += ("SET", at, 1, value) if value else ("DEL", at, 0)
        for name, other, *rest in self.commands:
            words += name, place(str(other), len(places) + 1), len(rest), *rest
        return list(places), words

    def learn(self, stale: list[Any], sums: list[Any], committed: bool, just_now: bool) -> None:
        """From the script's reply. Its values are from before the commit only if that was made `just_now`."""
        known = self._known
        if committed:
            for cell, value in self._written.items():
                known.learn(cell, value)
        if stale:
            cells = list(self._read)
            for position, value in stale:
                known.learn(cells[position], value)
        for (key, added), (spent, held) in zip(self._sums.items(), sums, strict=True):
            more = (added.spent, added.held) if committed and just_now else (0, 0)
            known.sums.put(key, (int(spent) + more[0], int(held) + more[1]))
