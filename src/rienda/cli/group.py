"""A command that has commands."""

from typing import Any

import click


class Group(click.Group):
    """`--config` and `--json` may come before its command. With no command, it runs the one named by `default`."""

    def __init__(self, *args: Any, default: str | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.default = default

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = 0
        while at < len(args) and args[at].partition("=")[0] in ("--config", "--json"):
            at += 2 if args[at] == "--config" else 1
        if at < len(args) and not args[at].startswith("-"):
            args = [args[at], *args[:at], *args[at + 1 :]]
        elif set(args) & set(ctx.help_option_names):
            args = ["--help"]
        elif self.default and not ctx.resilient_parsing:  # else a shell is completing a word
            args = [self.default, *args]
        return super().parse_args(ctx, args)
