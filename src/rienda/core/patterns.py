"""Looks for many patterns in one pass of RE2, which is far faster than `re`."""

from collections.abc import Callable, Iterable

import re2


def finder(patterns: Iterable[str | bytes]) -> Callable[[bytes], list[int] | None]:
    """Gives the numbers of the patterns that a text has, in any order, or None."""
    every = re2.Set.SearchSet()
    for pattern in patterns:
        every.Add(pattern)
    every.Compile()
    return every.Match  # type: ignore[no-any-return]
