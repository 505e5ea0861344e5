"""Most texts have no word that could be part of a name. Remembering words tells so far faster than the network can."""

import re

from rienda.privacy.names.features import LETTER, MAX_CHARS, SPACE, Alphabet
from rienda.privacy.names.network import Network

REMEMBERED_WORDS = 60_000
LONGEST_WORD = 32

_has_hangul = re.compile(rb"[\xea-\xed]").search  # whose syllables are judged with their neighbours


class Vocabulary:
    """Gives the answer that the network would, whatever it has remembered."""

    def __init__(self, alphabet: Alphabet, network: Network) -> None:
        self._alphabet, self._network = alphabet, network
        kinds = [*alphabet.kinds[:128], *[LETTER] * 128]
        self._marks = bytes(byte if kind == LETTER else b"# "[int(kind == SPACE)] for byte, kind in enumerate(kinds))
        self._ordinary: set[bytes] = set()
        self._doubtful: set[bytes] = set()

    def may_hold_name(self, text: str) -> bool:
        data = text.encode()
        if len(data) > len(text) and _has_hangul(data):
            return True
        # All that the network knows of a word alone is its letters, and whether something touches each end.
        unknown = set(data.translate(self._marks).replace(b"#", b"# #").split()) - self._ordinary
        return bool(unknown) and (not self._doubtful.isdisjoint(unknown) or self._learn(unknown))

    def _learn(self, words: set[bytes]) -> bool:
        """Whether any of them is doubtful."""
        text = b" ".join(words).decode()
        if len(text) > MAX_CHARS:
            return True
        tokens = self._alphabet.read(text)
        doubtful = {
            text[text.rfind(" ", 0, start) + 1 :].partition(" ")[0].encode()
            for start in tokens.starts[self._network.doubtful(tokens)].tolist()
        }
        if len(self._ordinary) + len(self._doubtful) > REMEMBERED_WORDS:
            self._ordinary, self._doubtful = set(), set()
        for word in words:
            if len(word) <= LONGEST_WORD:
                (self._doubtful if word in doubtful else self._ordinary).add(word)
        return bool(doubtful)
