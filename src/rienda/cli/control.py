"""`rienda stop` and `rienda resume`."""

import click

from rienda.cli import story
from rienda.cli.options import DOLLARS, json_option, require_admin, with_services
from rienda.cli.output import confirm, plural
from rienda.core.errors import Reason
from rienda.core.money import nano
from rienda.core.run import Run
from rienda.services import Services

run_argument = click.argument("run_id", metavar="[RUN]", required=False)


def _one_or_all(run_id: str | None, everything: bool) -> None:
    if bool(run_id) == everything:
        raise click.UsageError("Name one run, or give --all.")


async def _report(services: Services, run: Run, as_json: bool, verb: str) -> None:
    run = await story.find_run(services, run.id, run.owner)
    confirm(as_json, run.public(services.now()), f"{verb} {run.id}: {story.spending(run)}.")


@click.command()
@run_argument
@click.option("--all", "everything", is_flag=True, help="Every run, and each new one until `rienda resume --all`.")
@story.key_option
@json_option
@with_services
async def stop(services: Services, run_id: str | None, everything: bool, key: str | None, as_json: bool) -> None:
    """Stop a run and its sub-agents at once, open streams included."""
    _one_or_all(run_id, everything)
    if run_id:
        await services.runs.stop(run := await story.find_run(services, run_id, key))
        return await _report(services, run, as_json, "Stopped")
    await services.runs.stop_all()
    confirm(as_json, {"all_stopped": True}, "Stopped every run. New ones are refused too, until `rienda resume --all`.")


@click.command()
@run_argument
@click.option("--all", "everything", is_flag=True, help="Every stopped run, and the effect of `rienda stop --all`.")
@click.option("--add-cost", type=DOLLARS, default=0, help="Raise its budget by this much.")
@story.key_option
@json_option
@with_services
async def resume(
    services: Services, run_id: str | None, everything: bool, add_cost: float, key: str | None, as_json: bool
) -> None:
    """Lift any stop. A spent count or deadline starts again; money is added only by --add-cost."""
    _one_or_all(run_id, everything)
    require_admin("resume a run")
    if run_id:
        await services.runs.resume(run := await story.find_run(services, run_id, key), nano(add_cost))
        await _report(services, run, as_json, "Resumed")
        if run.stop and run.stop.reason is Reason.COST and not add_cost:
            click.echo("It was out of money, and will stop again unless you give --add-cost.", err=True)
        return
    resumed = await services.runs.resume_all(nano(add_cost))
    confirm(as_json, {"all_stopped": False, "resumed": resumed}, f"Resumed {plural(resumed, 'run')}.")
