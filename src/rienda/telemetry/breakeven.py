"""An API's cost against that of serving a model oneself. Every assumption is a named number."""

import re
from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from rienda.core.money import dollars
from rienda.store.rollups import DAY, HOUR, Figures, Rollups, floor_to

MONTH_DAYS = 30
RULE_OF_THUMB = 50e6, 100e6  # tokens a day: an API below the first, self-hosting above the second

_NUMBER = re.compile(r"\$?((?:[1-9]\d{0,2}(?:[,_ ]\d{3})+|\d*)(?:\.\d+)?(?:e\+?\d{1,2})?) ?(%|k|m|million|b|billion)?")
_SCALES = {None: 1, "%": 0.01, "k": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}


class Assumption(NamedTuple):
    meaning: str
    least: float
    most: float

    def read(self, text: str) -> float:
        """As people write numbers: 50M, 1,500, $880 or 25%. Raises ValueError."""
        if not (found := _NUMBER.fullmatch(text.strip().lower())) or not found[1][:1].strip("e"):
            raise ValueError(
                f"{text[:40]} is not a number such as 2.5, 1,500, 50M or 25%. The decimal mark is a point."
            )
        value = float(re.sub("[,_ ]", "", found[1])) * _SCALES[found[2]]
        if not self.least <= value <= self.most:
            raise ValueError(f"{text[:40]} is not between {show_number(self.least)} and {show_number(self.most)}.")
        return value


ASSUMPTIONS = {
    "tokens_per_day": Assumption("Tokens a day, input and output", 0, 1e15),
    "input_price": Assumption("API dollars per million input tokens", 0, 1e6),
    "output_price": Assumption("API dollars per million output tokens", 0, 1e6),
    "output_share": Assumption("Share of the tokens that are output", 0, 1),
    "gpu_monthly": Assumption("Dollars a month for one GPU", 0, 1e9),
    "throughput": Assumption("Tokens a second that one GPU serves, input and output", 0.01, 1e9),
    "peak": Assumption("Peak load, as a multiple of the average", 1, 1e4),
    "min_gpus": Assumption("GPUs that run at any load", 1, 1e6),
    "labour": Assumption("Dollars a month for the people who run it", 0, 1e9),
}


def show_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.6f}".rstrip("0").rstrip(".")


class Plan(NamedTuple):
    tokens_per_day: float = 0
    input_price: float = 2.5  # GPT-4o
    output_price: float = 10
    output_share: float = 0.25
    gpu_monthly: float = 880  # g5.2xlarge
    throughput: float = 1500  # a guess for an 8B model on vLLM there
    peak: float = 3
    min_gpus: float = 1
    labour: float = 8000  # half an engineer

    def api(self, tokens: float) -> float:
        price = self.input_price * (1 - self.output_share) + self.output_price * self.output_share
        return tokens * MONTH_DAYS * price / 1e6

    @property
    def tokens_per_gpu(self) -> float:
        return self.throughput * DAY / self.peak

    def gpus(self, tokens: float) -> int:
        return ceil(max(self.min_gpus, tokens / self.tokens_per_gpu))

    def self_hosted(self, tokens: float) -> float:
        return self.gpus(tokens) * self.gpu_monthly + self.labour

    def break_even(self) -> float | None:
        """The volume from which self-hosting stays cheaper. GPUs come whole, so the curves may cross before it too."""
        worth = self.api(self.tokens_per_gpu)  # of one full GPU's work
        if worth <= self.gpu_monthly:
            return None
        last_dearer = ceil((self.labour + worth) / (worth - self.gpu_monthly)) - 1
        return (max(last_dearer, ceil(self.min_gpus)) * self.gpu_monthly + self.labour) / self.api(1)

    def _labour_for(self, tokens: float) -> float:
        """The most labour that leaves self-hosting cheaper at this volume and at every greater one."""
        next_step = self.gpus(tokens) * self.tokens_per_gpu
        here = self.api(tokens) - self.gpus(tokens) * self.gpu_monthly
        return min(here, self.api(next_step) - (self.gpus(tokens) + 1) * self.gpu_monthly)

    def public(self) -> dict[str, object]:
        tokens, even = self.tokens_per_day, self.break_even()
        return {
            "api_monthly": round(self.api(tokens), 6),
            "self_hosted_monthly": round(self.self_hosted(tokens), 6),
            "gpus": self.gpus(tokens),
            "break_even_tokens_per_day": None if even is None else round(even),
            "assumptions": self._asdict(),
        }

    def verdict(self) -> list[str]:
        even, bare = self.break_even(), self._replace(labour=0).break_even()
        if even is None or bare is None:
            return ["Self-hosting never pays: a fully used GPU costs more than the API charges for the same tokens."]
        lines = [
            f"Self-hosting is cheaper from {_millions(even)} tokens a day; without labour, from {_millions(bare)}."
        ]
        least, most = (self._labour_for(tokens) for tokens in RULE_OF_THUMB)
        rule = "The rule of thumb (an API below 50 million tokens a day, self-hosting above 100 million)"
        if most <= 0:
            return [*lines, f"{rule} does not hold at these prices, even without labour."]
        return [*lines, f"{rule} holds here if labour costs between ${max(least, 0):,.0f} and ${most:,.0f} a month."]


def _millions(tokens: float) -> str:
    return f"{tokens / 1e6:,.1f} million" if tokens >= 1e6 else f"{tokens:,.0f}"


async def recorded(rollups: Rollups, now: float) -> dict[str, float]:
    """What the last 30 days of paid traffic say. Less than a day of it counts as one day's."""
    start = floor_to(now, DAY) - MONTH_DAYS * DAY
    paid = sum([each for each in (await rollups.by_name("model", start)).values() if each.cost], Figures())
    if not paid.tokens:
        return {}
    hours = await rollups.over_time(HOUR, start)
    days = max((now - min(hours, default=start)) / DAY, 1)
    price = dollars(paid.cost) / paid.tokens * 1e6
    found = {"tokens_per_day": paid.tokens / days, "output_share": paid.output_tokens / paid.tokens}
    if days > 1 and (loads := [each.tokens for each in hours.values()]):
        found["peak"] = max(max(loads) / (sum(loads) / days / 24), 1)
    return found | {"input_price": price, "output_price": price}


async def plan_from(rollups: Rollups, now: float, given: Mapping[str, float]) -> tuple[Plan, dict[str, str]]:
    """The plan, and where each assumption came from. Given a volume, recorded traffic has no say."""
    found = {} if "tokens_per_day" in given else await recorded(rollups, now)
    if "input_price" in given or "output_price" in given:  # what was paid is one average over both
        found = {name: value for name, value in found.items() if not name.endswith("_price")}
    sources = {name: "given" if name in given else "recorded" if name in found else "default" for name in ASSUMPTIONS}
    return Plan(**(found | dict(given))), sources
