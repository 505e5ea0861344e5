"""What shadow traffic has shown so far, and whether that is enough to release the candidate."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, quantiles
from typing import Self

from msgspec import Struct

from rienda.core.call import Caller
from rienda.core.hashing import new_id
from rienda.core.money import dollars, nano
from rienda.evals import statistics
from rienda.evals.checks import THRESHOLDS, Check, Rubric
from rienda.evals.runner import each_of, open_judge
from rienda.evals.statistics import Interval
from rienda.evals.trial import only_cost
from rienda.policy.evals import Shadow
from rienda.services import Services
from rienda.store.shadow import Pair, ShadowPairs, Side, Texts

DEFAULT_MARGIN = 0.05
DEFAULT_AGREEMENT = 0.9


class Figures(Struct):
    """Of one side. All but the errors are over the pairs in which both answered."""

    error_rate: Interval | None
    errors: dict[str, int]
    quality: float | None
    p50_ms: float | None
    p95_ms: float | None
    cost: float | None  # dollars a call

    @classmethod
    def of(cls, sides: Sequence[Side], answered: Sequence[Side]) -> Self:
        errors = Counter(side.error for side in sides if side.error)
        scores = [side.score for side in answered if side.score is not None]
        times = [side.latency_ms for side in answered]
        cuts = quantiles(times, n=20, method="inclusive") if len(times) > 1 else times * 19
        return cls(
            statistics.share(errors.total(), len(sides)),
            dict(errors),
            fmean(scores) if scores else None,
            cuts[9] if cuts else None,
            cuts[18] if cuts else None,
            fmean([dollars(side.cost) for side in answered]) if answered else None,
        )


class Gate(Struct):
    min_agreement: float | None = None
    max_quality_drop: float | None = None
    max_error_increase: float | None = None
    max_latency_ratio: float | None = None
    max_cost_ratio: float | None = None


class ShadowComparison(Struct):
    trial: str
    pairs: int
    judged: int
    skipped: dict[str, int]
    agreement: Interval | None
    word_overlap: float | None
    quality_change: Interval | None
    error_change: Interval | None
    latency_ratio: Interval | None
    cost_ratio: Interval | None
    live: Figures
    candidate: Figures
    judge_errors: list[str] = []

    @classmethod
    def of(cls, trial: str, pairs: Sequence[Pair], skipped: dict[str, int]) -> Self:
        # If the candidate prompt has been edited, only its present text counts.
        hashes = [(at, pair.prompt_hash) for at, pair in enumerate(pairs) if pair.prompt_hash]
        pairs = pairs[max([at + 1 for at, each in hashes if each != hashes[-1][1]], default=0) :]
        both = [pair for pair in pairs if pair.agrees is not None]
        live, copy = [pair.live for pair in both], [pair.copy for pair in both]
        changes = [
            pair.copy.score - pair.live.score
            for pair in both
            if pair.copy.score is not None and pair.live.score is not None
        ]
        free = bool(both) and not any(side.cost for side in live + copy)
        return cls(
            trial,
            len(pairs),
            len(changes),
            skipped,
            statistics.share(sum(bool(pair.agrees) for pair in both), len(both)),
            fmean([pair.overlap or 0 for pair in both]) if both else None,
            statistics.paired(changes),
            statistics.paired([bool(pair.copy.error) - bool(pair.live.error) for pair in pairs]),
            statistics.ratio([side.latency_ms for side in copy], [side.latency_ms for side in live]),
            Interval(1, 1, 1) if free else statistics.ratio([side.cost for side in copy], [side.cost for side in live]),
            Figures.of([pair.live for pair in pairs], live),
            Figures.of([pair.copy for pair in pairs], copy),
        )

    def objections(self, gate: Gate) -> list[str]:
        """A limit is met only if all of its interval meets it, so too little traffic never passes."""
        agreement, drop = gate.min_agreement, gate.max_quality_drop
        if agreement is None and drop is None:
            agreement, drop = (None, DEFAULT_MARGIN) if self.judged else (DEFAULT_AGREEMENT, None)
        errors = DEFAULT_MARGIN if gate.max_error_increase is None else gate.max_error_increase
        found = [
            f"the judge failed on {len(self.judge_errors)} pairs" if self.judge_errors else "",
            _objection("agreement", self.agreement, least=agreement),
            _objection("the change in judged quality", self.quality_change, least=None if drop is None else -drop),
            _objection("the change in error rate", self.error_change, most=errors),
            _objection("the latency ratio", self.latency_ratio, most=gate.max_latency_ratio),
            _objection("the cost ratio", self.cost_ratio, most=gate.max_cost_ratio),
        ]
        return [objection for objection in found if objection]


def _objection(name: str, interval: Interval | None, least: float | None = None, most: float | None = None) -> str:
    if least is None and most is None:
        return ""
    if interval is None:
        return f"{name} can't be measured yet"
    if least is not None and interval.low < least:
        side, surely = f"under {least:g}", interval.high < least
    elif most is not None and interval.high > most:
        side, surely = f"over {most:g}", interval.low > most
    else:
        return ""
    return f"{name}, {interval.show('.3f')}, " + (f"is {side}" if surely else f"may be {side}: more pairs are needed")


async def judge_pairs(services: Services, trial: str, settings: Shadow, since: float, limit: int) -> list[str]:
    """Scores both answers of the newest pairs that wait, each by itself. Returns what went wrong, for each that did."""
    store, defaults, errors = ShadowPairs(services.database), services.policy.evals, []
    if not settings.judge or not (waiting := (await store.unjudged(trial, since))[:limit]):
        return []
    caller = Caller(run_id=new_id("eval"), limits=only_cost(nano(defaults.max_cost)))
    judge = await open_judge(services, settings.judge, caller)
    check = Check("g_eval", Rubric(THRESHOLDS["g_eval"], settings.criteria))

    async def work(row: tuple[int, Pair, Texts]) -> None:
        seq, pair, texts = row
        live = await judge.score(check, *texts[:2])
        copy = live if texts[:2] == texts[2:] or live.status == "error" else await judge.score(check, *texts[2:])
        if copy.status == "error":
            errors.append(copy.detail)
        else:
            pair.live.score, pair.copy.score = live.score, copy.score
            await store.judged(seq, pair)

    await each_of(waiting, work, defaults.concurrency)
    return errors
