"""`rienda knowledge`."""

import asyncio
import codecs
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rienda import embedding
from rienda.cli.group import Group
from rienda.cli.options import json_option, open_services, require_admin, with_policy
from rienda.cli.output import confirm, console, emit, print_table, printable
from rienda.core.call import Caller
from rienda.knowledge import Result, searches
from rienda.knowledge.setup import library_path, require_all
from rienda.policy import Policy
from rienda.policy.knowledge import MAX_RESULTS

if TYPE_CHECKING:
    from rich.progress import Progress

    from rienda.knowledge.indexer import Indexer
    from rienda.knowledge.intake import Outcome
    from rienda.knowledge.library import Library

LEVEL = click.IntRange(0, 10**6)
PATH = click.Path(path_type=Path, readable=False)


def _department(context: click.Context, option: click.Parameter, name: str) -> str:
    if not 0 < len(name.strip()) <= 256 or not name.isprintable():
        raise click.BadParameter("a department's name is 1 to 256 printable characters.")
    return name


def _encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name} is not an encoding. Try utf-16, cp1252 or cp949.") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else codecs.lookup(name).name


@contextmanager
def _library(policy: Policy) -> Iterator["Library"]:
    require_all(policy)
    from rienda.knowledge.library import Library, faults
    from rienda.store.folder import prepare

    prepare(policy.data_path)
    with faults(path := library_path(policy)), closing(Library(path)) as library:
        yield library


@asynccontextmanager
async def _indexer(policy: Policy, library: "Library") -> AsyncIterator["Indexer"]:
    from rienda.knowledge.indexer import Indexer

    # Only a provider's embeddings need the guards.
    async with open_services(policy, calls_models=bool(policy.embedder.model)) as services:
        yield Indexer(services, library)


def _progress() -> "Progress":
    from rich.progress import MofNCompleteColumn, Progress

    screen = console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=screen, transient=True, redirect_stdout=False, disable=not screen.is_terminal)


async def _embed(policy: Policy, library: "Library", indexer: "Indexer") -> int:
    await indexer.catch_up()  # labels and removals don't wait for the embedder
    if count := library.count_unembedded():
        embedding.prepare(policy)
        with _progress() as progress:
            bar = progress.add_task("Embedding passages", total=count)
            await indexer.embed(lambda done: progress.advance(bar, done))
    return count


def _tell(outcome: "Outcome", as_json: bool, progress: "Progress | None" = None) -> None:
    source = outcome.source.encode(errors="replace").decode()
    if as_json:
        emit({"source": source, "status": outcome.status, "reason": outcome.reason or None})
    if outcome.reason or (not as_json and outcome.status in ("relabelled", "removed")):
        line = printable(f"{outcome.status.capitalize()}: {source} {outcome.reason}".rstrip() + ".")
        (progress.console if progress else console(stderr=True)).print(line, soft_wrap=True)


@click.group(cls=Group, default="list")
def knowledge() -> None:
    """Add, search, list and remove documents."""


@knowledge.command()
@click.argument("paths", nargs=-1, required=True, type=PATH)
@click.option("--department", required=True, callback=_department, help="The one department that may read them.")
@click.option("--security-level", required=True, type=LEVEL, help="The least clearance that may read them.")
@click.option("--encoding", default="utf-8", callback=_encoding, help="Of the text files [default: utf-8].")
@json_option
@with_policy
def add(
    policy: Policy, paths: tuple[Path, ...], department: str, security_level: int, encoding: str, as_json: bool
) -> None:
    """Add files and folders, or bring them up to date.

    It reads text, Markdown, HTML, PDF, Word, CSV and JSON Lines. A document whose file has left a folder is removed.
    The exit code is 1 if a file could not be read; the others still go in.
    """
    require_admin("add documents")
    counts: Counter[str] = Counter()

    async def run(library: "Library") -> int:
        from rienda.knowledge.intake import Intake, locate, walk
        from rienda.knowledge.library import Label

        intake, roots = Intake(library, Label.of(department, security_level), encoding), [*map(locate, paths)]
        async with _indexer(policy, library) as indexer:
            indexer.confirm_home()
            with _progress() as progress:
                bar = progress.add_task("Reading files", total=sum(1 for root in roots for _ in walk(root)))
                for outcome in (outcome for root in roots for outcome in intake.add(root)):
                    counts[outcome.status] += 1
                    _tell(outcome, as_json, progress)
                    progress.advance(bar)
                    await asyncio.sleep(0)  # where Ctrl-C takes effect
            return await _embed(policy, library, indexer)

    with _library(policy) as library:
        embedded = asyncio.run(run(library))
    if not counts.keys() - {"skipped"}:
        raise click.ClickException("There is no document to add there. `rienda knowledge add --help` lists the kinds.")
    if not as_json:
        files = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        click.echo(f"Files: {files}. Passages embedded: {embedded:,}.")
    if counts["failed"]:
        raise SystemExit(1)


