"""`rienda cache`."""

import click

from rienda.cache import upkeep
from rienda.cli.group import Group
from rienda.cli.options import json_option, require_admin, with_services
from rienda.cli.output import confirm, emit, plural, print_table
from rienda.core.money import nano, show_money
from rienda.services import Services


@click.group(cls=Group, default="stats")
def cache() -> None:
    """Show the cache's figures, or purge it."""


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
        return emit(*found)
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
    counts = ["Entries>", "Exact hits>", "Semantic hits>", "Misses>"]
    empty = "Nothing is cached. Set `cache: exact` or `cache: semantic` on a model in rienda.yaml."
    print_table(["Model", *counts, "Hit rate>", "Saved>", "Audits wrong", "Faults>"], rows, empty)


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
    confirm(as_json, {"purged": purged}, f"Purged {plural(purged, 'answer')}.")
