"""`rienda check`."""

import asyncio
import os

import click

from rienda.assembly import CAPABILITIES
from rienda.cli.options import json_option, with_policy
from rienda.cli.output import emit
from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.money import nano, show_money
from rienda.policy import Policy
from rienda.policy.models import BUILT_IN
from rienda.providers.catalog import Catalog
from rienda.wire import WIRES


def _limit(dollars: float | None) -> str:
    return "no limit" if dollars is None else show_money(nano(dollars))


async def _models(policy: Policy) -> list[str]:
    catalog, lines = Catalog(policy), []
    for name, model in policy.models.items():
        if model.route:
            continue
        wire = next(wire for wire in WIRES.values() if wire.name in policy.protocols_of(name))
        try:
            target = await catalog.target(name, wire, Caller())
        except Refusal as refusal:
            policy.fail(("models", name), f"can't be used. {refusal.message}")
        rates = target.price.rates(0)
        lines.append(
            f"Model {name}: at {target.provider}, ${rates.input:g} in and ${rates.output:g} out per million tokens."
        )
    return lines


def _data(policy: Policy) -> str:
    folder = policy.data_path
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        policy.fail(("data_dir",), f"is {folder}, which can't be written. Set it to a folder that can.")
    kept = "This machine's receipts" if policy.stores.state else "The ledger and receipts"
    return f"{kept} are kept in {folder}."


def _credentials(policy: Policy) -> list[str]:
    return [
        f"Provider {name}: ${provider.api_key_env} is not set, so each caller's own credential is passed on."
        for name, provider in (policy.providers or BUILT_IN).items()
        if provider.api_key_env and not os.environ.get(provider.api_key_env)
    ]


@click.command()
@json_option
@with_policy
def check(policy: Policy, as_json: bool) -> None:
    """Validate the settings, and say what they will do."""
    per_run, per_day = policy.task_budget.max_estimated_cost, policy.key_budget.daily_cost
    notes = [
        f"Budgets: {_limit(per_run)} a run, {_limit(per_day)} a key a day.",
        *(["Mode is `observe`: budgets and loop stops are recorded, not applied."] if policy.mode == "observe" else []),
        _data(policy),
        *asyncio.run(_models(policy)),
        *_credentials(policy),
    ]
    for capability in CAPABILITIES:
        if checker := getattr(capability, "check", None):
            notes += checker(policy)
    if as_json:
        return emit({"ok": True, "file": policy.file and str(policy.file), "notes": notes})
    click.secho(
        f"{policy.file} is valid." if policy.file else "There is no rienda.yaml, so the defaults apply.", bold=True
    )
    click.echo("\n".join(notes))
