"""Names, numbers and answers as people type them, in a file or on the command line."""

import math
import re
import unicodedata
from contextlib import suppress

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_UNITS_AND_SPACES = re.compile(r"\s|^(us)?\$|\$$|ms$").sub
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}").fullmatch
_YES = ("true", "yes", "y", "x", "1", "sí", "si", "verdadero", "예", "네")
_NO = ("false", "no", "n", "0", "falso", "아니오", "아니요")


def plain(text: str) -> str:
    """Without differences of letter case, spacing, Unicode form or the shape of quotes."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES).split())


def snake_case(name: str) -> str:
    """`Max cost`, `maxCost` and `max_cost` are one name."""
    return "_".join(re.findall(r"[^\W_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))))


def yes_or_no(text: str) -> bool | None:
    word = plain(text)
    return True if word in _YES else False if word in _NO else None


def number(text: str, point_is_decimal: bool = False) -> float | None:
    """Such as 0.5, 0,5, $2 or 1 500 ms. None if it is no number, and a ValueError if it could be two."""
    digits = _UNITS_AND_SPACES("", plain(text))
    if _THOUSANDS_OR_DECIMALS(digits) and not (point_is_decimal and "." in digits):
        raise ValueError(f"is {text}, which could be thousands or decimals. Write it without the separator.")
    with suppress(ValueError):
        if math.isfinite(value := float(digits.replace(",", "."))):
            return value
    return None
