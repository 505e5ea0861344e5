"""A prompt's shape and words: what an embedding doesn't show of how much work it is."""

import re
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

MAX_CHARS = 4000  # of a longer prompt, the start and the end are read
WORD_BUCKETS = 1024

_WORD = re.compile(r"\w+")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_COUNTED = [
    re.compile(pattern)
    for pattern in (
        r"[.!?](?:\s|$)",
        r"\n",
        r",",
        r"\?",
        r"[=+*/^<>]",
        r"[(\[{]",
        r"[$€₩]",
        r"\d\.\d",
        r"\d/\d|%",
        r"\w{9,}",
        r"\b[A-Z]{2,}\b",
        r"(?i)\b(?:not|no|never|except|least|false|nunca|excepto|falso)\b|않|아닌|제외",
        r"(?i)\b(?:than|twice|half|times|more|less|fewer|third|quarter|double|más|menos|mitad|doble|veces)\b|보다|절반",
        r"(?i)\b(?:if|after|before|then|when|while|until|but|remaining|rest|si|después|antes|luego|pero)\b|만약|하지만",
    )
]


def shorten(prompt: str) -> str:
    return prompt if len(prompt) <= MAX_CHARS else f"{prompt[: MAX_CHARS // 2]} {prompt[-MAX_CHARS // 2 :]}"


def shape(prompt: str) -> NDArray[np.float64]:
    text = shorten(prompt)
    words, numbers = _WORD.findall(text.lower()), _NUMBER.findall(text)
    digits = sum(map(len, numbers))
    counts = [len(prompt), len(words), len(numbers), len(set(numbers)), digits]
    counts += [len(pattern.findall(text)) for pattern in _COUNTED]
    ratios = [len(set(words)) / (len(words) + 1), digits / (len(text) + 1), len(text) / (len(words) + 1)]
    return np.concatenate([np.log1p(counts), ratios])


def vocabulary(prompt: str) -> NDArray[np.float64]:
    """Which words it has, hashed into a vector of length 1. Unlike the embedding, this reaches a long prompt's end."""
    hashes = np.array([crc32(word.encode()) for word in set(_WORD.findall(shorten(prompt).lower()))], np.int64)
    counts = np.bincount(hashes % WORD_BUCKETS, (hashes >> 31) * 2 - 1, WORD_BUCKETS)
    return counts / max(float(np.linalg.norm(counts)), 1)
