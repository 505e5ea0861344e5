"""`rienda approvals`."""

import json
from collections.abc import Sequence

import click

from rienda.cli.group import Group
from rienda.cli.options import inside_a_run, json_option, require_admin, with_services
from rienda.cli.output import confirm, emit, print_table, show_duration
from rienda.services import Services
from rienda.store.approvals import Approval, Approvals
from rienda.store.unknowns import Unknown


@click.group(cls=Group, default="list")
def approvals() -> None:
    """List, approve and deny the tool calls that wait for a person."""


def visible(arguments: str) -> str:
    """Characters that would hide or reorder text are shown as JSON escapes, since the reader must see them all."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in arguments)


def hide_from_agents(calls: Sequence[Approval | Unknown]) -> None:
    """Inside a run it is an agent that reads, and the arguments may be another's."""
    for call in calls if inside_a_run() else ():
        call.arguments = call.user = ""


@approvals.command("list")
@json_option
@with_services
async def list_approvals(services: Services, as_json: bool) -> None:
    """List the waiting calls, with their exact arguments."""
    waiting = await services.shared(Approvals).pending()
    hide_from_agents(waiting)
    if as_json:
        return emit(*[approval.public() for approval in waiting])
    rows = [
        (each.id, each.run_id, each.tool, visible(each.arguments), show_duration((each.expires - services.now()) * 1e3))
        for each in waiting
    ]
    print_table(["Id", "Run", "Tool", "Arguments", "Expires in>"], rows, "No call is waiting for approval.")


async def _decide(services: Services, approval_id: str, approved: bool, as_json: bool) -> None:
    require_admin("approve or deny a call")
    approval = await services.shared(Approvals).decide(approval_id, approved)
    call = f"{visible(approval.tool)} {visible(approval.arguments)}"
    confirm(as_json, approval.public() | {"approved": approved}, f"{'Approved' if approved else 'Denied'} {call}")


@approvals.command()
@click.argument("approval_id", metavar="ID")
@json_option
@with_services
async def approve(services: Services, approval_id: str, as_json: bool) -> None:
    """Let one call go ahead, once, with the arguments that are listed."""
    await _decide(services, approval_id, True, as_json)


@approvals.command()
@click.argument("approval_id", metavar="ID")
@json_option
@with_services
async def deny(services: Services, approval_id: str, as_json: bool) -> None:
    """Refuse one call."""
    await _decide(services, approval_id, False, as_json)
