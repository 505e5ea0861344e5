"""`rienda unknowns`."""

import click

from rienda.cli.approvals import hide_from_agents, visible
from rienda.cli.group import Group
from rienda.cli.options import json_option, require_admin, with_services
from rienda.cli.output import confirm, emit, print_table, show_time
from rienda.services import Services
from rienda.store.unknowns import Unknowns


@click.group(cls=Group, default="list")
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
        return emit(*[unknown.public() for unknown in found])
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
    outcome = "happened" if happened else "did not happen, and may be run again"
    confirm(as_json, unknown.public() | {"happened": happened}, f"{visible(unknown.tool)} {outcome}.")
