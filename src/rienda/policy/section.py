"""What every section of a settings file is made of."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=10**12)]
Positive = Annotated[int, Meta(ge=1, le=10**12)]
Dollars = Annotated[float, Meta(ge=0, le=10**9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]+", description="a URL that begins with http:// or https://")]

Place = tuple[str | int, ...]


class Section(Struct, frozen=True, kw_only=True):
    """A `__post_init__` may raise ValueError or `BadSetting`; the reader adds the file and the line."""


class BadSetting(Exception):
    """A fault at a place below the section that raises it."""

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place, self.problem = place, problem


def fuller(name: str, names: Iterable[str]) -> list[str]:
    """Those with all its words: `max_cost` is spelled more like `max_steps`, but means `max_estimated_cost`."""
    return [each for each in names if set(name.split("_")) < set(each.split("_"))]


def nearest(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the right name."""
    known = list(names)
    typed = name.lower().replace("-", "_")
    if close := get_close_matches(typed, fuller(typed, known), 1, 0.5) or get_close_matches(typed, known, 1, 0.5):
        return f"Did you mean `{close[0]}`?"
    return f"The choices are {', '.join(known)}." if known else "There are none yet."
