"""`rienda receipts`."""

import click

from rienda.cli import story
from rienda.cli.options import POSITIVE, json_option, with_services
from rienda.cli.output import emit
from rienda.services import Services

ROWS = 50


@click.command()
@click.option("--run", "run_id", metavar="RUN", help="Only this run's, with its sub-agents'.")
@story.key_option
@click.option("--limit", type=POSITIVE, help=f"The last so many [default: {ROWS}; with --run or --json, all].")
@json_option
@with_services
async def receipts(services: Services, run_id: str | None, key: str | None, limit: int | None, as_json: bool) -> None:
    """List the record of each attempt, oldest first."""
    if run_id:
        tree = await services.runs.tree(await story.find_run(services, run_id, key))
        found, several = (await services.receipts.of(tree))[-(limit or 0) :], len(tree) > 1
    elif as_json and not limit:
        async for receipt in services.receipts.every():
            emit(receipt.public())
        return
    else:
        found, several = await services.receipts.latest(limit or ROWS), True
    if as_json:
        emit(*[receipt.public() for receipt in found])
    else:
        story.print_receipts(found, with_run=several)
