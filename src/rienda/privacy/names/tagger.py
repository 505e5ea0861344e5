"""Finds people's names in English, Spanish and Korean text."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from rienda.privacy.names.features import HANGUL, LETTER, MAX_CHARS, Alphabet, Array
from rienda.privacy.names.network import Network
from rienda.privacy.names.vocabulary import Vocabulary
from rienda.privacy.view import Span

THRESHOLD = 0.4
# What a name's likeliest token needs, where mistakes are common.
AMID_CODE, KOREAN, WITHIN_KOREAN_WORD = 0.8, 0.6, 0.95
OVERLAP = 200  # of one window with the next, in characters

# Many tool arguments are only keys, paths and identifiers, in which no name would be masked.
_HAS_WORD = re.compile(
    r'[가-힣]|[^\W\d_]\.? [^\W\d_]|(?<![\w@#$\\])(?<!\w\.)[^\W\d_]{2,}+(?![\w@=\\]|":|\.[a-z_]|/[a-z_\d])'
).search
_WITHIN_NAMES = (".", "-", "'", "’", ".-")
# One word that touches these is part of an identifier, a path, an address or a call.
_CODE_BEFORE = re.compile(r"(?<=[\d_@#$\\])|(?<=/)(?<![A-Za-z]{2}/)|(?<=\w\.)(?<![DSM]r\.)(?<!ra\.)").match
_CODE_AFTER = re.compile(r"[\d_@=\\]|\(\S*[_=\"')]|\(\)|\.[a-z_]|/[a-z_\d]|/\w+[/.]\w|::").match
_IS_CAMEL_CASE = re.compile(r"(?!Ma?c|D[aeiu][A-Z]|L[ae][A-Z]|Van|Fitz)[A-Za-z]*[a-z][A-Z]").match
_code_marks = re.compile(
    r"[a-z]\((?!s\))| [=!]?= |[a-z]_[a-z]+[ ,.)=(]|\n {4}|`|\):\n|;\n|\bimport "
    r"|\b(?:INFO|WARN|WARNING|ERROR|DEBUG)\b|\[(?:info|warn|error|debug)\]| [a-z]+=\w"  # and those of logs
).findall
_PATH_BEFORE = re.compile(r"/[\w.-]+/$").search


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
                if low <= start < high and _is_plausible(window, start, end, chance)
            ]
        return found

    def are_people(self, values: list[str]) -> bool:
        found = self.find("\n".join(f"name: {value}" for value in values))
        return bool(found) and 2 * len(found) >= len(values)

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


def _is_plausible(text: str, start: int, end: int, chance: float) -> bool:
    name = text[start:end]
    if name >= "가":
        is_in_word = "가" <= text[start - 1 : start] <= "힣"
        return chance > (WITHIN_KOREAN_WORD if is_in_word else KOREAN)
    words = name.split()
    if len(words) > 1 and not words[0].islower() and not words[-1].islower():
        return True
    if len(name) < 2 or _IS_CAMEL_CASE(name) or _CODE_BEFORE(text, start) or _CODE_AFTER(text, end):
        return False
    if _PATH_BEFORE(text, max(start - 24, 0), start):
        return False
    amid_code = len(_code_marks(text, max(start - 150, 0), end + 150)) > 1
    return not amid_code or (chance > AMID_CODE and (name.istitle() or (len(words) > 1 and name.islower())))


shipped = cache(Tagger)
