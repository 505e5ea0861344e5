"""The command line. A command's module is imported only when it is run, so that `--help` is instant."""

from pkgutil import resolve_name
from typing import Any

import click

from rienda import __version__

# Name: (where it is, under rienda.cli; one line of help).
COMMANDS = {
    "serve": ("serve:serve", "Start the gateway."),
    "keys": ("keys:keys", "Create, list and revoke Rienda keys."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"rienda.cli.{COMMANDS[cmd_name][0]}") if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from rienda.core.errors import Refusal, SetupError

        try:
            return super().invoke(ctx)
        except (SetupError, Refusal) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--config", metavar="FILE", help="The settings file. It may also follow the command.")
@click.version_option(__version__, prog_name="rienda")
def main(config: str | None) -> None:
    """Rienda: the authority between an LLM agent and its models and tools."""
