"""Whole commands, start-up included."""

import json
import random
import resource
import subprocess
import sys

from workloads import PROSE, excerpt, tool_result

from doors import RIENDA, Bench, Side, case, once
from doors.dashboard import FEW, ledger
from doors.inputs import SENTENCES, reader_key, user

PYTHON = [sys.executable, "-c", "import asyncio"]


def children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def program(bench: Bench, words: list, name: str = "", stdin: str = "") -> Side:
    def run() -> None:
        done = subprocess.run(words, cwd=bench.folder, input=stdin, capture_output=True, encoding="utf-8")
        assert not done.returncode, done.stderr

    return Side(once(run), name, clock=children_cpu_s)


def command(bench: Bench, words: str, name: str = "", stdin: str = "", **settings) -> Side:
    return program(bench, [*RIENDA, *words.split(), "--config", bench.config(**settings)], name, stdin)


def python(bench: Bench) -> Side:
    return program(bench, PYTHON, "`import asyncio`")


def lines(bench: Bench, name: str, rows: list) -> str:
    (bench.folder / name).write_text("\n".join(map(json.dumps, rows)))
    return name


@case("CLI", "`rienda --help`", {"none": None}, aim=3)
def help_text(bench, given):
    return program(bench, [*RIENDA, "--help"]), python(bench)


for words in ("check", "runs", "keys list", "report daily"):

    @case("CLI", f"`rienda {words}`", {"small ledger": words})
    def small_command(bench, given):
        return command(bench, given, **ledger(bench, FEW)), python(bench)


@case("CLI", "`rienda run`", {"`import asyncio`": PYTHON})
def run(bench, given):
    return program(bench, [*RIENDA, "run", "--config", bench.config(), "--", *given]), python(bench)


@case("CLI", "`rienda report monthly`", {"large ledger": None}, aim=3)
def report(bench, given):
    large, small = ledger(bench, bench.receipts), ledger(bench, FEW)
    return command(bench, "report monthly", **large), command(bench, "report monthly", f"{FEW:,} receipts", **small)


@case("CLI", "`rienda knowledge search`", {"40 documents": None})
def search(bench, given):
    reader_key(bench)
    load = "from rienda.models.embedder import LocalEmbedder; LocalEmbedder.load().embed(['generators'])"
    baseline = program(bench, [sys.executable, "-c", load], "loading the embedder")
    return command(bench, "knowledge search generators --department all --clearance 0"), baseline


def mask(bench: Bench, kilobytes: int, name: str = "") -> Side:
    return command(bench, "mask", name, stdin=excerpt(bench.chance, PROSE, kilobytes * 1000))


def evaluate(bench: Bench, cases: int, name: str = "") -> Side:
    rows = [{"input": f"{bench.chance.choice(SENTENCES)} ({n})", "contains": "answer"} for n in range(cases)]
    return command(bench, f"eval {lines(bench, f'suite-{cases}.jsonl', rows)} --model m", name)


def recorded_run(number: int) -> dict:
    chance, messages = random.Random(number), [user("Sum up the notes.")]
    for step in range(20):
        call = {"id": f"c{step}", "type": "function", "function": {"name": "read", "arguments": f'{{"page": {step}}}'}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": tool_result(chance)})
    return {"id": str(number), "messages": messages}


def replay(bench: Bench, runs: int, name: str = "") -> Side:
    return command(bench, f"replay {lines(bench, f'runs-{runs}.jsonl', [*map(recorded_run, range(runs))])}", name)


for words, side, unit in ("mask", mask, "KB"), ("eval", evaluate, "case"), ("replay", replay, "run"):

    @case("CLI", f"`rienda {words}`", {f"1 {unit}": side})
    def one(bench, given):
        return given(bench, 1), python(bench)

    @case("CLI", f"`rienda {words}`", {"300 times that": side})
    def many(bench, given, unit=unit):
        return given(bench, 300), given(bench, 1, f"1 {unit}")
