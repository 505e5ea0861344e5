"""Writes the references for settings and commands from the code: python docs/generate.py [FOLDER]"""

import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec import inspect

from rienda.cli import main
from rienda.policy.reader import describe
from rienda.policy.schema import Settings

NOTICE = "<!-- Written by docs/generate.py. -->"

SETTINGS = """# Settings

Every command takes `--config FILE`, else `$RIENDA_CONFIG`, else `./rienda.yaml` (or `.yml`), else the built-in
defaults, with its data in the user's state folder. `rienda init` writes a commented file, and `rienda check` validates
it. Every key is optional. An unknown key or a bad value is refused with its line and the nearest right name.

The file is YAML or JSON, in UTF-8 or UTF-16, of at most 16 MB. Paths are relative to it.
A number may be typed as `$2` or `0,5`; one that could be read two ways, such as `60.000` milliseconds, is refused.
A list of one name needs no brackets.

A model that isn't under `models` goes to the only provider, or to the one named `openai` or `anthropic`. Once you
list `providers`, nothing is sent to any other, unless a model names the built-in `openai` or `anthropic`. A
provider's `base_url` ends in its version, as in `https://api.anthropic.com/v1`. A model's `name` is what its provider
calls it.

| setting | value | default | explained in |
| --- | --- | --- | --- |
"""

COMMANDS = """`--config` and `--json` may come before a command or after it. With `--json`, standard output has one JSON
object a line and nothing else. `rienda keys`, `approvals`, `unknowns`, `tickets`, `knowledge` and `prompts` mean `list`
when no command follows, and `rienda cache` means `stats`. The exit code is 2 for a wrong argument, and 1 for any other
error.
"""

# The first beginning that matches a setting's name says which page explains it.
PAGES = {
    "budgets": ["mode.", "task_budget", "key_budget.daily_cost", "models.NAME.price", "models.NAME.max_output_tokens"],
    "receipts": ["data_dir", "retention_days"],
    "gateway": ["auth"],
    "loops": ["loops"],
    "approvals": ["approvals", "tools.NAME.approval"],
    "tools": ["tools"],
    "mcp": ["mcp_servers"],
    "masking": ["pii"],
    "context": ["context"],
    "fallback": ["outage", "alerts", "models.NAME.fallback", "models.NAME.timeout_ms"],
    "cache": ["cache", "models.NAME.cache"],
    "routing": ["models.NAME.route"],
    "embeddings": ["embedder", "stores.vectors"],
    "knowledge": ["knowledge"],
    "prompts": ["prompts_dir"],
    "evals": ["evals"],
    "shadow": ["models.NAME.shadow"],
    "reports": ["telemetry.review_sample"],
    "tracing": ["record", "telemetry"],
    "clickhouse": ["stores.receipts"],
    "scaling": ["stores"],
    "deployment": ["key_budget", "gateway"],
}


def _rows(name: str, kind: inspect.Type, default: str) -> Iterator[tuple[str, str, str]]:
    choices = [each for each in getattr(kind, "types", [kind]) if not isinstance(each, inspect.NoneType)]
    plain, below = [], []
    for choice in choices:
        inner = getattr(choice, "value_type", None) or getattr(choice, "item_type", None)
        if isinstance(choice, inspect.StructType):
            below += [row for field in choice.fields for row in _field_rows(f"{name}.", field)]
        elif inner and any(isinstance(each, inspect.StructType) for each in getattr(inner, "types", [inner])):
            below += _rows(name + (".NAME" if isinstance(choice, inspect.DictType) else "[]"), inner, "")
        else:
            plain.append(describe(choice, bounds=False))
    if plain:
        yield name, " or ".join(plain), default
    yield from below


def _field_rows(prefix: str, field: inspect.Field) -> Iterator[tuple[str, str, str]]:
    unset = field.default in (msgspec.NODEFAULT, None, (), "") or isinstance(field.default, msgspec.Struct)
    default = "required" if field.required else "" if unset else f"`{msgspec.json.encode(field.default).decode()}`"
    return _rows(prefix + field.encode_name, field.type, default.replace('"', ""))


def settings() -> str:
    lines = []
    for field in inspect.type_info(Settings).fields:
        for name, value, default in _field_rows("", field):
            page = next((page for page, starts in PAGES.items() if f"{name}.".startswith(tuple(starts))), None)
            lines.append(f"| `{name}` | {value} | {default} | {f'[{page}]({page}.md)' if page else 'above'} |\n")
    return f"{NOTICE}\n{SETTINGS}{''.join(lines)}"


def _helps(command: click.Command, context: click.Context) -> Iterator[str]:
    if not isinstance(command, click.Group):
        yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    else:
        for name in command.list_commands(context):
            below = command.get_command(context, name)
            yield from _helps(below, click.Context(below, context, name))


def commands() -> str:
    context = click.Context(main, info_name="rienda", terminal_width=110)
    return f"{NOTICE}\n# Commands\n\n{COMMANDS}\n" + "\n".join(_helps(main, context))


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    (folder / "settings.md").write_text(settings(), "utf-8")
    (folder / "commands.md").write_text(commands(), "utf-8")
