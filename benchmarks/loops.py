"""Measures the loop guard: on recorded runs, on sources that its figures were not chosen on, and for speed.

    python benchmarks/loops.py quality FOLDER
    python benchmarks/loops.py held-out FOLDER
    python benchmarks/loops.py speed

FOLDER has one JSON Lines file a source, gzipped or not. A row is {"outcome", "messages"}, where the outcome is
"success", "failure" or "limit" (it ran into its harness's cap).
A shortened message may have its length in "orig_chars".
"""

import asyncio
import gzip
import json
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import median
from time import process_time_ns
from typing import Any, NamedTuple

import click
from msgspec import structs

from rienda.assembly import open_engine
from rienda.cli.output import print_table
from rienda.core.call import Answer, Caller, ModelCall
from rienda.core.outlet import Collector, Outlet
from rienda.core.run import Checkpoint
from rienda.guards.loops.live import LoopGuard
from rienda.guards.loops.reading import Turn
from rienda.guards.loops.recordings import Recording, read_recordings
from rienda.guards.loops.replay import judge, turns_of
from rienda.guards.loops.steps import Fingerprints
from rienda.guards.loops.tally import Rules
from rienda.policy import Policy
from rienda.wire import CHAT

FALSE_STOPS_ALLOWED = 0.25  # per cent
CANDIDATES = 200
CHOICES = {
    "score": [(3, 5), (3.5, 6), (4, 7), (4.5, 8), (6, 10)],
    "recheck": [0.25, 0.5, 0.75, 1],
    "redraft": [0, 0.25, 0.5],
    "known_error": [0.75, 1, 1.25, 1.5],
    "resent": [0, 1, 2],
    "new_error": [0.8, 0.9, 0.95, 1],
    "new_result": [0.6, 0.7, 0.8, 0.9],
    "acknowledged": [0.5, 0.6, 0.8],
}
HEADINGS = ["Runs>", "Successful stopped>", "Capped caught>", "Failed runs' tokens saved>"]

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))


class Run(NamedTuple):
    outcome: str
    recording: Recording
    turns: list[Turn]
    tokens: list[float]


