"""Amounts, token counts and prices. Amounts are integer nano-dollars, so sums are exact."""

from math import ceil

from msgspec import Struct

Nano = int


def nano(amount: float) -> Nano:
    return round(amount * 1e9)


def dollars(amount: Nano) -> float:
    return amount / 1e9


def show_money(amount: Nano) -> str:
    """Cents for large amounts, and enough digits that a small one never reads as zero."""
    places = 2 if amount == 0 or amount >= 10**9 else 4 if amount >= 10**6 else 6
    return f"${dollars(amount):,.{places}f}"


class Usage(Struct, omit_defaults=True, gc=False):
    """What a provider counted. `input` and `output` are totals; the other counts are parts of them."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    audio_input: int = 0
    audio_output: int = 0
    reasoning: int = 0
    searches: int = 0
    tier: str = ""


class Rates(Struct, frozen=True):
    """Dollars per million tokens, and per thousand provider-side searches."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    cache_write_1h: float = 0
    audio_input: float = 0
    audio_output: float = 0
    searches: float = 0

    def cost(self, usage: Usage) -> Nano:
        special = usage.cache_read + usage.cache_write + usage.cache_write_1h + usage.audio_input
        micro = (
            max(usage.input - special, 0) * self.input
            + max(usage.output - usage.audio_output, 0) * self.output
            + usage.cache_read * self.cache_read
            + usage.cache_write * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + usage.audio_input * self.audio_input
            + usage.audio_output * self.audio_output
            + usage.searches * self.searches * 1000
        )
        return ceil(round(micro * 1000, 3))


class Price(Struct, frozen=True):
    """Rates by service tier ("" is the standard one), then by the input size above which they apply, ascending."""

    tiers: dict[str, list[tuple[int, Rates]]]

    @classmethod
    def flat(cls, rates: Rates) -> "Price":
        return cls({"": [(0, rates)]})

    def rates(self, input_tokens: int, tier: str = "") -> Rates:
        steps = self.tiers.get(tier) or self.tiers[""]
        for start, rates in reversed(steps):
            if input_tokens > start:
                return rates
        return steps[0][1]

    def cost(self, usage: Usage) -> Nano:
        return self.rates(usage.input, usage.tier).cost(usage)


FREE = Price.flat(Rates())
