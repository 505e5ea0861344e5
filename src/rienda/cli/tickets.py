"""`rienda tickets`."""

import click

from rienda.cli.common import emit, json_option, print_table, require_admin, show_time, with_services
from rienda.services import Services
from rienda.store.tickets import Tickets


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and (not args[0].startswith("-") or args[0] in ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["list", *args])


@click.group(cls=_ListsByDefault)
def tickets() -> None:
    """List and close outage tickets. With no command, it lists them."""


@tickets.command("list")
@click.option("--all", "closed_too", is_flag=True, help="Closed tickets too.")
@json_option
@with_services
async def list_tickets(services: Services, closed_too: bool, as_json: bool) -> None:
    """List the open tickets, newest first."""
    found = await Tickets(services.database).latest(closed_too=closed_too)
    if as_json:
        for ticket in found:
            emit(ticket.public())
        return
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
    if as_json:
        emit({"id": ticket_id, "closed": True})
    else:
        click.echo(f"Closed ticket {ticket_id}.")
