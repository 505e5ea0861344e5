"""The cost of a guarded no-op tool beside LangChain's bare `invoke`, and of `import rienda` beside `import openai`.

python benchmarks/tool_overhead.py
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from langchain_core.tools import tool as langchain_tool

import rienda
from rienda.sdk import runtime

ROUNDS, CALLS = 9, 1000
PAUSE_S = 0.02


def noop(x: object) -> object:
    """Does nothing."""
    return None


async def async_noop(x: object) -> object:
    """Does nothing."""
    return None


def timed(work, calls):
    """CPU of every thread, and wall time, in microseconds a call."""
    cpu, wall = time.process_time(), time.perf_counter()
    work(calls)
    return (time.process_time() - cpu) / calls * 1e6, (time.perf_counter() - wall) / calls * 1e6


def blocking(call):
    def work(calls):
        for number in range(calls):
            call(number)

    return work


def spaced(call):
    """With cold caches, as when an agent's calls wait for a model."""
    return blocking(lambda number: (time.sleep(PAUSE_S), call(number)))


def awaited(call):
    async def work(calls):
        for number in range(calls):
            await call(number)

    return lambda calls: asyncio.run(work(calls))


def in_run(work, **limits):
    def guarded(calls):
        with rienda.run(**limits) as run:
            work(calls)
        runtime.call(lambda services, caller: services.receipts.latest(1))  # times their move into the database too
        done.append((run, calls))

    done = guarded.done = []
    return guarded


def compare(name, baseline, ours, calls=CALLS, both_spend=None):
    """The CPU of `both_spend` is taken from both sides."""
    baseline(20), ours(20)
    rounds = [(*timed(baseline, calls), *timed(ours, calls)) for _ in range(ROUNDS)]
    for run, made in getattr(ours, "done", ()):
        assert [receipt.status for receipt in run.receipts] == ["ok"] * made
    theirs_cpu, theirs_wall, cpu, wall = map(statistics.median, zip(*rounds, strict=True))
    if both_spend:
        common = timed(both_spend, calls)[0]
        theirs_cpu, cpu = theirs_cpu - common, cpu - common
    walls = "" if both_spend else f"{wall / theirs_wall:12.2f}"
    print(f"{name:42}{theirs_cpu:10.0f}{cpu:8.0f}{cpu / theirs_cpu:11.2f}{walls}")


def import_ms(module):
    code = f"import time; start = time.process_time(); import {module}; print(time.process_time() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)) * 1000


def main():
    bare, async_bare = langchain_tool(noop), langchain_tool(async_noop)
    invoke, ainvoke = blocking(lambda x: bare.invoke({"x": x})), awaited(lambda x: async_bare.ainvoke({"x": x}))
    reads, writes = rienda.tool(side_effects=False)(noop), rienda.tool(noop)
    limits = {"deadline_ms": 600_000, "max_tool_calls": CALLS, "max_estimated_cost": 1}
    large = "x" * 100_000

    print(f"{'CPU µs a call':42}{'LangChain':>10}{'Rienda':>8}{'CPU ratio':>11}{'wall ratio':>12}")
    compare("no side effects", invoke, in_run(blocking(reads)))
    compare("side effects", invoke, in_run(blocking(writes)))
    compare("no side effects, every limit set", invoke, in_run(blocking(reads), **limits))
    compare("side effects, every limit set", invoke, in_run(blocking(writes), **limits))
    compare("async, no side effects", ainvoke, in_run(awaited(rienda.tool(side_effects=False)(async_noop))))
    compare("async, side effects", ainvoke, in_run(awaited(rienda.tool(async_noop))))
    compare("side effects and a cost", invoke, in_run(blocking(rienda.tool(cost=1e-6)(noop))))
    compare("outside any run", invoke, blocking(reads))
    compare(
        "side effects, a 100 KB argument",
        blocking(lambda x: bare.invoke({"x": large})),
        in_run(blocking(lambda x: writes(large))),
        200,
    )
    compare(
        "side effects, calls 20 ms apart",
        spaced(lambda x: bare.invoke({"x": x})),
        in_run(spaced(writes)),
        50,
        both_spend=spaced(noop),
    )
    ours, theirs = import_ms("rienda"), import_ms("openai")
    print(f"\nimport rienda: {ours:.1f} ms; import openai: {theirs:.0f} ms; ratio {ours / theirs:.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "rienda.yaml")).write_text(json.dumps({}))
        os.environ["RIENDA_CONFIG"] = str(config)
        main()
