"""Runs a suite's cases, a few at a time."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from rienda.core.call import Caller
from rienda.core.extras import require
from rienda.core.money import dollars
from rienda.evals.checks import THRESHOLDS, Finding, Output, Status, apply
from rienda.evals.subjects import NoAnswer, Subject
from rienda.evals.suite import Case, Suite
from rienda.evals.texts import short, spoken
from rienda.evals.trial import Trials
from rienda.services import Services

if TYPE_CHECKING:
    from rienda.evals.judge import Judge

T = TypeVar("T")

_WORST_FIRST: tuple[Status, ...] = ("error", "fail", "pass")


class Score(Struct):
    """What a baseline keeps of a case: no text."""

    id: str
    digest: str
    status: Status
    passed: float  # the share of its repeats
    score: float | None  # the mean of its judged checks
    cost: float  # dollars, for one answer
    latency_ms: float


class Result(Score):
    line: int
    label: str
    question: str
    output: str  # with `findings`, of its worst repeat
    findings: list[Finding]


def silence_deepeval() -> None:
    """It would report each use to its makers, and load any .env file in reach into this process."""
    os.environ |= {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "DEEPEVAL_DISABLE_DOTENV": "1"}


async def open_judge(services: Services, model: str, caller: Caller) -> "Judge":
    trials = services.shared(Trials)
    require("evals", "deepeval")
    blank = await trials.request(model)
    silence_deepeval()
    from rienda.evals.judge import Judge

    return Judge(trials, blank, caller, services.policy.evals.timeout_ms / 1000)


async def each_of(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(at_once)]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


class Runner(Struct):
    judge: "Judge | None"
    at_once: int
    timeout_s: float
    advance: Callable[[], object]

    async def run(self, suite: Suite, subject: Subject) -> list[Result]:
        tries: dict[str, list[tuple[Output, list[Finding]]]] = {case.id: [] for case in suite.cases}

        async def work(case: Case) -> None:
            tries[case.id].append(await self._try(case, subject))
            self.advance()

        await each_of((case for _ in range(suite.settings.repeat) for case in suite.cases), work, self.at_once)
        return [_result(case, tries[case.id]) for case in suite.cases]

    async def _try(self, case: Case, subject: Subject) -> tuple[Output, list[Finding]]:
        try:
            async with asyncio.timeout(self.timeout_s):
                output = await subject(case)
        except (NoAnswer, TimeoutError) as error:
            cause = str(error) or f"there was none in {self.timeout_s:g} s (`evals.timeout_ms`)"
            return Output(""), [Finding("answer", "error", cause)]
        findings = []
        for check in case.checks:
            if check.kind in THRESHOLDS:
                assert self.judge
                said = spoken(output.text, output.calls)
                findings.append(await self.judge.score(check, case.question, said, case.expected))
                continue
            try:
                findings.append(apply(check, output))
            except Exception as error:  # such as a schema's `$ref` that leads nowhere
                findings.append(Finding(check.kind, "error", short(str(error))))
        return output, findings


def _status(findings: list[Finding]) -> Status:
    return min([finding.status for finding in findings], key=_WORST_FIRST.index)


def _result(case: Case, tries: list[tuple[Output, list[Finding]]]) -> Result:
    output, findings = min(tries, key=lambda each: _WORST_FIRST.index(_status(each[1])))
    scores = [finding.score for _, found in tries for finding in found if finding.score is not None]
    return Result(
        case.id,
        case.digest,
        _status(findings),
        fmean([_status(found) == "pass" for _, found in tries]),
        fmean(scores) if scores else None,
        fmean([dollars(each.cost or 0) for each, _ in tries]),
        fmean([each.latency_ms for each, _ in tries]),
        case.line,
        case.label,
        case.question,
        spoken(output.text, output.calls),
        findings,
    )
