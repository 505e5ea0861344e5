"""The command line. A command's module is imported only when it is run, so that `--help` is instant."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pkgutil import resolve_name
from typing import Any

import click

from rienda import __version__
from rienda.cli.group import Group

# Name: (where it is, under rienda.cli; one line of help).
COMMANDS = {
    "demo": ("demo:demo", "Watch a runaway agent get stopped. Needs no API key."),
    "init": ("init:init", "Write a commented rienda.yaml."),
    "check": ("check:check", "Validate rienda.yaml."),
    "serve": ("serve:serve", "Start the gateway."),
    "run": ("run:run", "Run any program, with its children, as one run."),
    "runs": ("runs:runs", "List runs, or tell one run's story."),
    "receipts": ("receipts:receipts", "List the record of each attempt."),
    "stop": ("control:stop", "Stop a run at once."),
    "resume": ("control:resume", "Let a stopped run go on."),
    "replay": ("replay:replay", "Show what the loop guard would do to recorded runs."),
    "keys": ("keys:keys", "Create, list and revoke Rienda keys."),
    "mask": ("mask:mask", "Mask the personal data in standard input."),
    "approvals": ("approvals:approvals", "List, approve and deny the tool calls that wait for a person."),
    "unknowns": ("unknowns:unknowns", "List and resolve side effects whose outcome nobody knows."),
    "tickets": ("tickets:tickets", "List and close outage tickets."),
    "knowledge": ("knowledge:knowledge", "Add, search, list and remove documents."),
    "cache": ("cache:cache", "Show the cache's figures, or purge it."),
    "router": ("router:router", "Train the router, or score prompts with it."),
    "prompts": ("prompts:prompts", "List, render and compare prompt files."),
    "eval": ("eval:evaluate", "Run an evaluation suite as a gate."),
    "shadow": ("shadow:shadow", "Compare shadow traffic with live traffic."),
    "report": ("report:report", "The daily, weekly and monthly reports."),
    "breakeven": ("breakeven:breakeven", "Compare an API's cost with self-hosting."),
}


class _Commands(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = resolve_name(f"rienda.cli.{COMMANDS[cmd_name][0]}")
            return command
        if ctx.resilient_parsing:  # a shell is completing a word
            return None
        from rienda.policy.section import nearest

        ctx.fail(f"There is no command {cmd_name}. {nearest(cmd_name, COMMANDS)}")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [*args[1:], "--help"] if args[:1] == ["help"] else args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from rienda.core.errors import Refusal, SetupError

        try:
            with _careful_streams():
                return super().invoke(ctx)
        except (SetupError, Refusal) as error:
            raise click.ClickException(str(error)) from None
        except UnicodeEncodeError:
            raise click.ClickException("An argument is not text in UTF-8. Check the terminal's encoding.") from None
        except OSError as error:
            if error.errno == errno.EPIPE:  # as after `| head`: click ends in silence
                raise
            raise click.ClickException(f"{error.filename or 'Input or output'}: {error.strerror or error}.") from None


@contextmanager
def _careful_streams() -> Iterator[None]:
    """Flushes while a fault can still be reported, and replaces what the terminal's encoding lacks."""
    # Python leaves None in place of a stream that was closed, as by `<&-`.
    sys.stdin = sys.stdin or TextIOWrapper(BytesIO())
    sys.stdout = stdout = sys.stdout or TextIOWrapper(BytesIO())
    if isinstance(stdout, TextIOWrapper):
        stdout.reconfigure(errors="replace")
    try:
        yield
    finally:
        try:
            stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())  # or Python would try again as it exits
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--config", metavar="FILE", expose_value=False, help="The settings file. It may also follow the command.")
@click.version_option(__version__, prog_name="rienda")
def main() -> None:
    """Rienda: the authority between an LLM agent and its models and tools.

    Begin with `rienda demo`. `rienda COMMAND --help` explains each command.
    """
