"""Notices a streamed answer that repeats a phrase without end."""

import re

from rienda.core.errors import Reason, Stop

PROSE_CHARS = 5000
DATA_CHARS = 40_000  # rows of zeros, empty cells and padding can be long and still be right
LEAST_REPEATS = 4
LOOKS_PER_WINDOW = 16  # the window that we are shown moves on by at least this part of itself between looks

_MARKUP = re.compile(r"[|{}\[\];=<>\t]").search
_WORD = re.compile(r"[^\W\d]{2}\W*\s|\s[^\W\d]{2}|[。，]").search


class Endless:
    """Only exact repetition counts, so the rows of a real table, list or program never do."""

    def __init__(self) -> None:
        self._repeated = 0  # characters, at the least

    def look(self, window: str) -> Stop | None:
        ending = window[-PROSE_CHARS:]
        period = ending.find(ending[: len(ending) // 2], 1)
        if not 0 < period <= len(ending) // LEAST_REPEATS or ending[period:] != ending[:-period]:
            self._repeated = 0
            return None
        moved = len(window) // LOOKS_PER_WINDOW if self._repeated else 0
        self._repeated = max(self._repeated + moved, len(ending))
        phrase = ending[: 2 * period]
        prose = phrase.isspace() or (_WORD(phrase) and not _MARKUP(phrase))
        if self._repeated < (PROSE_CHARS if prose else DATA_CHARS):
            return None
        return Stop(Reason.LOOP, f"the model kept repeating the same {period} characters in one answer")
