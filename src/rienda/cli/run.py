"""`rienda run`."""

import os
import re
import sys
from typing import Any

import click

from rienda.cli import child, story
from rienda.cli.options import COUNT, DOLLARS, with_policy
from rienda.cli.output import printable, show_duration
from rienda.core.call import Caller
from rienda.core.hashing import new_id
from rienda.core.money import nano
from rienda.core.run import Limits
from rienda.gateway.identity import run_id
from rienda.gateway.server import BackgroundGateway
from rienda.policy import Policy

STOPPED = 3

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000, "": 1000}
_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|min|s|m|h|d|$) ?"


class Duration(click.ParamType):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip().lower()
        parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
        if (total := round(sum(float(number) * _MILLISECONDS[unit] for number, unit in parts))) <= 0:
            self.fail(f"{value} is not a length of time, such as 90s, 10m or 1h30m.", param, ctx)
        return total


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--max-cost", type=DOLLARS, help="The run's budget [default: task_budget's].")
@click.option("--deadline", type=Duration(), help="Such as 90s or 10m. Calls after it are stopped.")
@click.option("--max-tool-calls", type=COUNT, help="Tool calls after these are stopped.")
@click.option("--max-steps", type=COUNT, help="A step is a model call.")
@click.option("--name", help="The run's name. Using one again goes on with its budget.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@with_policy
def run(
    policy: Policy,
    max_cost: float | None,
    deadline: int | None,
    max_tool_calls: int | None,
    max_steps: int | None,
    name: str | None,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND, with its children, as one run, behind a gateway of its own.

    The exit code is the command's, or 3 if the run was stopped and the command said 0.
    """
    outer = os.environ.get("RIENDA_RUN")
    if outer and name:
        raise click.UsageError("Inside a run, --name would let an agent change another run's limits.")
    limits = Limits(None if max_cost is None else nano(max_cost), deadline, max_tool_calls, max_steps)
    caller = Caller(
        run_id=run_id(name or new_id("run")), parents=(outer,) if outer else (), upstreams=child.upstreams()
    )
    with BackgroundGateway(policy, confined_to=caller) as gateway:
        services = gateway.services
        ref = services.run_ref(caller)
        ref.limits = None if limits == Limits() else limits
        opened = gateway.wait_for(services.ledger.open(ref))
        began = services.now()
        if ref.observe:
            click.echo("Rienda: `mode` is `observe`, so this run's limits are recorded and not applied.", err=True)
        code = child.supervise(command, child.environment(policy, gateway.url, ref.id))
        gateway.wait_for(services.watch.quiet())
        tree = gateway.wait_for(services.runs.tree(opened))
        receipts = gateway.wait_for(services.receipts.of(tree))

    took = show_duration((services.now() - began) * 1000)
    click.secho(printable(f"\nRienda: run {ref.id} spent {story.spending(tree[0])}, in {took}."), err=True, bold=True)
    if receipts:
        story.print_totals(receipts, stderr=True)
    elif not code:
        click.echo(
            "No call reached Rienda. A client must get its URL from OPENAI_BASE_URL or ANTHROPIC_BASE_URL.", err=True
        )
    stopped = next((each for each in tree if each.stop), None)
    if stopped:
        click.echo(printable(story.way_on(stopped)), err=True)
    elif receipts and receipts[-1].stop and not ref.observe:  # the key's day is spent, which stops no run by itself
        click.echo("Stopped (cost): the daily budget is spent. It is key_budget.daily_cost in rienda.yaml.", err=True)
        stopped = tree[0]
    sys.exit(STOPPED if stopped and not code else code)
