"""`rienda breakeven`."""

from functools import partial

import click

from rienda.cli.options import Command, json_option, with_services
from rienda.cli.output import emit, print_table
from rienda.cli.report import caught_up
from rienda.services import Services
from rienda.telemetry.breakeven import ASSUMPTIONS, Assumption, Plan, plan_from, show_number


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _read(assumption: Assumption, context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else assumption.read(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _assumption_options(command: Command) -> Command:
    for name, assumption in reversed(ASSUMPTIONS.items()):
        default = show_number(value) if (value := getattr(Plan(), name)) else "from recorded traffic"
        text = f"{assumption.meaning} [default: {default}]."
        command = click.option(_flag(name), callback=partial(_read, assumption), metavar="N", help=text)(command)
    return command


@click.command()
@_assumption_options
@json_option
@with_services
async def breakeven(services: Services, as_json: bool, **options: float | None) -> None:
    """Compare an API with self-hosting on vLLM. The defaults are GPT-4o's prices and an AWS g5.2xlarge.

    Without --tokens-per-day, the volume, output share, peak and price come from the last 30 days of recorded traffic.
    """
    given = {name: value for name, value in options.items() if value is not None}
    plan, sources = await plan_from(await caught_up(services), services.now(), given)
    if sources["tokens_per_day"] == "default":
        raise click.ClickException("No paid traffic is recorded yet. Give a volume, such as --tokens-per-day 50M.")
    if as_json:
        return emit(plan.public())
    tokens, gpus = plan.tokens_per_day, plan.gpus(plan.tokens_per_day)
    costs = [
        ("API", f"${plan.api(tokens):,.2f}"),
        (f"Self-hosted, on {gpus:,} GPU{'s' * (gpus > 1)}", f"${plan.self_hosted(tokens):,.2f}"),
    ]
    print_table([f"At {tokens:,.0f} tokens a day", "A month>"], costs)
    click.echo("\n".join(["", *plan.verdict(), ""]))
    rows = [
        (each.meaning, show_number(getattr(plan, name)), sources[name], _flag(name))
        for name, each in ASSUMPTIONS.items()
    ]
    print_table(["Assumption", "Value>", "From", "Option"], rows)
