"""`outage`."""

from typing import Annotated

from msgspec import Meta

from rienda.policy.section import BadSetting, Positive, Section

Text = Annotated[str, Meta(pattern=r"\S", description="text that is not empty")]


class Rule(Section, frozen=True):
    match: str
    answer: Text
    sql: Text | None = None
    database: Text | None = None
    database_env: Text | None = None  # a database's URL may hold its password
    departments: Text | tuple[Text, ...] | None = None
    timeout_ms: Annotated[int, Meta(ge=1, le=600_000)] = 2000

    def __post_init__(self) -> None:
        if self.database and self.database_env:
            raise BadSetting(("database_env",), "and `database` are both set. Keep one.")
        if self.sql and not (self.database or self.database_env):
            raise BadSetting(("sql",), "needs a `database` or a `database_env` beside it.")
        if not self.sql and (self.database or self.database_env):
            raise ValueError("has a database but no `sql`.")
        if self.departments == ():
            raise BadSetting(("departments",), "is empty. Name some, or leave it out for a rule that serves everyone.")


class Breaker(Section, frozen=True):
    failures: Positive = 5
    cool_off_ms: Positive = 5000


class Outage(Section, frozen=True):
    max_attempts: Annotated[int, Meta(ge=1, le=10)] = 3
    breaker: Breaker = Breaker()
    rules: tuple[Rule, ...] = ()
    message: Text | None = None
