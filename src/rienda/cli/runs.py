"""`rienda runs`."""

from collections.abc import AsyncIterator

import click

from rienda.cli import story
from rienda.cli.options import POSITIVE, json_option, with_services
from rienda.cli.output import emit, print_table, show_time
from rienda.core.money import show_money
from rienda.core.run import Run
from rienda.services import Services
from rienda.store.contents import Contents

PAGE = 1000
ROWS = 50
SHOWN_CHARACTERS = 500


async def _newest(services: Services, limit: int | None) -> AsyncIterator[Run]:
    left, cursor = limit or 2**62, 2**62
    while left and (page := await services.runs.latest(min(left, PAGE), cursor)):
        left, cursor = left - len(page), page[-1][0]
        for _, run in page:
            yield run


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@story.key_option
@click.option("--limit", type=POSITIVE, help=f"How many rows [default: {ROWS}; with --json, all].")
@click.option("--full", is_flag=True, help="Show recorded content whole.")
@json_option
@with_services
async def runs(
    services: Services, run_id: str | None, key: str | None, limit: int | None, full: bool, as_json: bool
) -> None:
    """List runs, newest first, or tell the story of RUN. Costs and counts include sub-agents."""
    now = services.now()
    if run_id and as_json:
        emit((await story.find_run(services, run_id, key)).public(now))
    elif run_id:
        tree = await services.runs.tree(await story.find_run(services, run_id, key))
        receipts = await services.receipts.of(tree)
        contents = await Contents(services.database).of([receipt.id for receipt in receipts[-(limit or ROWS) :]])
        story.tell(tree, receipts, now, limit or ROWS)
        story.print_contents(receipts, contents, None if full else SHOWN_CHARACTERS)
    elif as_json:
        async for run in _newest(services, limit):
            emit(run.public(now))
    else:
        rows = [
            (
                run.id,
                run.owner,
                show_time(run.started),
                story.state(run, now),
                run.model_calls,
                run.tool_calls,
                show_money(run.spent),
            )
            async for run in _newest(services, limit or ROWS)
        ]
        headings = ["Run", "Key", "Started", "Status", "Model calls>", "Tool calls>", "Cost>"]
        print_table(
            headings, rows, f"No runs yet in {services.folder}. Start `rienda serve`, and point an agent at it."
        )
    if not as_json and await services.runs.all_stopped():
        click.echo("\nEvery run is stopped, new ones too, until `rienda resume --all`.")
