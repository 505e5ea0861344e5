"""`rienda tickets`."""

import click

from rienda.cli.group import Group
from rienda.cli.options import json_option, require_admin, with_services
from rienda.cli.output import confirm, emit, print_table, show_time
from rienda.services import Services
from rienda.store.tickets import Tickets


@click.group(cls=Group, default="list")
def tickets() -> None:
    """List and close outage tickets."""


@tickets.command("list")
@click.option("--all", "closed_too", is_flag=True, help="Closed tickets too.")
@json_option
@with_services
async def list_tickets(services: Services, closed_too: bool, as_json: bool) -> None:
    """List the open tickets, newest first."""
    found = await Tickets(services.database).latest(closed_too=closed_too)
    if as_json:
        return emit(*[ticket.public() for ticket in found])
    rows = [
        (each.id, each.count, show_time(each.opened), show_time(each.last_seen), each.closed and "closed", each.reason)
        for each in found
    ]
    print_table(["Id>", "Calls>", "Opened", "Last seen", "", "Reason"], rows, "No open tickets.")


@tickets.command()
@click.argument("ticket_id", metavar="ID", type=int)
@json_option
@with_services
async def close(services: Services, ticket_id: int, as_json: bool) -> None:
    """Close a ticket. If the outage goes on, its next call opens another."""
    require_admin("close a ticket")
    if not await Tickets(services.database).close(ticket_id, services.now()):
        raise click.ClickException(f"There is no open ticket {ticket_id}. `rienda tickets list` shows them.")
    confirm(as_json, {"id": ticket_id, "closed": True}, f"Closed ticket {ticket_id}.")