def load(folder: Path) -> dict[str, list[Run]]:
    prints, sources = Fingerprints(Policy()), {}
    for path in sorted(folder.glob("*.jsonl*")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines, path.open("rb") as file:
            rows = (json.loads(line) for line in lines if line.strip())
            runs = []
            for row, recording in zip(rows, read_recordings(file, path.name), strict=True):
                sizes = [each.get("orig_chars") or n for each, n in zip(row["messages"], recording.sizes, strict=True)]
                sent = list(accumulate(sizes))
                tokens = [sent[index] / 4 for index in recording.answers]
                runs.append(Run(row["outcome"], recording, list(turns_of(recording, prints)), tokens))
        sources[path.name.split(".")[0]] = runs
    if not sources:
        raise click.ClickException(f"{folder} has no .jsonl or .jsonl.gz files.")
    return sources


def count(runs: Iterable[Run], rules: Rules | None, max_steps: int | None = None) -> Counter[str]:
    """A stop counts only if the run went on to make another model call."""
    totals: Counter[str] = Counter()
    for run in runs:
        stop = judge(run.recording, run.turns, rules, max_steps).stopped_after
        prevented = [] if stop is None else run.tokens[stop:]
        totals.update({"runs": 1, run.outcome: 1, f"{run.outcome} stopped": bool(prevented)})
        if run.outcome != "success":
            totals.update({"waste": round(sum(run.tokens)), "saved": round(sum(prevented))})
    return totals


def figures(totals: Counter[str]) -> list[float]:
    shares = [("success stopped", "success"), ("limit stopped", "limit"), ("saved", "waste")]
    return [100 * totals[part] / max(totals[whole], 1) for part, whole in shares]


def row_of(name: str, totals: Counter[str]) -> list[object]:
    false, caught, saved = figures(totals)
    return [name, totals["runs"], f"{totals['success stopped']} ({false:.2f}%)", f"{caught:.1f}%", f"{saved:.2f}%"]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@folder_argument
def quality(folder: Path) -> None:
    """The shipped rules on each source, and the fixed rules beside them."""
    sources = load(folder)
    everything = [run for runs in sources.values() for run in runs]
    off = (10**9, 10**9)
    rows = [row_of(name, count(runs, Rules())) for name, runs in sources.items()]
    rows += [
        row_of("all", count(everything, Rules())),
        row_of("all: only 3 identical calls", count(everything, Rules(3, off, off, off))),
        row_of("all: only a cap of 50 steps", count(everything, None, 50)),
    ]
    print_table(["Source", *HEADINGS], rows)


@main.command("held-out")
@folder_argument
def held_out(folder: Path) -> None:
    """Chooses the weights on all sources but one, from a seeded sample, and measures them on that one."""
    sources, draw = load(folder), random.Random(0)
    drawn = [{name: draw.choice(values) for name, values in CHOICES.items()} for _ in range(CANDIDATES)]
    results = [
        {name: count(runs, structs.replace(Rules(), **weights)) for name, runs in sources.items()} for weights in drawn
    ]

    def merit(result: dict[str, Counter[str]], left_out: str) -> tuple[float, float]:
        false, caught, saved = figures(sum([totals for name, totals in result.items() if name != left_out], Counter()))
        return -max(false, FALSE_STOPS_ALLOWED), caught / 60 + saved / 10  # each against its target

    held = {name: max(results, key=lambda result: merit(result, name))[name] for name in sources}
    rows = [row_of(name, totals) for name, totals in held.items()]
    print_table(["Left out", *HEADINGS], [*rows, row_of("all", sum(held.values(), Counter()))])


def order(number: int) -> str:
    return json.dumps({"order": f"A-{number}", "status": "shipped", "items": [{"sku": "chair-oak", "price": 129.5}]})


def source_code(lines: int) -> Callable[[int], str]:
    line = "    return self.catalog.lookup(name, default={})  # or None\n"
    return lambda number: "".join([line.format(number + offset) for offset in range(lines)])


def conversation(steps: int, result: Callable[[int], str], task: int) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Do task {task}."}]
    for number in range(steps):
        function = {"name": "read", "arguments": json.dumps({"path": f"src/file_{number}.py"})}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"call_{number}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"call_{number}", "content": result(number)})
    return messages


async def microseconds(lengths: Sequence[int], result: Callable[[int], str], tasks: int) -> float:
    """CPU time in the guard for each call of the median task. Parsing, which every call pays anyway, is left out."""

    async def proceed(call: ModelCall) -> Answer:
        return Answer()

    with tempfile.TemporaryDirectory() as folder:
        async with open_engine(Policy(data_dir=folder)) as services:
            guard, spent = LoopGuard(services), [0] * tasks
            for task in range(tasks):
                messages, checkpoint = conversation(max(lengths), result, task), None
                for steps in lengths:
                    request = CHAT.parse(json.dumps({"model": "m", "messages": messages[: 1 + 2 * steps]}).encode())
                    history, ref = services.engine.history(request, ""), services.run_ref(Caller())
                    call = ModelCall(request, history, Caller(), ref, Outlet(Collector()), "call", "")
                    call.checkpoint, call.first_new = checkpoint, 2 * steps - 1
                    before = process_time_ns()
                    await guard(call, proceed)
                    spent[task] += process_time_ns() - before
                    checkpoint = Checkpoint(ref.id, notes=call.notes)
    return median(spent) / 1000 / len(lengths)


@main.command()
def speed() -> None:
    """CPU time a call."""
    workloads = [
        ("a one-shot call", [0], order, 5000),
        ("a step, with 100 bytes of JSON", range(1, 41), order, 50),
        ("a step, with 1.5 KB of code", range(1, 41), source_code(25), 50),
        ("a step, with 60 KB of code", range(1, 11), source_code(1000), 20),
        ("40 steps of 1.5 KB, never seen before", [40], source_code(25), 50),
    ]
    rows = [(name, f"{asyncio.run(microseconds(*workload)):.0f} µs") for name, *workload in workloads]
    print_table(["Call", "CPU in the guard>"], rows)


if __name__ == "__main__":
    main()
