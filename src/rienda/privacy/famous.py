"""The very famous, whose full names are let through in prose so that questions about them still work."""

import re
import unicodedata
from functools import cache
from importlib.resources import files

from ahocorasick_rs import AhoCorasick, MatchKind

from rienda.privacy.recall import fold
from rienda.privacy.view import Span, is_within

# After these, a famous name is somebody else's too.
_INTRODUCED = re.compile(
    r"(?i)(?:\b(?:my name is|my name's|i am|i'm|customer|patient|employee|me llamo|mi nombre es|soy|cliente|paciente)"
    r"|제 이름은|저는|고객|환자)[ ,:]*$"
).search


def _spellings(name: str) -> set[str]:
    unaccented = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)))
    joined = name.replace(" ", "") if name >= "가" else re.sub(r"\. (?=\w\.)", ".", name)
    return {name, unaccented, joined, name.replace(".", "")}


@cache
def _automaton() -> AhoCorasick:
    lines = (files("rienda.privacy") / "famous.txt").read_text("utf-8").splitlines()
    names = [fold(name) for line in lines if not line.startswith("#") for name in line.split(", ")]
    return AhoCorasick(sorted({each for name in names for each in _spellings(name)}), MatchKind.LeftmostLongest)


def without_famous(text: str, names: list[Span]) -> list[Span]:
    places = [
        (start, end)
        for _, start, end in (_automaton().find_matches_as_indexes(fold(text)) if names else ())
        if not _INTRODUCED(text, max(start - 20, 0), start)
    ]
    return [name for name in names if not is_within(name, places)]
