"""`rienda router`."""

import asyncio
import io
import sys
from contextlib import AbstractAsyncContextManager
from itertools import islice
from pathlib import Path

import click
import msgspec

from rienda import embedding
from rienda.cli.group import Group
from rienda.cli.options import SHARE, json_option, open_services, with_policy
from rienda.cli.output import emit, print_table
from rienda.policy import Policy
from rienda.services import Services

BATCH = 256
BAR_WIDTH = 30
RANDOM_APGR = 0.5


@click.group(cls=Group)
def router() -> None:
    """Train the router, or score prompts with it."""


def _services(policy: Policy) -> AbstractAsyncContextManager[Services]:
    """A provider's embeddings go through the guards. Routes are left out, since their router may not exist yet."""
    models = {name: model for name, model in policy.models.items() if not model.route}
    return open_services(msgspec.structs.replace(policy, models=models), calls_models=bool(policy.embedder.model))


@router.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", required=True, metavar="MODEL", type=click.Path(path_type=Path), help="The file to write.")
@click.option(
    "--weak-cost",
    type=SHARE,
    default=0.1,
    show_default=True,
    help="What a weak call costs, as a share of a strong one.",
)
@json_option
@with_policy
def train(policy: Policy, file: Path, out: Path, weak_cost: float, as_json: bool) -> None:
    """Fit a router to FILE: JSON Lines or CSV of prompt, weak_ok and strong_ok."""
    embedding.check(policy)
    from rienda.routing import examples, training

    if out.is_dir() or not out.parent.is_dir() or out.resolve() == file.resolve():
        raise click.ClickException(f"--out must name a new file, or an old router, in a folder that exists: not {out}.")
    rows = examples.read_examples(file)

    async def learn() -> training.Curve:
        async with _services(policy) as services:
            trained, curve = await examples.learn(services, rows)
        trained.save(out)
        return curve

    curve = asyncio.run(learn())

    def cost(share: float) -> float:
        return share + (1 - share) * weak_cost

    points = [(step / 10, quality) for step, quality in enumerate(curve.quality)]
    if as_json:
        listed = [{"strong_share": share, "cost": cost(share), "quality": quality} for share, quality in points]
        emit({"examples": len(rows), "apgr": curve.apgr, "strong_share_for_95": curve.share_for_95, "curve": listed})
        return
    low, high = min(curve.quality), max(curve.quality)
    bars = {quality: "█" * round(BAR_WIDTH * (quality - low) / (high - low or 1)) for quality in curve.quality}
    table = [(share, f"{cost(share):.0%}", f"{quality:.1%}", bars[quality]) for share, quality in points]
    print_table(["strong_share>", "Cost>", "Quality>", ""], table)
    click.echo(f"\nEach of the {len(rows):,} prompts was scored by a router that had not seen it.")
    if curve.apgr is None:
        click.echo("On these prompts the strong model is no better than the weak one.")
    elif curve.apgr <= RANDOM_APGR:
        click.echo(f"APGR is {curve.apgr:.3f}, no better than choosing at random. It needs more prompts.")
    else:
        click.echo(
            f"APGR is {curve.apgr:.3f} (random is {RANDOM_APGR}). A strong_share of {curve.share_for_95:.2f} keeps "
            f"95% of the strong model's quality, and saves {1 - cost(curve.share_for_95):.0%}."
        )
    click.echo(f"Wrote {out}. To use it, add `router: {out}` to a model's `route`.")


@router.command()
@click.option("--router", "path", metavar="MODEL", type=click.Path(path_type=Path), help="[default: the shipped one]")
@json_option
@with_policy
def score(policy: Policy, path: Path | None, as_json: bool) -> None:
    """Turn each {"prompt": …} line of standard input into {"score": …}, higher for the strong model."""
    embedding.check(policy)
    from rienda.routing.examples import embed, read_prompts
    from rienda.routing.router import load

    trained = load(policy, path)
    size = 1 if sys.stdin.isatty() else BATCH  # asked now, since reading to the end closes the input
    prompts = read_prompts(io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace"), "Standard input")

    async def run() -> None:
        async with _services(policy) as services:
            while batch := list(islice(prompts, size)):
                for value in trained.scores(batch, await embed(services, batch)).tolist():
                    emit({"score": round(value, 6)})
                sys.stdout.flush()

    asyncio.run(run())
