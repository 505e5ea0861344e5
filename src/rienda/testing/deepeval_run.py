"""Puts a suite's cases in the table that `deepeval test run` prints. Nothing is measured a second time."""

from contextlib import suppress
from typing import Any

from deepeval import assert_test
from deepeval.metrics import BaseMetric
from deepeval.test_case import LLMTestCase
from deepeval.utils import get_is_running_deepeval

from rienda.evals.checks import Finding
from rienda.evals.verdict import Verdict


class _Found(BaseMetric):  # type: ignore[misc]
    async_mode = verbose_mode = False

    def __init__(self, finding: Finding) -> None:
        self.finding = finding
        self.threshold = 1 if finding.threshold is None else finding.threshold

    def measure(self, test_case: Any, *args: Any, **options: Any) -> float:
        finding = self.finding
        self.success, self.reason = finding.status == "pass", finding.detail
        self.error = finding.detail if finding.status == "error" else None
        self.score = float(self.success) if finding.score is None else finding.score
        return self.score

    async def a_measure(self, test_case: Any, *args: Any, **options: Any) -> float:
        return self.measure(test_case)

    @property
    def __name__(self) -> str:
        return self.finding.check


def add_to_test_run(verdict: Verdict) -> None:
    if not get_is_running_deepeval():
        return
    for result in verdict.results:
        case = LLMTestCase(name=f"{verdict.suite}: {result.label}", input=result.question, actual_output=result.output)
        with suppress(AssertionError):  # the suite's gate decides, not one case
            assert_test(case, [_Found(finding) for finding in result.findings], run_async=False)
