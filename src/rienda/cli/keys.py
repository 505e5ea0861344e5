"""`rienda keys`."""

import click
import msgspec

from rienda.cli.group import Group
from rienda.cli.options import DOLLARS, json_option, require_admin, with_services
from rienda.cli.output import confirm, emit, print_table, show_time
from rienda.core.money import dollars, nano, show_money
from rienda.services import Services
from rienda.store.keys import Key

_RATE = click.IntRange(1, 10**12)


@click.group(cls=Group, default="list")
def keys() -> None:
    """Create, list and revoke Rienda keys."""


@keys.command()
@click.argument("name")
@click.option("--department", default="", help="Whose documents it may search, and who its costs are booked to.")
@click.option("--clearance", type=click.IntRange(0, 10**6), help="The highest security level that it may read.")
@click.option("--daily-cost", type=DOLLARS, help="Its budget for a day, in UTC [default: key_budget.daily_cost].")
@click.option("--requests-per-minute", type=_RATE, help="[default: key_budget.requests_per_minute]")
@click.option("--tokens-per-minute", type=_RATE, help="Input and output [default: key_budget.tokens_per_minute].")
@click.option("--admin", is_flag=True, help="It may approve, resume, resolve and see the dashboard.")
@click.option("--delegate", is_flag=True, help="It may name the end user for whom it acts.")
@json_option
@with_services
async def create(
    services: Services,
    name: str,
    department: str,
    clearance: int | None,
    daily_cost: float | None,
    requests_per_minute: int | None,
    tokens_per_minute: int | None,
    admin: bool,
    delegate: bool,
    as_json: bool,
) -> None:
    """Create a key, and print it once."""
    require_admin("create a key")
    daily = None if daily_cost is None else nano(daily_cost)
    key = Key(name, services.now(), department.strip(), clearance, daily, admin, delegate)
    key.requests_per_minute, key.tokens_per_minute = requests_per_minute, tokens_per_minute
    token = await services.keys.create(key)
    if as_json:
        emit({"name": name, "key": token})
    else:
        click.echo(token)
        click.echo("Keep it now: only its hash is stored.", err=True)


def _public(key: Key) -> dict[str, object]:
    return msgspec.structs.asdict(key) | {"daily_cost": None if key.daily_cost is None else dollars(key.daily_cost)}


def _show_rates(key: Key) -> str:
    limits = {"requests": key.requests_per_minute, "tokens": key.tokens_per_minute}
    return ", ".join(f"{limit:,} {what}" for what, limit in limits.items() if limit) or "default"


@keys.command("list")
@json_option
@with_services
async def list_keys(services: Services, as_json: bool) -> None:
    """List the keys, without their secrets."""
    found = await services.keys.all()
    if as_json:
        return emit(*map(_public, found))
    rows = [
        (
            key.name,
            key.department,
            key.clearance,
            "default" if key.daily_cost is None else show_money(key.daily_cost),
            _show_rates(key),
            " ".join(flag for flag in ("admin", "delegate", "revoked") if getattr(key, flag)),
            show_time(key.created),
        )
        for key in found
    ]
    print_table(
        ["Name", "Department", "Clearance>", "A day>", "A minute>", "", "Created"],
        rows,
        "No keys yet: `rienda keys create NAME` makes one.",
    )


@keys.command()
@click.argument("name")
@json_option
@with_services
async def revoke(services: Services, name: str, as_json: bool) -> None:
    """Revoke a key. Running gateways refuse it within 2 s."""
    require_admin("revoke a key")
    if not await services.keys.revoke(name):
        raise click.ClickException(f"There is no key named {name}. `rienda keys list` shows them.")
    confirm(as_json, {"name": name, "revoked": True}, f"Revoked {name}.")
