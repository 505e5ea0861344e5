"""An outage rule's SQL: read-only, with bound values, and ended by the database itself when its time is up."""

import asyncio
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from time import monotonic
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from rienda.core.extras import require
from rienda.policy import Policy
from rienda.policy.outage import Rule
from rienda.policy.section import BadSetting

MAX_ROWS = 100
CONNECTIONS = 4


def _url(policy: Policy, rule: Rule) -> URL:
    url = make_url(rule.database or os.environ.get(rule.database_env or "", "").strip())
    if url.drivername in ("postgres", "postgresql"):
        require("sql", "psycopg")
        url = url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "postgresql" and url.get_driver_name().startswith("psycopg"):
        return url.set(query={"connect_timeout": str(ceil(rule.timeout_ms / 1000)), **url.query})
    if url.get_backend_name() == "sqlite":  # opened as a URI, so that it is neither written nor created
        file = policy.path((url.database or "").removeprefix("file:")).as_uri()
        return url.set(database=file, query={"mode": "ro", "uri": "true", "timeout": str(rule.timeout_ms / 1000)})
    if (rule.sql or "").split()[0].lower() != "select":
        raise BadSetting(("sql",), "must begin with SELECT, since Rienda can't open this kind of database read-only.")
    return url


class Query:
    def __init__(self, policy: Policy, rule: Rule) -> None:
        self._statement, self._timeout_ms = text(rule.sql or ""), rule.timeout_ms
        self.parameters = set(self._statement.compile().params)
        setting = ("database" if rule.database else "database_env",)
        try:
            url = _url(policy, rule)
            # A file needs no pool, and one that is replaced must be read anew.
            pool = {"poolclass": NullPool} if url.get_backend_name() == "sqlite" else {"pool_pre_ping": True}
            self._engine = create_engine(url, hide_parameters=True, **pool)
        except (ArgumentError, ValueError):
            problem = "doesn't give a database's URL, such as sqlite:///shop.db or postgresql://reader@host/shop."
            raise BadSetting(setting, problem) from None
        except ImportError as error:
            raise BadSetting(setting, f"needs the driver {error.name}, which is not installed.") from None
        # Its own threads, so that a database that hangs holds up nothing else.
        self._threads = ThreadPoolExecutor(CONNECTIONS, "rienda-outage-rule")

    async def rows(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        def fetch() -> list[dict[str, Any]]:
            with self._engine.connect() as connection:
                return self._run(connection, values)[1]

        return await asyncio.wrap_future(self._threads.submit(fetch))

    def columns(self) -> list[str]:
        """Runs the query with every value null. Raises ConnectionError, or ValueError if it is refused."""
        try:
            connection = self._engine.connect()
        except DBAPIError as error:
            raise ConnectionError(_first_line(error)) from None
        try:
            with connection:
                return self._run(connection, dict.fromkeys(self.parameters))[0]
        except DBAPIError as error:
            raise ValueError(_first_line(error)) from None

    def _run(self, connection: Connection, values: Mapping[str, Any]) -> tuple[list[str], list[dict[str, Any]]]:
        """Nothing is ever committed."""
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("set transaction read only")
            connection.exec_driver_sql(f"set local statement_timeout = {self._timeout_ms}")
        elif connection.dialect.name == "sqlite":
            give_up = monotonic() + self._timeout_ms / 1000
            connection.connection.set_progress_handler(lambda: monotonic() > give_up, 10_000)
        bound = {name: values[name] for name in self.parameters}
        with connection.execute(self._statement, bound, execution_options={"yield_per": MAX_ROWS}) as result:
            return list(result.keys()), [dict(row) for row in result.mappings().fetchmany(MAX_ROWS)]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()


def _first_line(error: DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]
