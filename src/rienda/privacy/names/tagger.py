"""Finds people's names in English, Spanish and Korean text."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np

from rienda.privacy.names.features import HANGUL, LETTER, MAX_CHARS, Alphabet, Array, Tokens
from rienda.privacy.names.network import Network
from rienda.privacy.view import Span

THRESHOLD = 0.5
SURE = 0.95  # what one word by itself needs in the midst of code
OVERLAP = 200  # of one window with the next, in characters
LONGEST_NAME = 80

_HAS_WORD = re.compile(r"[^\W\d_]{2}").search
_WITHIN_NAMES = (".", "-", "'", "’", ".-")
# One word that touches these is part of an identifier, a path, an address or a call.
_CODE_BEFORE = re.compile(
    r"(?<=[\d_@#$\\])|(?<=[\w.~:]/)(?<![A-Za-z]{2}/)|(?<=[ \"']/)|(?<=\w\.)(?<![DSM]r\.)(?<!ra\.)"
).match
_CODE_AFTER = re.compile(r"[\d_@=\\]|\(\S*[_=\"')]|\(\)|\.[a-z_]|/[a-z_\d]|/\w+[/.]\w|::").match
_IS_CAMEL_CASE = re.compile(r"(?!Ma?c|D[aeiu][A-Z]|L[ae][A-Z]|Van|Fitz)[A-Za-z]*[a-z][A-Z]").match
_code_marks = re.compile(r"[a-z]\((?!s\))| [=!]?= |[a-z]_[a-z]+[ ,.)=(]|\n {4}|`|\):\n|;\n|\bimport ").findall
_PATH_BEFORE = re.compile(r"/[\w.-]+/$").search


def _arrays(name: str) -> dict[str, Array]:
    with (files("rienda.privacy.names") / name).open("rb") as file:
        return dict(np.load(file))


class Tagger:
    def __init__(self) -> None:
        lexicon = _arrays("lexicon.npz")
        self._alphabet, self._network = Alphabet(lexicon), Network(lexicon, _arrays("network.npz"))

    def find(self, text: str) -> list[Span]:
        found = []
        for offset in range(0, max(len(text) - OVERLAP, 1), MAX_CHARS - OVERLAP):
            window = text[offset : offset + MAX_CHARS]
            # A name in an overlap belongs to the window that has more of its context.
            low = OVERLAP // 2 if offset else 0
            high = MAX_CHARS - OVERLAP // 2 if offset + MAX_CHARS < len(text) else MAX_CHARS
            found += [
                Span(offset + start, offset + end, "PERSON")
                for start, end, chance in (self._names(window) if _HAS_WORD(window) else ())
                if low <= start < high and _is_plausible(window, start, end, chance)
            ]
        return found

    def are_people(self, values: list[str]) -> bool:
        found = self.find("\n".join(f"name: {value}" for value in values))
        return bool(found) and 2 * len(found) >= len(values)

    def _names(self, text: str) -> Iterator[tuple[int, int, float]]:
        tokens = self._alphabet.read(text)
        chances = self._network.chances(tokens)
        start = end = last = -2
        for place in np.flatnonzero(chances[:, 0] < 1 - THRESHOLD).tolist():
            kind, first, beyond = tokens.kinds[place], int(tokens.starts[place]), int(tokens.ends[place])
            if kind in (LETTER, HANGUL):
                if not _continues(text, tokens, last, place, end, chances[place, 1] > chances[place, 2]):
                    if end > 0:
                        yield start, end, 1 - chances[last, 0]
                    start = first
                end, last = beyond, place
        if end > 0:
            yield start, end, 1 - chances[last, 0]


def _continues(text: str, tokens: Tokens, last: int, place: int, end: int, begins: bool) -> bool:
    """Whether the word at `place` belongs to the name whose latest word is at `last`, and ends at `end`."""
    between = text[end : tokens.starts[place]] if 0 < place - last <= 2 and last >= 0 else "\n"
    if tokens.kinds[place] == HANGUL:
        return between == "" or (between == " " and not begins)
    return between == " " or (between.rstrip(" ") in _WITHIN_NAMES and (not begins or " " not in between))


def _is_plausible(text: str, start: int, end: int, chance: float) -> bool:
    name = text[start:end]
    if len(name) > LONGEST_NAME or name >= "가":
        return len(name) <= LONGEST_NAME
    if " " in name and not name.islower():
        return True
    if len(name) < 2 or _IS_CAMEL_CASE(name) or _CODE_BEFORE(text, start) or _CODE_AFTER(text, end):
        return False
    if _PATH_BEFORE(text, max(start - 24, 0), start):
        return False
    amid_code = len(_code_marks(text, max(start - 150, 0), end + 150)) > 1
    return not amid_code or (chance > SURE and (name.istitle() or " " in name))


shipped = cache(Tagger)
