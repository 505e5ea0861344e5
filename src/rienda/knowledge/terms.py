"""The keywords of a text, found the same way whatever its language."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

Terms = NDArray[np.uint32]

STEM_CHARS = 4

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_WORD = re.compile(f"([{_CJK}]+)|([^\\W_{_CJK}]+)")
_ACCENT = re.compile("[\u0300-\u036f]")


def terms(text: str) -> Terms:
    """The hash of each keyword, as often as it occurs."""
    return np.array([xxh32_intdigest(keyword.encode()) for keyword in _keywords(text)], np.uint32)


def _keywords(text: str) -> Iterator[str]:
    plain = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))
    for syllables, word in _WORD.findall(plain):
        if syllables:  # Korean glues particles to words and compounds to each other, so pairs of syllables are matched
            yield syllables[0]
            yield from (syllables[start : start + 2] for start in range(len(syllables) - 1))
        else:  # the start of a word also matches its inflections, and many of its cognates
            yield word
            if len(word) > STEM_CHARS and word.isalpha():
                yield word[:STEM_CHARS]
