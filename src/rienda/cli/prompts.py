"""`rienda prompts`."""

from typing import IO, Any

import click
import msgspec

from rienda.cli.group import Group
from rienda.cli.options import json_option, with_policy
from rienda.cli.output import confirm, emit, plural, print_table, printable
from rienda.policy import Policy
from rienda.policy.prompts import split_label
from rienda.prompts import changes
from rienda.prompts.library import Library
from rienda.prompts.prompt import Prompt

since_option = click.option("--since", metavar="REVISION", help="The Git revision to compare with.")
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.group(cls=Group, default="list")
def prompts() -> None:
    """List, render and compare prompt files."""


@prompts.command("list")
@json_option
@with_policy
def list_prompts(policy: Policy, as_json: bool) -> None:
    """List every version of every prompt."""
    library = Library.of(policy)
    rows: list[dict[str, Any]] = [
        _identity(prompt)
        | {"default": prompt is library.find(prompt.name), "draft": prompt.file.draft}
        | {"variables": sorted(prompt.variables), "file": str(prompt.path)}
        for prompt in library.all()
    ]
    if as_json:
        emit(*rows)
    else:
        headings = ["Name", "Version", "", "Model", "Variables", "Hash", "File"]
        print_table(headings, map(_cells, rows), f"There are no prompt files in {library.folder.path}.")
    for fault in library.faults.values():
        click.echo(f"Fault: {printable(fault.message)}", err=True)


def _cells(row: dict[str, Any]) -> list[object]:
    standing = "default" if row["default"] else "draft" if row["draft"] else ""
    return [row["name"], row["version"], standing, row["model"], ", ".join(row["variables"]), row["hash"], row["file"]]


def _identity(prompt: Prompt) -> dict[str, Any]:
    file = prompt.file
    return {
        "name": file.name,
        "version": file.version,
        "hash": prompt.hash,
        "model": file.model,
        "temperature": file.temperature,
    }


@prompts.command()
@click.argument("name", metavar="NAME[@VERSION]")
@click.argument("values", nargs=-1, metavar="[VARIABLE=TEXT]...")
@click.option("--version", help="[default: the highest]")
@click.option("--var", "more", multiple=True, metavar="VARIABLE=TEXT", help="The same as the argument.")
@click.option(
    "--variables", type=click.File("rb"), help="A file with a JSON object of variables; - for standard input."
)
@json_option
@with_policy
def render(
    policy: Policy,
    name: str,
    values: tuple[str, ...],
    version: str | None,
    more: tuple[str, ...],
    variables: IO[bytes] | None,
    as_json: bool,
) -> None:
    """Print a prompt's messages, as a model would get them before masking."""
    try:
        given = msgspec.json.decode(variables.read().decode("utf-8-sig"), type=dict[str, Any]) if variables else {}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise click.BadParameter(f"it must hold a JSON object in UTF-8: {error}.", param_hint="--variables") from None
    for pair in values + more:
        variable, equals, text = pair.partition("=")
        if not equals:
            raise click.UsageError(f"Give a variable as NAME=TEXT, not as {pair!r}.")
        given[variable] = text
    name, labelled = split_label(name)
    prompt = Library.of(policy).as_saved(name, version or labelled)
    messages = prompt.render(given)
    if as_json:
        emit(_identity(prompt) | {"messages": [{"role": role, "content": text} for role, text in messages]})
        return
    for role, text in messages:
        click.secho(f"[{role}]", bold=True)
        click.echo(text)


def _version(library: Library, name: str, version: str | None) -> Prompt:
    """The version may be given as NAME@VERSION too."""
    return library.get(name, version and version.rpartition("@")[2])


@prompts.command()
@click.argument("name", required=False)
@click.argument("old", required=False)
@click.argument("new", required=False)
@since_option
@json_option
@with_policy
def diff(policy: Policy, name: str | None, old: str | None, new: str | None, since: str | None, as_json: bool) -> None:
    """Show what has changed between two versions of a prompt or, with none given, the newest change."""
    library = Library.of(policy)
    for fault in library.faults.values():
        if name in (None, fault.name):
            raise click.ClickException(fault.message)
    if name and "@" in name:
        name, old, new = *split_label(name), old
    if name and old:
        pairs: list[changes.Change] = [(_version(library, name, old), _version(library, name, new))]
    else:
        pairs = changes.newest(library, name, since)
    for before, after in pairs:
        lines = changes.diff(before, after)
        if as_json:
            emit({"old": before and _identity(before), "new": after and _identity(after), "diff": "\n".join(lines)})
            continue
        for line in lines or ["The two versions have the same text and settings."]:
            click.secho(printable(line), fg=_COLOURS.get(line[0]))
    if not pairs and not as_json:
        click.echo("No change.")


@prompts.command()
@since_option
@click.option("--accept", is_flag=True, help="For a folder outside Git: take each version's present text as its own.")
@json_option
@with_policy
def check(policy: Policy, since: str | None, accept: bool, as_json: bool) -> None:
    """Exit 1 if a file has a fault, or if its text has changed and its version hasn't."""
    library = Library.of(policy)
    if not library.folder.path.is_dir():
        raise click.ClickException(f"There is no folder {library.folder.path}. `prompts_dir` says where prompts are.")
    if accept:
        changes.accept(library)
    found = changes.problems(library, policy, since)
    for problem in found:
        confirm(as_json, {"problem": problem}, problem)
    if found:
        raise SystemExit(1)
    if not as_json:
        click.echo(f"Checked {plural(len(library.all()), 'prompt version')}: no problems.")
