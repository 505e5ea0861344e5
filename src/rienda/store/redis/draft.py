"""A transaction on one shard: worked out here, on remembered values, and committed only if those were still true."""

from collections.abc import Callable
from typing import Any

from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.store.redis.known import VERSION_BYTES, Cell, Known
from rienda.store.redis.link import Command, Script, Word
from rienda.store.redis.news import Bulletin

SUM_KEPT_S = 3 * 86_400
TURN_MS = 250

# KEYS[1] is the sender's desk, and KEYS[2] the shard's turn. ARGV has six terms from the lane, and then the draft's
# three lists, each after its length: versions to check, sums to add to, and commands.
COMMIT = Script(f"""
local call, desk, turn = redis.call, KEYS[1], KEYS[2]
local number, previous, mode, owed, channel, news = unpack(ARGV, 1, 6)
local state = call('HMGET', desk, 'tried', 'applied')
local applied, is_new = tonumber(state[2]) or 0, tonumber(number) > (tonumber(state[1]) or 0)
local whose = call('GET', turn)
local in_turn = not whose or whose == desk
local valid = is_new and in_turn and mode ~= 'ask' and applied >= tonumber(previous)

local at, stale, sums = 7, {{}}, {{}}
for position = 0, ARGV[at] - 1 do
    local key, field, version = KEYS[ARGV[at + 1] + 0], ARGV[at + 2], ARGV[at + 3]
    local value
    if field == '' then value = call('GET', key) or '' else value = call('HGET', key, field) or '' end
    if value:sub(1, {VERSION_BYTES}) ~= version then valid, stale[#stale + 1] = false, {{position, value}} end
    at = at + 3
end
at = at + 1
local sums_at = at
for position = 1, ARGV[at] + 0 do
    local sum, most = call('HMGET', KEYS[ARGV[at + 1] + 0], 'spent', 'held'), tonumber(ARGV[at + 4])
    if most and (sum[1] or 0) + (sum[2] or 0) > most then valid = false end
    sums[position], at = sum, at + 4
end

if valid then
    for _, sum in ipairs(sums) do
        local key, spent, held = KEYS[ARGV[sums_at + 1] + 0], ARGV[sums_at + 2], ARGV[sums_at + 3]
        if spent ~= '0' then call('HINCRBY', key, 'spent', spent) end
        call('HINCRBY', key, 'held', held)
        if not sum[2] then call('EXPIRE', key, {SUM_KEPT_S}) end
        sums_at = sums_at + 4
    end
    at = at + 1
    for _ = 1, ARGV[at] + 0 do
        local last = at + 3 + ARGV[at + 3]
        call(ARGV[at + 1], KEYS[ARGV[at + 2] + 0], unpack(ARGV, at + 4, last))
        at = last
    end
    call('HSET', desk, 'tried', number, 'applied', number, 'owed', owed)
    if whose then call('DEL', turn) end
    if news ~= '' then redis.pcall('PUBLISH', channel, news) end
    applied = tonumber(number)
elseif is_new then
    call('HSET', desk, 'tried', number)
    if mode == 'insist' and in_turn then call('SET', turn, desk, 'PX', {TURN_MS}) end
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


class Draft:
    def __init__(self, known: Known, step: int) -> None:
        """Each version that it writes rises by `step`, which is random, so that no version comes twice."""
        self._known, self._step = known, step
        self._read: dict[Cell, bytes] = {}
        self._written: dict[Cell, bytes] = {}
        self._sums: dict[str, Sum] = {}
        self.commands: list[Command] = []  # on this shard's keys, as part of the commit
        self.beside: list[Command] = []  # on any key, sent with it. They may be carried out twice, or without it
        self.receipts: list[Receipt] = []
        self.announced_runs: set[str] = set()  # the keys of those that other processes are told of
        self.announced_checkpoints: list[tuple[int, bytes]] = []
        self.then: list[Callable[[], object]] = []  # called once it is committed

    def get(self, key: str, field: str = "") -> bytes:
        cell = key, field
        if (value := self._written.get(cell)) is None and (value := self._read.get(cell)) is None:
            value = self._read[cell] = self._known.cells.get(cell) or b""
        return value[VERSION_BYTES:]

    def put(self, key: str, field: str, value: bytes) -> None:
        """An empty value deletes the cell."""
        cell = key, field
        self._written[cell] = value and self.version_after(self._read.get(cell, b"")) + value

    def version_after(self, value: bytes) -> bytes:
        return (int.from_bytes(value[:VERSION_BYTES]) + self._step).to_bytes(VERSION_BYTES)

    def bulletin(self) -> Bulletin:
        """Only once every change has been made, since all that a draft writes in a cell has the same version."""
        return Bulletin({key: self._written[key, ""] for key in self.announced_runs}, self.announced_checkpoints)

    def has_written(self, key: str, field: str) -> bool:
        return (key, field) in self._written

    def sum(self, key: str) -> tuple[Nano, Nano]:
        """(spent, held), as last heard."""
        spent, held = self._known.sums.get(key) or (0, 0)
        added = self._sums.get(key) or self._sums.setdefault(key, Sum())
        return spent + added.spent, held + added.held

    def add(self, key: str, spent: Nano, held: Nano, cap: Nano | None) -> None:
        """With `cap`, only if spent and held together are then within it."""
        added = self._sums[key]
        added.spent, added.held = added.spent + spent, added.held + held
        if cap is not None:
            most = cap - added.spent - added.held
            added.most = most if added.most is None else min(most, added.most)

    def words(self, desk: str, turn: str) -> tuple[list[Word], list[Word]]:
        """The script's keys, and its three lists."""
        places: dict[Word, int] = {desk: 1, turn: 2}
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
        for command in self.commands:
            words += command[0], place(command[1], len(places) + 1), len(command) - 2
            words += command[2:]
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
            known.sums.put(key, (int(spent or 0) + more[0], int(held or 0) + more[1]))
