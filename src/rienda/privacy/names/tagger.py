"""Finds people's names in English, Spanish and Korean text."""

import re
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from rienda.privacy.names.context import Listed, is_plausible
from rienda.privacy.names.features import HANGUL, LETTER, MAX_CHARS, Alphabet, Array
from rienda.privacy.names.network import Network
from rienda.privacy.names.vocabulary import Vocabulary
from rienda.privacy.view import Span

THRESHOLD = 0.4
EVERYDAY = 15  # in the lexicon's steps of frequency: one word in about 3,000
OVERLAP = 200  # of one window with the next, in characters

# Many tool arguments are only keys, paths and identifiers, in which no name would be masked.
_HAS_WORD = re.compile(
    r'[가-힣]|[^\W\d_]\.? [^\W\d_]|(?<![\w@#$\\])(?<!\w\.)[^\W\d_]{2,}+(?![\w@=\\]|":|\.[a-z_]|/[a-z_\d])'
).search
_WITHIN_NAMES = (".", "-", "'", "’", ".-")


class _Name(NamedTuple):
    start: int
    end: int
    chance: float


def _arrays(name: str) -> dict[str, Array]:
    with (files("rienda.privacy.names") / name).open("rb") as file:
        return dict(np.load(file))


class Tagger:
    def __init__(self) -> None:
        lexicon = _arrays("lexicon.npz")
        self._alphabet, self._network = Alphabet(lexicon), Network(lexicon, _arrays("network.npz"))
        self._vocabulary = Vocabulary(self._alphabet, self._network)
        self.look_up = lru_cache(4096)(self._look_up)

    def find(self, text: str) -> list[Span]:
        found = []
        for offset in range(0, max(len(text) - OVERLAP, 1), MAX_CHARS - OVERLAP):
            window = text[offset : offset + MAX_CHARS]
            if not (_HAS_WORD(window) and self._vocabulary.may_hold_name(window)):
                continue
            # A name in an overlap belongs to the window that has more of its context.
            low = OVERLAP // 2 if offset else 0
            high = MAX_CHARS - OVERLAP // 2 if offset + MAX_CHARS < len(text) else MAX_CHARS
            found += [
                Span(offset + start, offset + end, "PERSON")
                for start, end, chance in self._names(window)
                if low <= start < high and is_plausible(self.look_up, window, start, end, chance)
            ]
        return found

    def are_people(self, values: list[str]) -> bool:
        found = self.find("\n".join(f"name: {value}" for value in values))
        return bool(found) and 2 * len(found) >= len(values)

    def _look_up(self, word: str) -> Listed:
        facts = self._network.words.look_up(self._alphabet.read(word).keys[0])[:1].sum(axis=0)
        given, family, city, english, spanish = facts[:5].tolist()  # as training/lexicon.py writes them
        return Listed(given > 0, family > 0, city > 0, max(english, spanish) >= EVERYDAY)

    def _names(self, text: str) -> list[_Name]:
        tokens = self._alphabet.read(text)
        places, chances = self._network.chances(tokens)
        kinds = tokens.kinds[places]
        chosen = (chances[:, 0] < 1 - THRESHOLD) & ((kinds == LETTER) | (kinds == HANGUL))
        places, names = places[chosen], list[_Name]()
        for start, end, (outside, begins, goes_on) in zip(
            tokens.starts[places].tolist(), tokens.ends[places].tolist(), chances[chosen].tolist(), strict=True
        ):
            if names and _continues(text, names[-1], start, begins > goes_on):
                names[-1] = _Name(names[-1].start, end, max(names[-1].chance, 1 - outside))
            else:
                names.append(_Name(start, end, 1 - outside))
        return names


def _continues(text: str, name: _Name, start: int, seems_new: bool) -> bool:
    between = text[name.end : min(start, name.end + 4)]
    if text[start] >= "가":
        return between == "" or (between == " " and not seems_new)
    if between == " ":
        return not seems_new or " " not in text[name.start : name.end]
    return between in _WITHIN_NAMES or (between == ". " and not seems_new)


shipped = cache(Tagger)
