"""What commands share: the settings option, the stores, and output for people or for programs."""

import asyncio
import functools
import math
import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
import msgspec

from rienda.policy import Policy, load_policy
from rienda.services import Services

if TYPE_CHECKING:
    from rich.console import Console

Command = Callable[..., Any]

config_option = click.option(
    "--config", metavar="FILE", help="The settings file [default: $RIENDA_CONFIG, else ./rienda.yaml]."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


class Amount(click.ParamType):
    name = "dollars"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            amount = float(str(value).removeprefix("$"))
        except ValueError:
            amount = math.nan
        if not 0 <= amount <= 1e9:
            self.fail(f"{value} is not an amount of dollars, such as 2 or 0.05.", param, ctx)
        return amount


def config_file(config: str | None) -> str | None:
    """`--config` may come after the command, or before it."""
    return config or click.get_current_context().find_root().params.get("config")


def with_policy(command: Command) -> Command:
    """Adds `--config`, and passes the policy as the first argument."""

    @config_option
    @functools.wraps(command)
    def wrapper(config: str | None, **options: Any) -> Any:
        return command(load_policy(config_file(config)), **options)

    return wrapper


def with_services(command: Callable[..., Coroutine[Any, Any, Any]]) -> Command:
    """For an async command whose first argument is the open stores. One that calls models uses `open_engine`."""

    @with_policy
    @functools.wraps(command)
    def wrapper(policy: Policy, **options: Any) -> Any:
        async def run() -> Any:
            async with Services(policy) as services:
                return await command(services, **options)

        return asyncio.run(run())

    return wrapper


def require_admin(action: str) -> None:
    """An agent under `rienda run` has the command line too, and must not be able to lift its own limits with it."""
    if os.environ.get("RIENDA_RUN"):
        raise click.ClickException(f"Only a person can {action}, and this command was started inside a run.")


def emit(row: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(row) + b"\n")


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
    from rich.table import Table

    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings:
        table.add_column(heading.rstrip(">"), justify="right" if heading.endswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console(stderr).print(table if table.row_count else empty)


def show_time(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S")


def show_duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"
