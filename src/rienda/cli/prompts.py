"""`rienda prompts`."""

from typing import IO, Any

import click
import msgspec

from rienda.cli.common import config_file, config_option, emit, json_option, print_table, printable, with_policy
from rienda.policy import Policy, load_policy
from rienda.policy.prompts import split_label
from rienda.prompts import changes
from rienda.prompts.library import Library
from rienda.prompts.prompt import Prompt

since_option = click.option("--since", metavar="REVISION", help="The Git revision to compare with.")
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.group(invoke_without_command=True)
@json_option
@config_option
@click.pass_context
def prompts(context: click.Context, config: str | None, as_json: bool) -> None:
    """List, render and compare prompt files. With no command, list them."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"config": config, "as_json": as_json}}
    else:
        _list(load_policy(config_file(config)), as_json)


@prompts.command("list")
@json_option
@with_policy
def list_prompts(policy: Policy, as_json: bool) -> None:
    """List every version of every prompt."""
    _list(policy, as_json)


def _list(policy: Policy, as_json: bool) -> None:
    library = Library.of(policy)
    rows: list[dict[str, Any]] = [
        _identity(prompt)
        | {"default": prompt is library.find(prompt.name), "draft": prompt.file.draft}
        | {"variables": sorted(prompt.variables), "file": str(prompt.path)}
        for prompt in library.all()
    ]
    if as_json:
        for row in rows:
            emit(row)
    else:
        print_table(
            ["Name", "Version", "", "Model", "Variables", "Hash", "File"],
            [
                (
                    *(row["name"], row["version"], "default" if row["default"] else "draft" * row["draft"]),
                    *(row["model"], ", ".join(row["variables"]), row["hash"], row["file"]),
                )
                for row in rows
            ],
            f"There are no prompt files in {library.folder.path}.",
        )
    for fault in library.faults.values():
        click.echo(f"Fault: {printable(fault.message)}", err=True)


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
    pairs: list[tuple[Prompt | None, Prompt | None]]
    if name and (old or "@" in name):
        name, labelled = split_label(name)
        versions = [version and version.rpartition("@")[2] for version in ([labelled, old] if labelled else [old, new])]
        pairs = [(library.get(name, versions[0]), library.get(name, versions[1]))]
    else:
        found = changes.changed(library, changes.earlier(library, since))
        pairs = [pair for pair in found if not name or any(each and each.name == name for each in pair)]
        own = [prompt for prompt in library.all() if prompt.name == name]
        if name and not since and not any(before for before, _ in pairs) and len(own) > 1:
            pairs = [(own[-2], own[-1])]
        elif name and not own and not pairs:
            library.get(name)  # says which names there are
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
        emit({"problem": problem}) if as_json else click.echo(printable(problem))
    if found:
        raise SystemExit(1)
    if not as_json:
        click.echo(f"Checked {len(library.all())} prompt versions: no problems.")
