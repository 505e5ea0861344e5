"""95% confidence intervals."""

from collections.abc import Sequence
from math import fsum, sqrt
from statistics import NormalDist, fmean, stdev

from msgspec import Struct

Z = NormalDist().inv_cdf(0.975)
_SMALL_T = (12.706, 4.303, 3.182, 2.776)  # below five degrees of freedom, where the series is too low


class Interval(Struct, frozen=True):
    value: float
    low: float
    high: float

    def show(self, form: str, scale: float = 1) -> str:
        value, low, high = (format(each * scale, form) for each in (self.value, self.low, self.high))
        return f"{value} (95%: {low} to {high})"


def share(hits: float, count: int) -> Interval | None:
    """Wilson's score interval."""
    if not count:
        return None
    centre = (hits + Z * Z / 2) / (count + Z * Z)
    reach = Z * sqrt(hits * (count - hits) / count + Z * Z / 4) / (count + Z * Z)
    return Interval(hits / count, max(centre - reach, 0), min(centre + reach, 1))


def paired(differences: Sequence[float]) -> Interval | None:
    """The mean of differences between -1 and 1, by Agresti and Min's interval for matched pairs.

    It adds half a pair to each of the four outcomes, so that a few cases that agree can't claim certainty.
    """
    if not differences:
        return None
    count, value = len(differences) + 2, fmean(differences)
    centre = fsum(differences) / count
    reach = Z * sqrt(((fsum(each * each for each in differences) + 1) / count - centre * centre) / count)
    return Interval(value, max(min(centre - reach, value), -1), min(max(centre + reach, value), 1))


def ratio(above: Sequence[float], below: Sequence[float]) -> Interval | None:
    """The ratio of two paired means, by the delta method."""
    if len(above) < 2 or not (base := fmean(below)):
        return None
    value = fmean(above) / base
    spread = stdev([top - value * bottom for top, bottom in zip(above, below, strict=True)])
    reach = _t(len(above) - 1) * spread / sqrt(len(above)) / base
    return Interval(value, max(value - reach, 0), value + reach)


def _t(freedom: int) -> float:
    """Student's quantile, by Fisher's series."""
    if freedom <= len(_SMALL_T):
        return _SMALL_T[freedom - 1]
    terms = (Z, (Z**3 + Z) / 4, (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96, (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384)
    return fsum(term / freedom**power for power, term in enumerate(terms))
