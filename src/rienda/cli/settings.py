"""`rienda init` and `rienda check`."""

import asyncio
import os
from importlib.resources import files
from pathlib import Path

import click

from rienda.assembly import CAPABILITIES
from rienda.cli.common import config_file, config_option, emit, json_option, with_policy
from rienda.core.call import Caller
from rienda.core.errors import Refusal
from rienda.core.money import nano, show_money
from rienda.policy import Policy
from rienda.policy.load import DEFAULT_FILE
from rienda.policy.models import BUILT_IN
from rienda.providers.catalog import Catalog
from rienda.wire import WIRES


@click.command()
@config_option
@click.option("--force", is_flag=True, help="Replace a file that is there.")
def init(config: str | None, force: bool) -> None:
    """Write a commented rienda.yaml."""
    path = Path(config_file(config) or os.environ.get("RIENDA_CONFIG") or DEFAULT_FILE)
    try:
        with path.open("wb" if force else "xb") as file:
            file.write(files("rienda.policy").joinpath("template.yaml").read_bytes())
    except FileExistsError:
        raise click.ClickException(f"{path} is already there. Give --force to replace it.") from None
    except OSError as error:
        raise click.ClickException(f"Can't write {path}: {error.strerror}.") from None
    click.echo(f"Wrote {path}. Edit it, then run `rienda check` and `rienda serve`.")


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
        *["Mode is `observe`: budgets and loop stops are recorded, not applied."] * (policy.mode == "observe"),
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
