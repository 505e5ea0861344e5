"""Text as a detector should read it: escapes undone, and look-alike characters made plain."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote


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
_IN_URL = r"(?i:40|2[0b]|[cd][0-9a-f]%[89ab][0-9a-f]|e[0-9a-f](?:%[89ab][0-9a-f]){2})"  # after a %: one character
_ESCAPE = re.compile(r"""\\(?:\\{0,7}(?:u([0-9a-fA-F]{4})|([nrt"/']))|\\{1,7})""")  # JSON in JSON doubles backslashes
_URL_ESCAPE = re.compile(f"%{_IN_URL}")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")  # as a shell's output has
_LOOK_ALIKE = re.compile(f"[{''.join(_LOOK_ALIKES)}]")
_ASCII = bytes(range(128))
# For RE2: a text without this is its own view.
MAY_BE_ODD = rf"""[{"".join(_LOOK_ALIKES)}\x1b\x{{300}}-\x{{36f}}\x{{1100}}-\x{{1112}}]|\\[\\unrt"/']|%{_IN_URL}"""
# As macOS writes file names, and as text copied from a PDF often comes.
_MARKS = re.compile("[\u0300-\u036f\u1161-\u1175]")
_DECOMPOSED = re.compile("[A-Za-z][\u0300-\u036f]+|[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?")


def _unescaped(escape: re.Match[str]) -> str:
    point, escaped = escape.groups()
    letter = chr(int(point, 16)) if point else _ESCAPED.get(escaped, "\\")
    return "\ufffd" if "\ud800" <= letter <= "\udfff" else letter


def _decomposed(text: str) -> Iterator[re.Match[str]]:
    """Marks are found far faster than the letters that they follow."""
    return filter(None, [_DECOMPOSED.match(text, mark.start() - 1) for mark in _MARKS.finditer(text)])


def _composed(parts: re.Match[str]) -> str:
    return unicodedata.normalize("NFC", parts[0])[0]


class Shortening:
    """A text in which each match has become one character or none, and the way back."""

    __slots__ = ("_losses", "_places", "text")

    def __init__(self, longer: str, matches: Iterable[re.Match[str]], shorten: Callable[[re.Match[str]], str]) -> None:
        self._places: list[int] = []  # in this text, after each character that was longer
        self._losses = [0]  # how much shorter it is, up to each of them
        pieces, done = list[str](), 0
        for match in matches:
            pieces += longer[done : match.start()], (short := shorten(match))
            done = match.end()
            if loss := len(match[0]) - len(short):
                self._losses.append(self._losses[-1] + loss)
                # A character that vanished stands between two others, and belongs to neither.
                self._places.append(2 * (done - self._losses[-1]) + (not short))
        self.text = "".join([*pieces, longer[done:]])

    def undo(self, span: Span) -> Span:
        start = span.start + self._losses[bisect_right(self._places, 2 * span.start + 1)]
        return Span(start, span.end + self._losses[bisect_left(self._places, 2 * span.end + 1)], span.type)


class View:
    __slots__ = ("_steps", "text")

    def __init__(self, original: str) -> None:
        self.text, self._steps = original, list[Shortening]()
        if "\\" in original:
            self._shorten(_ESCAPE.finditer(original), _unescaped)
        if "\x1b" in self.text:
            self._shorten(_COLOUR.finditer(self.text), lambda _: "")
        if "%" in self.text:
            self._shorten(_URL_ESCAPE.finditer(self.text), lambda escape: unquote(escape[0])[0])
        if not self.text.isascii():
            foreign = self.text.encode().translate(None, _ASCII).decode()  # often far less to search
            if _LOOK_ALIKE.search(foreign):
                self._shorten(_LOOK_ALIKE.finditer(self.text), lambda letter: _LOOK_ALIKES[letter[0]])
            if _MARKS.search(foreign):
                self._shorten(_decomposed(self.text), _composed)

    def _shorten(self, matches: Iterable[re.Match[str]], shorten: Callable[[re.Match[str]], str]) -> None:
        self._steps.append(step := Shortening(self.text, matches, shorten))
        self.text = step.text

    def original(self, span: Span) -> Span:
        """The same stretch, in the original text."""
        for step in reversed(self._steps):
            span = step.undo(span)
        return span
