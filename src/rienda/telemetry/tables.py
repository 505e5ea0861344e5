"""A report is a list of tables, which can be shown to a person, or given as JSON or CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from rienda.core.money import dollars, show_money

Kind = Literal["text", "count", "money", "share", "change", "score", "date"]

# A spreadsheet may also split at a semicolon or a tab, whatever the quotes say, and so start a cell there.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@＝＋－＠])")


def show_date(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d")


def show_share(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


_SHOWN: dict[Kind, Callable[[Any], str]] = {
    "text": lambda value: ("yes" if value else "no") if isinstance(value, bool) else str(value),
    "count": "{:,}".format,
    "money": show_money,
    "share": show_share,
    "change": "{:+.0%}".format,
    "score": "{:.2f}".format,
    "date": show_date,
}


class Column(NamedTuple):
    name: str
    heading: str
    kind: Kind = "text"

    @property
    def is_figure(self) -> bool:
        return self.kind not in ("text", "date")

    def shown(self, value: object) -> str:
        return "–" if value in (None, "") else _SHOWN[self.kind](value)

    def public(self, value: Any) -> object:
        if value is None:
            return None
        return dollars(value) if self.kind == "money" else show_date(value) if self.kind == "date" else value


class Table(NamedTuple):
    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[object]]
    empty: str = "None."
    note: str = ""

    def shown(self) -> list[list[str]]:
        return [[column.shown(value) for column, value in zip(self.columns, row, strict=True)] for row in self.rows]

    def records(self) -> Iterator[dict[str, object]]:
        for row in self.rows:
            yield {"section": self.name} | {
                column.name: column.public(value) for column, value in zip(self.columns, row, strict=True)
            }


def _cell(value: object) -> object:
    """An apostrophe makes a spreadsheet take a formula for text."""
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def as_csv(tables: Sequence[Table]) -> bytes:
    """One sheet, with each table's columns and a column that names the table."""
    names = dict.fromkeys(["section", *[column.name for table in tables for column in table.columns]])
    writer = csv.DictWriter(sheet := io.StringIO(), list(names))
    writer.writeheader()
    for table in tables:
        writer.writerows({name: _cell(value) for name, value in record.items()} for record in table.records())
    text = sheet.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark to read UTF-8
