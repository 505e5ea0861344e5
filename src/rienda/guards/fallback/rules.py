"""Tier 3: answers from a pattern, a query and a template, for when no model can be reached."""

import asyncio
import logging
import unicodedata
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import regex
from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rienda.core.call import Caller
from rienda.core.extras import require
from rienda.policy import Policy
from rienda.policy.section import BadSetting, nearest

if TYPE_CHECKING:
    from rienda.guards.fallback.queries import Query

MATCH_S = 0.25
IDENTITY = ("user", "department")

log = logging.getLogger("rienda")

_templates = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, finalize=lambda value: "" if value is None else value
)


class Rule:
    def __init__(self, policy: Policy, number: int) -> None:
        self._policy, self._place = policy, ("outage", "rules", number)
        self.name = f"outage.rules.{number}"
        settings = policy.outage.rules[number]
        self.timeout_s = settings.timeout_ms / 1000
        named = [settings.departments] if isinstance(settings.departments, str) else settings.departments or ()
        self._departments = {name.strip().casefold() for name in named}
        try:
            self._pattern = regex.compile(unicodedata.normalize("NFC", settings.match), regex.IGNORECASE)
        except regex.error as error:
            self._fail("match", f"is not a regular expression: {error}.")
        try:
            self.template = _templates.from_string(settings.answer)
        except TemplateSyntaxError as error:
            self._fail("answer", f"is not a valid template: {error.message}")
        self._shown = meta.find_undeclared_variables(_templates.parse(settings.answer))
        self._known = [*self._pattern.groupindex, *IDENTITY]
        if taken := [name for name in IDENTITY if name in self._pattern.groupindex]:
            self._fail("match", f"has a group named `{taken[0]}`, which only a key may set. Give it another name.")
        self.query: Query | None = None
        if settings.sql:
            require("sql", "sqlalchemy")
            from rienda.guards.fallback import queries

            try:
                self.query = queries.Query(policy, settings)
            except BadSetting as error:
                self._fail(str(error.place[0]), error.problem)
            self._check_names("sql", self.query.parameters, self._known)
        else:
            self._check_names("answer", self._shown, self._known)

    def _fail(self, setting: str, problem: str) -> NoReturn:
        self._policy.fail((*self._place, setting), problem)

    def _check_names(self, setting: str, used: set[str], known: list[str]) -> None:
        for name in sorted(used.difference(known)):
            self._fail(setting, f"uses `{name}`, which nothing gives a value. {nearest(name, known)}")

    def match(self, text: str, caller: Caller) -> "Match | None":
        if self._departments and caller.department.casefold() not in self._departments:
            return None
        identity = {"user": caller.user, "department": caller.department}
        # Without the identity that it binds, a query could find the rows that belong to nobody.
        if self.query and not all(identity[name] for name in self.query.parameters.intersection(IDENTITY)):
            return None
        try:
            found = self._pattern.search(text, concurrent=True, timeout=MATCH_S)
        except TimeoutError:
            log.warning("%s was passed over: its pattern took more than %g s.", self.name, MATCH_S)
            return None
        return Match(self, found.groupdict() | identity) if found else None

    def try_query(self) -> str | None:
        """Fails if the query or the template is wrong. Returns a warning if that can't be told now."""
        if not self.query:
            return None
        try:
            columns = self.query.columns()
        except ConnectionError as error:
            return f"{self.name}: its query was not tried, since the database can't be reached: {error}"
        except ValueError as error:
            self._fail("sql", f"was refused by the database: {error}")
        self._check_names("answer", self._shown, [*self._known, *columns, "rows"])
        return None


class Match(NamedTuple):
    rule: Rule
    values: dict[str, Any]

    async def answer(self, time_left: float) -> str | None:
        """None if the query finds no row, or if anything fails: the next rule or tier then has its turn."""
        rule, values = self
        try:
            if rule.query:
                async with asyncio.timeout(min(rule.timeout_s, time_left / 2)):
                    if not (rows := await rule.query.rows(values)):
                        return None
                values = values | rows[0] | {"rows": rows}
            return rule.template.render(values).strip()
        except Exception as error:
            # Only its kind: a database's message quotes the values, which are the user's own words.
            log.warning("%s failed (%s). `rienda check` tries its query.", rule.name, type(error).__name__)
            return None


class Rules:
    def __init__(self, policy: Policy) -> None:
        self.rules = [Rule(policy, number) for number in range(len(policy.outage.rules))]

    async def matching(self, text: str, caller: Caller) -> list[Match]:
        def search() -> list[Match]:
            composed = unicodedata.normalize("NFC", text)
            return [match for rule in self.rules if (match := rule.match(composed, caller))]

        return await asyncio.to_thread(search)

    def close(self) -> None:
        for rule in self.rules:
            if rule.query:
                rule.query.close()
