"""`rienda report`."""

import sys
from pathlib import Path

import click

from rienda.cli.options import inside_a_run, json_option, with_services
from rienda.cli.output import confirm, emit, print_table
from rienda.dashboard import prompt_files
from rienda.policy.section import nearest
from rienda.services import Services
from rienda.store.rollups import DAY, Rollups
from rienda.telemetry import reports, review
from rienda.telemetry.follower import Follower
from rienda.telemetry.tables import Table, as_csv

BATCH = 2000


async def caught_up(services: Services) -> Rollups:
    follower = services.shared(Follower)
    if not await follower.catch_up(1, BATCH):
        click.echo("Adding up the receipts that no gateway has counted yet…", err=True)
        await follower.catch_up(None, BATCH)
    return follower.rollups


def _print(table: Table) -> None:
    click.secho(f"\n{table.title}", bold=True)
    headings = [f"{column.heading}>" if column.is_figure else column.heading for column in table.columns]
    print_table(headings, table.shown(), table.empty)
    if table.note and table.rows:
        click.secho(table.note, dim=True)


@click.command()
@click.argument("period", type=click.Choice(list(reports.COVERS), case_sensitive=False), default="daily")
@click.option("--section", metavar="NAME", help="Only this table.")
@click.option("--csv", "csv", is_flag=True, help="Print CSV, in which no text can act as a formula.")
@click.option(
    "--cases",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.jsonl",
    help="Add the week's low-scoring searches to this evaluation suite.",
)
@json_option
@with_services
async def report(
    services: Services, period: reports.Period, section: str | None, csv: bool, cases: Path | None, as_json: bool
) -> None:
    """Daily: errors, cost and stops. Weekly: weak searches and masking. Monthly: evaluation gaps and the cost trend."""
    if csv and (as_json or cases):
        raise click.UsageError("--csv goes with neither --json nor --cases.")
    if cases:
        if period != "weekly":
            raise click.UsageError("--cases goes with the weekly report.")
        added = await review.add_cases(services, services.now() - 7 * DAY, cases)
        return confirm(as_json, {"added": added, "file": str(cases)}, f"New cases in {cases}: {added}.")

    await caught_up(services)
    prompts = prompt_files(services.policy) if period == "monthly" else []
    tables = await reports.report(services, period, not inside_a_run(), prompts)
    if section and section not in (names := [table.name for table in tables]):
        raise click.UsageError(f"The {period} report has no section {section}. {nearest(section, names)}")
    tables = [table for table in tables if section in (None, table.name)]
    if csv:
        sys.stdout.buffer.write(as_csv(tables))
    elif as_json:
        for table in tables:
            emit(*table.records())
    else:
        click.echo(f"The {period} report, for {reports.COVERS[period]}")
        for table in tables:
            _print(table)
