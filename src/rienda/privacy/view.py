"""Text as a detector should read it: escapes undone, and look-alike characters made plain."""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple


class Span(NamedTuple):
    start: int
    end: int
    type: str


def is_within(span: Span, places: list[tuple[int, int]]) -> bool:
    """Whether one of these sorted (start, end) places covers all of the span."""
    index = bisect_left(places, (span.start + 1,))
    return index > 0 and places[index - 1][1] >= span.end


_LOOK_ALIKES = {
    **{chr(point): chr(point - 0xFEE0) for point in range(0xFF01, 0xFF5F)},  # full-width
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", ""),
}
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/", "'": "'"}
# JSON inside JSON doubles the backslashes at each level.
_ODD = re.compile(
    rf"""[\\%{"".join(_LOOK_ALIKES)}](?:(?<=\\)\\{{0,7}}(?:u([0-9a-fA-F]{{4}})|([nrt"/']))|(?<=%)(40)|(?<=\\)\\{{1,7}}|(?<![\\%]))"""
)


class View:
    __slots__ = ("_losses", "_places", "text")

    def __init__(self, original: str) -> None:
        self._places: list[int] = []  # in the view, after each character that was longer in the original
        self._losses = [0]  # how much shorter the view is, up to each of them
        plain = original.isascii() and "\\" not in original and "%40" not in original
        self.text = original if plain else _ODD.sub(self._plain, original)

    def _plain(self, odd: re.Match[str]) -> str:
        point, escaped, at_sign = odd.groups()
        if escaped or at_sign:
            plain = _ESCAPED.get(escaped, "@")
        else:
            letter = chr(int(point, 16)) if point else odd[0][0]
            plain = "\ufffd" if "\ud800" <= letter <= "\udfff" else _LOOK_ALIKES.get(letter, letter)
        if loss := len(odd[0]) - len(plain):
            self._losses.append(self._losses[-1] + loss)
            # A character that vanished stands between two others, and belongs to neither.
            self._places.append(2 * (odd.end() - self._losses[-1]) + (not plain))
        return plain

    def original(self, span: Span) -> Span:
        """The same stretch, in the original text."""
        if not self._places:
            return span
        start = span.start + self._losses[bisect_right(self._places, 2 * span.start + 1)]
        return Span(start, span.end + self._losses[bisect_left(self._places, 2 * span.end + 1)], span.type)
