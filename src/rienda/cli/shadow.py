"""`rienda shadow`."""

import asyncio
from collections.abc import Callable

import click
from msgspec import structs

from rienda.cli.options import COUNT, NUMBER, SHARE, json_option, open_services, require_admin, with_policy
from rienda.cli.output import emit, plural, print_table, printable, show_duration
from rienda.core.money import nano, show_money
from rienda.evals.comparison import Figures, Gate, ShadowComparison, judge_pairs
from rienda.evals.statistics import Interval
from rienda.policy import Policy
from rienda.store.retention import DAY_S
from rienda.store.shadow import ShadowPairs


@click.command()
@click.argument("model", required=False)
@click.option("--days", type=NUMBER, help="Only the traffic of this many days.")
@click.option("--gate", is_flag=True, help="Exit 1 unless the candidate has proved itself. Any limit implies this.")
@click.option("--min-agreement", type=SHARE, help="[default: 0.9, without a judge]")
@click.option("--max-quality-drop", type=SHARE, help="[default: 0.05, with a judge]")
@click.option("--max-error-increase", type=SHARE, help="[default: 0.05]")
@click.option("--max-latency-ratio", type=NUMBER, help="The candidate's mean latency, over the live model's.")
@click.option("--max-cost-ratio", type=NUMBER, help="The candidate's cost, over the live model's.")
@click.option("--judge-pairs", "limit", type=COUNT, default=200, help="New pairs to judge [default: 200].")
@click.option("--reset", is_flag=True, help="Forget the pairs so far.")
@json_option
@with_policy
def shadow(
    policy: Policy,
    model: str | None,
    days: float | None,
    gate: bool,
    limit: int,
    reset: bool,
    as_json: bool,
    **limits: float | None,
) -> None:
    """Compare each model's shadow traffic, or MODEL's, with its live traffic."""
    shadows = {name: each.shadow for name, each in policy.models.items() if each.shadow and model in (None, name)}
    gate |= any(value is not None for value in limits.values())
    if not shadows:
        problem = f"{f'{model} has no' if model else 'No model has a'} `shadow` in rienda.yaml. "
        problem += "To try a candidate on a share of its calls, give it `shadow: {model: CANDIDATE}`."
        if gate or model:
            raise click.ClickException(problem)
        return click.echo(problem, err=as_json)
    if reset:
        require_admin("reset a comparison")

    async def compare() -> list[ShadowComparison]:
        found = []
        async with open_services(policy, calls_models=any(each.judge for each in shadows.values())) as services:
            store, since = ShadowPairs(services.database), services.now() - days * DAY_S if days else 0
            for name, settings in shadows.items():
                trial = settings.trial(name)
                if reset:
                    await store.forget(trial)
                errors = await judge_pairs(services, trial, settings, since, limit)
                pairs, skips = await store.pairs(trial, since), await store.skips(trial, since)
                found.append(structs.replace(ShadowComparison.of(trial, pairs, skips), judge_errors=errors))
        return found

    held = False
    for name, found in zip(shadows, asyncio.run(compare()), strict=True):
        objections = found.objections(Gate(**limits)) if gate else []
        held |= bool(objections)
        if as_json:
            verdict = {"passed": not objections, "reasons": objections} if gate else {}
            emit({"model": name} | structs.asdict(found) | {"judge_errors": len(found.judge_errors)} | verdict)
            continue
        _show(found)
        if gate:
            click.echo(
                f"Hold the release: {'; '.join(objections)}." if objections else "The candidate meets every limit."
            )
    if held:
        raise SystemExit(1)


def _show(found: ShadowComparison) -> None:
    def sides(read: Callable[[Figures], float | None], show: Callable[[float], str]) -> list[str]:
        return ["" if (value := read(side)) is None else show(value) for side in (found.live, found.candidate)]

    def interval(value: Interval | None, form: str, unit: str = "") -> str:
        return f"{unit}{value.show(form)}" if value else ""

    click.secho(f"{printable(found.trial)}: {plural(found.pairs, 'pair')}", bold=True)
    quality = sides(lambda side: side.quality, "{:.2f}".format)
    errors = sides(lambda side: side.error_rate.value if side.error_rate else None, "{:.1%}".format)
    cost = sides(lambda side: side.cost, lambda amount: show_money(nano(amount)))
    rows = [
        ("Same answer", "", "", interval(found.agreement, ".1%")),
        ("Words in common", "", "", "" if found.word_overlap is None else f"{found.word_overlap:.1%}"),
        (f"Judged quality ({found.judged:,} pairs)", *quality, interval(found.quality_change, "+.2f")),
        ("Errors", *errors, interval(found.error_change, "+.1%")),
        (
            "Latency, p50",
            *sides(lambda side: side.p50_ms, show_duration),
            interval(found.latency_ratio, ".2f", "mean ×"),
        ),
        ("Latency, p95", *sides(lambda side: side.p95_ms, show_duration), ""),
        ("Cost a call", *cost, interval(found.cost_ratio, ".2f", "×")),
    ]
    print_table(
        ["", "Live>", "Candidate>", "Compared"], [row for row in rows if any(row[1:])], "Nothing to compare yet."
    )
    for title, counts in (("The candidate's errors", found.candidate.errors), ("Not copied", found.skipped)):
        if counts:
            click.echo(f"{title}: {', '.join(f'{cause} {count:,}' for cause, count in counts.items())}")
    if found.judge_errors:
        click.echo(printable(f"On {len(found.judge_errors)} pairs, {found.judge_errors[0]}"))
