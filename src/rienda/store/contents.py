"""What `record: content` keeps of each step: its masked input and output, for a week."""

from collections.abc import Mapping, Sequence
from sqlite3 import Connection

import msgspec

from rienda.core.conversation import ToolCall, ToolResult
from rienda.store.database import Database

KEPT_FOR_S = 7 * 86_400
MAX_BYTES = 2 * 2**30  # past this the oldest goes early
DELETED_AT_ONCE = 100


class Said(msgspec.Struct, omit_defaults=True):
    role: str
    text: str = ""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    reasoning: str = ""

    def parts(self) -> list[tuple[str, str]]:
        return [
            ("reasoning", self.reasoning),
            *[("tool result", result.text) for result in self.results],
            (self.role, self.text),
            *[(f"calls {call.name}", call.arguments) for call in self.calls],
        ]


class Passage(msgspec.Struct, omit_defaults=True):
    id: str
    source: str = ""
    score: float = 0
    text: str = ""


class Content(msgspec.Struct, omit_defaults=True):
    """A model call has `prompt` and `answer`, a tool call `arguments` and `result`, a search `query` and `passages`."""

    prompt: Sequence[Said] = ()  # only what is new since the conversation's last step
    answer: Said | None = None
    arguments: str = ""
    result: str = ""
    query: str = ""
    passages: Sequence[Passage] = ()

    def parts(self) -> list[tuple[str, str]]:
        """(label, text), in the order of reading."""
        parts = [part for said in [*self.prompt, self.answer] if said for part in said.parts()]
        parts += [("arguments", self.arguments), ("result", self.result), ("query", self.query)]
        parts += [(f"{passage.source} ({passage.score:.2f})", passage.text) for passage in self.passages]
        return [(label, text) for label, text in parts if text]


_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Content).decode
_LAST_TOTAL = "coalesce((select total from contents order by seq desc limit 1), 0)"


class Contents:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def keep(self, contents: Mapping[str, Content], now: float) -> None:
        """By receipt id. Each row notes the bytes written so far, which tells what is past the limit."""
        rows = [(receipt_id, now, _pack(content)) for receipt_id, content in contents.items()]
        sql = f"insert or ignore into contents values (null, ?1, ?2, {_LAST_TOTAL} + length(?3), ?3)"
        await self._database.write(lambda connection: connection.executemany(sql, rows))

    async def of(self, receipt_ids: Sequence[str]) -> dict[str, Content]:
        def work(connection: Connection) -> dict[str, Content]:
            sql = "select receipt, body from contents where receipt in (select value from json_each(?))"
            rows = connection.execute(sql, (msgspec.json.encode(receipt_ids).decode(),))
            return {receipt_id: _unpack(body) for receipt_id, body in rows}

        return await self._database.query(work)

    async def prune(self, now: float, retention_s: float = KEPT_FOR_S) -> None:
        oldest = f"select seq, at, total from contents order by seq limit {DELETED_AT_ONCE}"
        sql = (
            f"delete from contents where seq in (select seq from ({oldest}) where at < ? or total <= {_LAST_TOTAL} - ?)"
        )
        limits = now - min(retention_s, KEPT_FOR_S), MAX_BYTES
        while await self._database.write(lambda connection: connection.execute(sql, limits).rowcount):
            pass
