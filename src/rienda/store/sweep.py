"""Deletes old rows from a table that has no index on their age, without holding up calls."""

from sqlite3 import Connection
from typing import Any

from rienda.store.database import Database

FOUND_AT_ONCE = 50_000
DELETED_AT_ONCE = 500


async def sweep(database: Database, table: str, key: str, condition: str, *parameters: object) -> None:
    """A thread finds the rows, and the loop deletes them a few at a time. `key` lists the primary key's columns."""
    find = f"select {key} from {table} where {condition} limit {FOUND_AT_ONCE}"
    delete = f"delete from {table} where ({key}) = ({', '.join('?' for _ in key.split(','))})"
    old: list[Any] = []

    def delete_some(connection: Connection) -> None:
        connection.executemany(delete, old[-DELETED_AT_ONCE:])
        del old[-DELETED_AT_ONCE:]

    while old := await database.query(lambda connection: connection.execute(find, parameters).fetchall()):
        while old:
            await database.write(delete_some)
