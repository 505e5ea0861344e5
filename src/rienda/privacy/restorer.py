"""Puts masked values back in what a model wrote."""

import re
from collections.abc import Iterable
from functools import reduce

from rienda.core.patterns import finder
from rienda.core.placeholder import HASH_CHARS, MAX_TYPE_CHARS
from rienda.privacy.values import JSON_STRING, Quoting, Values, escaped, is_json, unescaped

_UNDERSCORE = r"\\{0,2}_"  # Markdown escapes it, and JSON then escapes the escape
LONGEST = 3 * MAX_TYPE_CHARS + HASH_CHARS
_strings = re.compile(JSON_STRING)


class Shapes:
    """Placeholders of these types as a model may write them: in another case, or with underscores escaped."""

    def __init__(self, types: Iterable[str]) -> None:
        spelled = [[_UNDERSCORE if letter == "_" else letter for letter in f"{name}_"] for name in types]
        digits = f"[0-9a-f]{{0,{HASH_CHARS - 1}}}"
        begun = [reduce(lambda rest, letter: f"{letter}(?:{rest})?", reversed(each), digits) for each in spelled]
        whole, flags = "|".join(map("".join, spelled)), re.IGNORECASE | re.ASCII
        self.whole = re.compile(f"(?:{whole})([0-9a-f]{{{HASH_CHARS}}})", flags)
        self.begun = re.compile(rf"(?:{'|'.join(begun)})\\{{0,2}}\Z", flags)
        # In JSON that is not yet parsed: a whole one, a value that ends in the beginning of one, or an escaped letter.
        ways = [f"(?:{whole})[0-9a-f]{{{HASH_CHARS}}}", *[rf'{each}\\*"[^:]' for each in begun], r"\\u00[3-7]"]
        self.may_be_in = finder(["(?i)" + "|".join(ways).replace(_UNDERSCORE, r"\\*_")])


class Flow:
    """Restores a text that comes in pieces. It keeps back only what may be the beginning of a placeholder."""

    __slots__ = ("_kept", "_quoting", "_shapes", "_values")

    def __init__(self, shapes: Shapes, values: Values, follows_quotes: bool) -> None:
        self._shapes, self._values = shapes, values
        self._quoting = Quoting() if follows_quotes else None
        self._kept = ""

    def feed(self, text: str) -> str:
        text, pieces, done = self._kept + text, [], 0
        for found in self._shapes.whole.finditer(text) if "_" in text else ():
            pieces.append(text[done : found.start()])
            is_quoted = self._quoting and self._quoting.follow(pieces[-1])
            value = self._values.get(found[1].lower())
            pieces.append(found[0] if value is None else value.quoted if is_quoted else value.bare)
            if self._quoting:
                self._quoting.follow(pieces[-1])
            done = found.end()
        begun = self._shapes.begun.search(text, max(done, len(text) - LONGEST))
        self._kept = begun[0] if begun else ""
        rest = text[done : len(text) - len(self._kept)]
        if self._quoting:
            self._quoting.follow(rest)
        return "".join(pieces) + rest

    def end(self) -> str:
        return self._kept


class Restorer:
    def __init__(self, shapes: Shapes, values: Values, has_escapes: bool) -> None:
        self._shapes, self._values, self._has_escapes = shapes, values, has_escapes

    def concerns(self, json: bytes) -> bool:
        """To tell how a value with escapes is spelled, a flow follows every quote."""
        return self._has_escapes or bool(self._shapes.may_be_in(json))

    def flow(self) -> Flow:
        return Flow(self._shapes, self._values, self._has_escapes)

    def text(self, text: str) -> str:
        flow = self.flow()
        return flow.feed(text) + flow.end()

    def arguments(self, arguments: str) -> str:
        """Strings without a placeholder, and all that is between strings, keep their bytes."""
        if not self._shapes.whole.search(arguments):
            return arguments
        if not self._has_escapes or not is_json(arguments):
            return self.text(arguments)

        def restore(string: re.Match[str]) -> str:
            plain = unescaped(string[0][1:-1])
            return string[0] if (restored := self.text(plain)) == plain else f'"{escaped(restored)}"'

        return _strings.sub(restore, arguments)
