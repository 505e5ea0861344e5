"""`rienda unknowns`."""

import click

from rienda.cli.approvals import hide_from_agents, visible
from rienda.cli.common import emit, json_option, print_table, require_admin, show_time, with_services
from rienda.services import Services
from rienda.store.unknowns import Unknowns


@click.group()
def unknowns() -> None:
    """List and resolve side effects whose outcome nobody knows."""


@unknowns.command("list")
@json_option
@with_services
async def list_unknowns(services: Services, as_json: bool) -> None:
    """List the calls that may or may not have happened."""
    found = await services.shared(Unknowns).open()
    hide_from_agents(found)
    if as_json:
        for unknown in found:
            emit(unknown.public())
        return
    rows = [(each.id, show_time(each.at), each.run_id, each.tool, visible(each.arguments)) for each in found]
    print_table(["Id", "When", "Run", "Tool", "Arguments"], rows, "The outcome of every call is known.")


@unknowns.command()
@click.argument("unknown_id", metavar="ID")
@click.option("--happened", is_flag=True, help="It took effect: a repeat is answered `ok`, and not run.")
@click.option("--did-not", is_flag=True, help="It had no effect: it may be run again.")
@json_option
@with_services
async def resolve(services: Services, unknown_id: str, happened: bool, did_not: bool, as_json: bool) -> None:
    """Say what became of a call, once you have looked."""
    require_admin("resolve an unknown outcome")
    if happened == did_not:
        raise click.UsageError("Give either --happened or --did-not.")
    unknown = await services.shared(Unknowns).resolve(unknown_id, happened)
    if as_json:
        emit(unknown.public() | {"happened": happened})
    else:
        click.echo(f"{visible(unknown.tool)} " + ("happened." if happened else "did not happen, and may be run again."))
