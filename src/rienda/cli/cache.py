"""`rienda cache`."""

import click

from rienda.cache import upkeep
from rienda.cli.common import config_option, emit, json_option, print_table, require_admin, with_services
from rienda.core.money import nano, show_money
from rienda.services import Services


@click.group(invoke_without_command=True)
@config_option
@json_option
@click.pass_context
def cache(context: click.Context, config: str | None, as_json: bool) -> None:
    """Show the cache's figures, or purge it."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"config": config, "as_json": as_json}}
    else:
        context.invoke(stats, config=config, as_json=as_json)


def _audits(figures: upkeep.Figures) -> str:
    if figures.error_rate is None:
        return "none yet"
    clear = figures.audits - figures.unclear
    return f"{figures.wrong:,} of {clear:,} ({figures.error_rate:.1%}, at most {figures.error_rate_at_most:.1%})"


@cache.command()
@json_option
@with_services
async def stats(services: Services, as_json: bool) -> None:
    """What it holds, what it has saved, and how often its audits found it wrong. This is the default."""
    found = await upkeep.figures(services)
    if as_json:
        for figures in found:
            emit(figures)
        return
    rows = [
        (
            each.model,
            f"{each.entries:,}",
            f"{each.exact_hits:,}",
            f"{each.semantic_hits:,}",
            f"{each.misses:,}",
            f"{each.hit_rate:.1%}",
            show_money(nano(each.saved)),
            _audits(each),
            each.faults or "",
        )
        for each in found
    ]
    print_table(
        [
            "Model",
            "Entries>",
            "Exact hits>",
            "Semantic hits>",
            "Misses>",
            "Hit rate>",
            "Saved>",
            "Audits wrong",
            "Faults>",
        ],
        rows,
        "Nothing is cached. Set `cache: exact` or `cache: semantic` on a model in rienda.yaml.",
    )


@cache.command()
@click.option("--model", help="Only this model's answers.")
@click.option("--key", help="Only those of the Rienda key of this name.")
@click.option("--user", help="Only those of this end user.")
@click.option("--forget", is_flag=True, help="Also drop all that the cache has learnt and counted.")
@json_option
@with_services
async def purge(
    services: Services, model: str | None, key: str | None, user: str | None, forget: bool, as_json: bool
) -> None:
    """Delete stored answers. Running gateways stop serving them at once."""
    require_admin("purge the cache")
    wanted = {name: value for name, value in {"model": model, "owner": key, "user": user}.items() if value is not None}
    if forget and wanted:
        raise click.UsageError("--forget is for the whole cache, so it can't go with --model, --key or --user.")
    purged = await upkeep.purge(services, wanted, forget)
    if as_json:
        emit({"purged": purged})
    else:
        click.echo(f"Purged {purged:,} {'answer' if purged == 1 else 'answers'}.")
