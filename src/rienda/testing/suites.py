"""Evaluation suites as tests, under pytest or `deepeval test run`."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from pathlib import Path
from typing import Any

from rienda.assembly import open_engine
from rienda.evals import reports
from rienda.evals.runner import silence_deepeval
from rienda.evals.suite import load_suite
from rienda.evals.verdict import Verdict
from rienda.policy import load_policy
from rienda.sdk.callables import Function
from rienda.sdk.evaluation import Evaluation

silence_deepeval()  # on import, since its pytest plugin reports the whole session


def assert_suite(
    path: str | os.PathLike[str],
    function: Function | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    since: str | None = None,
    concurrency: int | None = None,
    **settings: Any,
) -> Verdict:
    """Fails when `rienda eval` would exit 1. `settings` are the suite's own, such as `prompt` and `threshold`."""
    __tracebackhide__ = True
    policy, suite = load_policy(config), load_suite(Path(path), **settings)

    async def run() -> tuple[Verdict, Verdict]:
        async with open_engine(policy) as services:
            earlier = None if baseline is None else str(baseline)
            verdict = await Evaluation(services, suite, function, earlier, since, concurrency).run()
            return verdict, await verdict.masked(services.mask)

    # Apart from the test's own event loop, if it has one, and from DeepEval's trace of the test.
    with ThreadPoolExecutor(1) as apart:
        verdict, masked = apart.submit(Context().run, asyncio.run, run()).result()
    if "deepeval" in sys.modules:
        from rienda.testing.deepeval_run import add_to_test_run

        add_to_test_run(masked)
    if verdict.reasons:
        raise AssertionError(reports.text(masked))
    return verdict
