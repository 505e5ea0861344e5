"""A masked value, and how it is spelled inside a JSON string and outside one."""

import json
import re

from msgspec import Struct

JSON_STRING = r'"(?:[^"\\]+|\\.)*+"'


class Value(Struct, frozen=True, gc=False, array_like=True):
    type: str
    stand_in: str  # what is sent in its place
    folded: str  # as a detector reads it, in lower case
    bare: str
    quoted: str


Values = dict[str, Value]  # by their keyed hashes


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def unescaped(text: str) -> str:
    try:
        plain: str = json.loads(f'"{text}"')
        plain.encode()  # half of a surrogate pair is no text
    except ValueError:
        return text
    return plain


def is_json(text: str) -> bool:
    if not re.match(r'\s*[{\["]', text):
        return False
    try:
        json.loads(text, parse_int=len)
    except (ValueError, RecursionError):
        return False
    return True


class Quoting:
    """Follows a text, to say whether its end is inside a JSON string. Quotes in prose don't count."""

    __slots__ = ("_escaping", "_inside", "_is_json", "_last")

    def __init__(self) -> None:
        self._inside = self._escaping = self._is_json = False
        self._last = ""

    def follow(self, text: str) -> bool:
        for letter in text:
            if self._escaping:
                self._escaping = False
            elif self._inside:
                self._escaping, self._inside, self._last = letter == "\\", letter not in '"\n', letter
            elif letter == '"':
                self._inside = True
                self._is_json |= self._last in ("{", "[", '":')
            elif not letter.isspace():
                self._last = '":' if letter == ":" and self._last == '"' else letter
        return self._inside and self._is_json
