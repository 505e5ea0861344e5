"""`rienda eval`."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, get_args

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from rienda.assembly import open_engine
from rienda.cli.options import DOLLARS, SHARE, json_option, with_policy
from rienda.cli.output import console, emit, printable
from rienda.evals import reports
from rienda.evals.suite import MAX_REPEATS, Match, Suite, load_suite, suites_at
from rienda.evals.verdict import Verdict
from rienda.policy import Policy
from rienda.sdk.evaluation import Evaluation

OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command("eval")
@click.argument("paths", metavar="SUITE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--prompt", metavar="NAME[@VERSION]", help="The prompt to test.")
@click.option("--callable", metavar="MODULE:FUNCTION", help="The Python function to test.")
@click.option("--model", help="In place of the prompt's own; alone, the model to test.")
@click.option("--judge", metavar="MODEL", help="The model that scores judged checks.")
@click.option("--threshold", type=SHARE, help="The lowest pass rate that passes [default: 1].")
@click.option("--match", type=click.Choice(get_args(Match)), help="How `expected` is compared [default: equals].")
@click.option("--repeat", type=click.IntRange(1, MAX_REPEATS), help="Run each case this many times.")
@click.option("--max-cost", type=DOLLARS, help="The budget of each suite [default: evals.max_cost].")
@click.option("--concurrency", type=click.IntRange(1, 1000), help="Cases at once [default: evals.concurrency].")
@click.option("--baseline", metavar="VERSION|FILE", help="Compare with this version of the prompt, or saved results.")
@click.option("--since", metavar="REVISION", help="Compare with the prompt as it was at this Git revision.")
@click.option("--save", type=OUTPUT, help="Save the results, as a baseline.")
@click.option("--junit", type=OUTPUT, help="Write JUnit XML.")
@click.option("--markdown", type=OUTPUT, help="Write a Markdown summary.")
@json_option
@with_policy
def evaluate(
    policy: Policy,
    paths: tuple[Path, ...],
    concurrency: int | None,
    baseline: str | None,
    since: str | None,
    save: Path | None,
    junit: Path | None,
    markdown: Path | None,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Run suites of cases, or a folder of YAML ones. Exit 1 on an error, under the threshold, or on a regression."""
    suites = [load_suite(file, **overrides) for path in paths for file in suites_at(path)]
    if len(suites) > 1 and (save or baseline):
        raise click.UsageError("--save and --baseline are for one suite at a time.")
    inputs = {path.resolve() for suite in suites for path in (suite.path, suite.cases_path)}
    if any(report and report.resolve() in inputs for report in (save, junit, markdown)):
        raise click.UsageError("A report can't be written over a suite. Give it another name.")

    async def run() -> tuple[list[Verdict], list[Verdict]]:
        verdicts = []
        async with open_engine(policy) as services:
            for suite in suites:
                with redirect_stdout(sys.stderr), _progress(suite) as progress:  # a callable may print
                    verdict = await Evaluation(services, suite, None, baseline, since, concurrency, progress).run()
                _show(verdict, as_json)
                verdicts.append(verdict)
            return verdicts, [await each.masked(services.mask) for each in verdicts if junit or markdown]

    verdicts, masked = asyncio.run(run())
    if save:
        _write(save, verdicts[0].as_baseline())
    if junit:
        _write(junit, reports.junit(masked))
    if markdown:
        _write(markdown, "\n".join(map(reports.markdown, masked)).encode())
    if any(verdict.reasons for verdict in verdicts):
        raise SystemExit(1)


@contextmanager
def _progress(suite: Suite) -> Iterator[Callable[[int, int], None]]:
    name = TextColumn("{task.description}", markup=False)
    columns = name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(*columns, console=console(stderr=True)) as bar:
        task = bar.add_task(printable(suite.name), total=None, visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=True)


def _show(verdict: Verdict, as_json: bool) -> None:
    if as_json:
        emit(*verdict.results, verdict.summary())
    else:
        click.echo(printable(reports.text(verdict)))


def _write(path: Path, contents: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    except OSError as error:
        raise click.ClickException(f"Can't write {path}: {error.strerror}.") from None
