"""ClickHouse's HTTP interface. Text travels as parameters or as rows, never in a query itself."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from rienda.core.errors import Refusal
from rienda.policy import Policy

CONNECT_S = 3
ANSWER_S = 20
MAX_PROBLEM = 300
NO_SUCH_TABLE, NO_SUCH_DATABASE = "60", "81"
SETTINGS = {
    "default_format": "JSONCompactEachRow",
    "output_format_json_quote_64bit_integers": "0",
    "wait_end_of_query": "1",  # or a query that fails halfway would have the status 200
}

_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'"})
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder(list[Any]).decode_lines


class Unavailable(Refusal):
    def __init__(self, address: URL, problem: str, clickhouse_code: str = "") -> None:
        message = f"Rienda can't use ClickHouse at {address}: {' '.join(problem.split())[:MAX_PROBLEM].rstrip('.')}."
        super().__init__(503, "rienda_store_unavailable", message, {"retry-after": "1"})
        self.clickhouse_code = clickhouse_code


def _array(values: Iterable[str | int]) -> str:
    literals = [f"'{each.translate(_ESCAPES)}'" if isinstance(each, str) else str(each) for each in values]
    return f"[{','.join(literals)}]"


class Link:
    """In SQL, `$db` stands for the database. Every method raises `Unavailable`."""

    def __init__(self, policy: Policy) -> None:
        stores = policy.stores
        assert stores.receipts
        url = URL(stores.receipts)
        password, (scheme, port) = url.password or "", ("https", 8443) if url.scheme.endswith("s") else ("http", 8123)
        if (name := stores.receipts_password_env) and not (password := os.environ.get(name, "").strip()):
            policy.fail(("stores", "receipts_password_env"), f"names ${name}, which is not set.")
        self.address = URL.build(scheme=scheme, host=url.host or "", port=url.port or port)
        self.database = url.name or "default"
        self._headers = {"authorization": aiohttp.encode_basic_auth(url.user or "default", password)}
        self._session: aiohttp.ClientSession | None = None

    async def select(self, sql: str, **arrays: Iterable[str | int]) -> list[list[Any]]:
        answer = await self._ask(sql, {f"param_{name}": _array(values) for name, values in arrays.items()})
        try:
            return _decode_lines(answer)
        except msgspec.DecodeError:
            raise Unavailable(self.address, "its answer is not ClickHouse's") from None

    async def insert(self, table: str, columns: str, rows: Sequence[Sequence[object]]) -> None:
        """Returns once the rows are in the table, whatever the server's default."""
        sql = f"insert into $db.{table} ({columns}) format JSONCompactEachRow"
        await self._ask(sql, {"async_insert": "0"}, _encode_lines(rows))

    async def _ask(self, sql: str, options: dict[str, str], rows: bytes = b"") -> bytes:
        try:
            return await self._post(sql, options, rows)
        except Unavailable as failure:
            if failure.clickhouse_code == NO_SUCH_DATABASE:
                await self._post("create database if not exists $db", {})
            elif failure.clickhouse_code != NO_SUCH_TABLE:
                raise
        for statement in Path(__file__).with_name("schema.sql").read_text("utf-8").split(";\n"):
            await self._post(statement, {})
        return await self._post(sql, options, rows)

    async def _post(self, sql: str, options: dict[str, str], rows: bytes = b"") -> bytes:
        if not self._session:
            timeout = aiohttp.ClientTimeout(ANSWER_S, sock_connect=CONNECT_S)
            self._session = aiohttp.ClientSession(headers=self._headers, timeout=timeout)
        url = self.address.with_query(SETTINGS | options)
        body = sql.replace("$db", f"`{self.database}`").encode() + b"\n" + rows
        try:
            async with self._session.post(url, data=body, allow_redirects=False) as response:
                answer = await response.read()
        except TimeoutError:
            raise Unavailable(self.address, "it did not answer in time") from None
        except aiohttp.ClientResponseError:  # its text would quote the whole URL
            raise Unavailable(self.address, "it does not speak HTTP. ClickHouse does on port 8123") from None
        except aiohttp.ClientError as error:
            raise Unavailable(self.address, str(error) or type(error).__name__) from None
        if (code := response.headers.get("x-clickhouse-exception-code", "")) or response.status != 200:
            raise Unavailable(self.address, answer.decode(errors="replace") or f"status {response.status}", code)
        return answer

    async def close(self) -> None:
        if self._session:
            await self._session.close()
