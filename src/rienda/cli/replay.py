"""`rienda replay`."""

from collections.abc import Sequence
from typing import BinaryIO

import click

from rienda.cli.options import json_option, with_policy
from rienda.cli.output import emit, print_table
from rienda.guards.loops import replay as replaying
from rienda.guards.loops.recordings import read_recordings
from rienda.policy import Policy


@click.command()
@click.argument("file", type=click.File("rb"))
@json_option
@with_policy
def replay(policy: Policy, file: BinaryIO, as_json: bool) -> None:
    """Show what the loop guard would do to recorded runs.

    FILE is JSON Lines or a JSON array of {"id": …, "messages": […]}, with OpenAI's or Anthropic's messages.
    It may be gzipped, and - is standard input. No model is called, and nothing is stored.
    """
    runs = []
    for recording in read_recordings(file, file.name):
        runs.append(replaying.replay(recording, policy))
        if as_json:
            emit(runs[-1])
    if not runs:
        raise click.ClickException(f"{file.name} holds no runs.")
    if not as_json:
        _show(runs)


def _show(runs: Sequence[replaying.Replayed]) -> None:
    stopped = sorted([run for run in runs if run.reason], key=lambda run: -run.tokens_saved)
    if stopped:
        print_table(
            ["Run", "Model calls>", "Warned after>", "Stopped after>", "Tokens saved>", "Why"],
            [
                (run.id, run.model_calls, run.warned_after, run.stopped_after, f"{run.tokens_saved:,}", run.detail)
                for run in stopped
            ],
        )
        click.echo()
    warned = sum(run.warned_after is not None and not run.reason for run in runs)
    click.echo(f"Runs: {len(runs):,}. Would have been stopped: {len(stopped):,}. Only warned: {warned:,}.")
    if stopped:
        calls = sum(run.model_calls - (run.stopped_after or 0) for run in stopped)
        saved, total = sum(run.tokens_saved for run in stopped), sum(run.tokens for run in runs)
        click.echo(
            f"Saved: {calls:,} of {sum(run.model_calls for run in runs):,} model calls, "
            f"and about {saved:,} of {total:,} tokens ({saved / max(total, 1):.1%})."
        )
        click.echo("A recorded model never saw the warning. A live one may change course, and not be stopped.")