@knowledge.command()
@click.argument("paths", nargs=-1, required=True, type=PATH)
@json_option
@with_policy
def remove(policy: Policy, paths: tuple[Path, ...], as_json: bool) -> None:
    """Remove documents, or all those under a folder. The files themselves are left alone."""
    require_admin("remove documents")
    if not library_path(policy).exists():
        raise click.ClickException("There are no documents yet, so there is nothing to remove.")

    async def catch_up(library: "Library") -> None:
        async with _indexer(policy, library) as indexer:
            await indexer.catch_up()

    with _library(policy) as library:
        from rienda.knowledge.intake import Outcome, is_text, locate

        named = [str(locate(path)) for path in paths]
        unknown = [path for path in named if not is_text(path) or not any(library.documents(path))]
        for document in (each for path in named if path not in unknown for each in library.documents(path)):
            library.remove(document.source)
            _tell(Outcome(document.source, "removed"), as_json)
        for path in filter(is_text, named):
            library.unmark(path)
        asyncio.run(catch_up(library))
    if unknown:
        raise click.ClickException(
            f"No document is at or under {printable(', '.join(unknown))}: see `rienda knowledge list`."
        )


@knowledge.command("list")
@json_option
@with_policy
def list_documents(policy: Policy, as_json: bool) -> None:
    """List the documents and their labels."""
    require_admin("list documents")
    rows: list[tuple[str, str, int, int]] = []
    if library_path(policy).exists():
        with _library(policy) as library:
            rows = [(each.source, each.department, each.level, each.passages) for each in library.documents()]
            if waiting := library.count_unembedded():
                click.echo(f"{waiting:,} passages are not embedded yet. `rienda knowledge add` goes on.", err=True)
    if as_json:
        emit(*[dict(zip(("source", "department", "security_level", "passages"), row, strict=True)) for row in rows])
    else:
        print_table(["Source", "Department", "Level>", "Passages>"], rows, "No documents yet: `rienda knowledge add`.")


@knowledge.command()
@click.argument("words", nargs=-1, required=True, metavar="QUERY")
@click.option("--department", required=True, callback=_department, help="Search as a caller of this department,")
@click.option("--clearance", "--security-level", required=True, type=LEVEL, help="and with this clearance.")
@click.option("--limit", type=click.IntRange(1, MAX_RESULTS), help="How many passages [default: knowledge.limit].")
@json_option
@with_policy
def search(
    policy: Policy, words: tuple[str, ...], department: str, clearance: int, limit: int | None, as_json: bool
) -> None:
    """Show what a caller would find."""
    require_admin("search under a department and clearance of their choice")

    async def run() -> list[Result]:
        async with open_services(policy, calls_models=True) as services:
            caller = Caller(department=department.strip(), clearance=clearance)
            return await searches.search(services, caller, " ".join(words), limit)

    results = asyncio.run(run())
    for result in results:
        if as_json:
            emit(result)
        else:
            place = ", ".join(filter(None, [result.source, result.location]))
            click.secho(printable(f"{result.score:.2f}  {place}"), bold=True)
            click.echo(printable(result.text) + "\n")
    if not results:
        click.echo(f"There is no document that {department} may read with clearance {clearance}.", err=True)


@knowledge.command()
@json_option
@with_policy
def reindex(policy: Policy, as_json: bool) -> None:
    """Index the documents again, after a change of embedder or vector store. It needs none of their files."""
    require_admin("reindex documents")

    async def run(library: "Library") -> int:
        embedding.prepare(policy)
        async with _indexer(policy, library) as indexer:
            await indexer.start_afresh()
            return await _embed(policy, library, indexer)

    with _library(policy) as library:
        embedded = asyncio.run(run(library))
    confirm(as_json, {"embedded": embedded}, f"Indexed again. Passages embedded: {embedded:,}.")
