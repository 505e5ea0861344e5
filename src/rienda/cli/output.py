"""What commands print, for people or for programs."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click
import msgspec

if TYPE_CHECKING:
    from rich.console import Console


def emit(*rows: object) -> None:
    sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in rows)


def confirm(as_json: bool, row: object, sentence: str) -> None:
    """Says what a command has done."""
    if as_json:
        emit(row)
    else:
        click.echo(printable(sentence))


def console(stderr: bool = False) -> "Console":
    """Markup is off, since much of what is printed was written by an agent."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 200)


def printable(value: object) -> str:
    """Without the control characters by which text could steer a terminal."""
    return "".join(
        each if each.isprintable() or each == "\n" else " " for each in ("" if value is None else str(value))
    )


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "", stderr: bool = False
) -> None:
    """A heading that ends in ">" is set to the right, for figures. `empty` is printed if there are no rows."""
    if not (rows := list(rows)):
        return click.echo(empty, err=stderr)
    from rich.table import Table

    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings:
        table.add_column(heading.rstrip(">"), justify="right" if heading.endswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console(stderr).print(table)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_time(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S")


def show_duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"
