"""What commands take: the shared options, and the settings or the open stores."""

import asyncio
import functools
import os
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import click

from rienda.policy import Policy, load_policy
from rienda.policy.spelling import number

if TYPE_CHECKING:
    from rienda.services import Services

Command = Callable[..., Any]

config_option = click.option(
    "--config", metavar="FILE", help="The settings file [default: $RIENDA_CONFIG, else ./rienda.yaml]."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


class Number(click.ParamType):
    """From 0 to `most`. Unlike click's own range, it takes $2 and 0,5, and refuses nan."""

    def __init__(self, name: str, meaning: str, most: float = 1e9) -> None:
        self.name, self._meaning, self._most = name, meaning, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            found = number(str(value), point_is_decimal=True)
        except ValueError as error:
            self.fail(f"it {error}", param, ctx)
        if found is None or not 0 <= found <= self._most:
            self.fail(f"{value} is not {self._meaning}.", param, ctx)
        return found


DOLLARS = Number("dollars", "an amount of dollars, such as 2 or 0.05")
SHARE = Number("share", "a share from 0 to 1, such as 0.9", most=1)
NUMBER = Number("number", "a number, such as 1.5")
COUNT = click.IntRange(0, 10**9)
POSITIVE = click.IntRange(1, 10**9)


def with_policy(command: Command) -> Command:
    """Adds `--config`, and passes the policy as the first argument."""

    @config_option
    @functools.wraps(command)
    def wrapper(config: str | None, **options: Any) -> Any:
        return command(load_policy(config), **options)

    return wrapper


def open_services(policy: Policy, calls_models: bool = False) -> AbstractAsyncContextManager["Services"]:
    """The stores and, for a command that calls models, the engine, which takes twice as long to import."""
    if calls_models:
        from rienda.assembly import open_engine

        return open_engine(policy, warm_up=False)
    from rienda.services import Services

    return Services(policy)


def with_services(command: Callable[..., Coroutine[Any, Any, Any]]) -> Command:
    """For an async command whose first argument is the open stores."""

    @with_policy
    @functools.wraps(command)
    def wrapper(policy: Policy, **options: Any) -> Any:
        async def run() -> Any:
            async with open_services(policy) as services:
                return await command(services, **options)

        return asyncio.run(run())

    return wrapper


def inside_a_run() -> bool:
    """An agent under `rienda run` has the command line too."""
    return bool(os.environ.get("RIENDA_RUN"))


def require_admin(action: str) -> None:
    if inside_a_run():
        raise click.ClickException(f"Only a person can {action}, and this command was started inside a run.")
