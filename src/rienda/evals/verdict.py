"""The gate: a suite's results, set against its threshold and a baseline."""

from collections.abc import Awaitable, Callable, Sequence
from math import fsum
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct, structs

from rienda.core.errors import SetupError
from rienda.evals import statistics
from rienda.evals.runner import Result, Score
from rienda.evals.statistics import Interval


class Baseline(Struct):
    subject: str
    cases: list[Score]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=cls)
        except OSError as error:
            raise SetupError(f"Can't read the baseline {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SetupError(f"{path} is no baseline that `rienda eval --save` wrote: {error}.") from None


class Change(Struct):
    id: str
    before: float  # the share of repeats that passed
    after: float


class Comparison(Struct):
    baseline: str
    pairs: int
    baseline_errors: int
    pass_rate: Interval | None  # these two are differences,
    score: Interval | None
    cost: Interval | None  # and these two ratios
    latency: Interval | None
    changes: list[Change]

    @classmethod
    def of(cls, baseline: Baseline, results: Sequence[Result]) -> Self:
        """A case that has been edited since the baseline is a new one."""
        known = {(case.id, case.digest): case for case in baseline.cases}
        shared = [(old, new) for new in results if (old := known.get((new.id, new.digest)))]
        pairs = [(old, new) for old, new in shared if "error" not in (old.status, new.status)]
        return cls(
            baseline.subject,
            len(pairs),
            sum(old.status == "error" for old, _ in shared),
            statistics.paired([new.passed - old.passed for old, new in pairs]),
            statistics.paired(
                [new.score - old.score for old, new in pairs if old.score is not None and new.score is not None]
            ),
            statistics.ratio([new.cost for _, new in pairs], [old.cost for old, _ in pairs]),
            statistics.ratio([new.latency_ms for _, new in pairs], [old.latency_ms for old, _ in pairs]),
            sorted(
                [Change(new.id, old.passed, new.passed) for old, new in pairs if old.passed != new.passed],
                key=lambda change: change.after - change.before,
            ),
        )

    @property
    def regressions(self) -> list[str]:
        measures = {"the pass rate": self.pass_rate, "the judged score": self.score}
        return [name for name, interval in measures.items() if interval and interval.high < 0]


class Verdict(Struct):
    suite: str
    file: str
    subject: str
    threshold: float
    results: list[Result]
    comparison: Comparison | None
    run_id: str
    cost: float  # dollars, with the baseline and the judge
    notes: list[str]

    def count(self, status: str) -> int:
        return sum(result.status == status for result in self.results)

    @property
    def pass_rate(self) -> Interval:
        rate = statistics.share(fsum(result.passed for result in self.results), len(self.results))
        assert rate
        return rate

    @property
    def reasons(self) -> list[str]:
        """Why the gate is shut. Empty if it is open."""
        reasons = []
        if errors := self.count("error"):
            reasons.append(f"{errors} of {len(self.results)} cases ended in an error")
        if (rate := self.pass_rate.value) < self.threshold - 1e-9:
            reasons.append(f"the pass rate, {rate:.1%}, is under the threshold of {self.threshold:.1%}")
        if compared := self.comparison:
            reasons += [f"{name} has regressed from the baseline" for name in compared.regressions]
            if compared.baseline_errors:
                reasons.append(f"{compared.baseline_errors} of the baseline's cases ended in an error")
            elif not compared.pairs and not errors:
                reasons.append("the baseline has none of these cases")
        return reasons

    def as_baseline(self) -> bytes:
        cases = [Score(*structs.astuple(case)[: len(Score.__struct_fields__)]) for case in self.results]
        return msgspec.json.format(msgspec.json.encode(Baseline(self.subject, cases))) + b"\n"

    def summary(self) -> dict[str, Any]:
        facts = {name: value for name, value in structs.asdict(self).items() if name != "results"}
        counts = {"cases": len(self.results), "failures": self.count("fail"), "errors": self.count("error")}
        return {"passed": not self.reasons, "reasons": self.reasons, "pass_rate": self.pass_rate} | counts | facts

    async def masked(self, mask: Callable[[str], Awaitable[str]]) -> "Verdict":
        """For what leaves this machine, as a CI report does."""
        results = [
            structs.replace(
                result,
                label=await mask(result.label),
                question=await mask(result.question),
                output=await mask(result.output),
                findings=[structs.replace(each, detail=await mask(each.detail)) for each in result.findings],
            )
            for result in self.results
        ]
        return structs.replace(self, results=results)
