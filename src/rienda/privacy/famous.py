"""The very famous, whose full names are let through in prose so that questions about them still work."""

import re
import unicodedata
from functools import cache
from importlib.resources import files

from rienda.privacy.view import Span

# After these, a famous name is somebody else's too.
_INTRODUCED = re.compile(
    r"(?i)(?:\b(?:my name is|my name's|i am|i'm|customer|patient|employee|me llamo|mi nombre es|soy|cliente|paciente)"
    r"|제 이름은|저는|고객|환자)[ ,:]*$"
).search


def _plain(name: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", name.casefold())))


@cache
def _names() -> frozenset[str]:
    lines = (files("rienda.privacy") / "famous.txt").read_text("utf-8").splitlines()
    return frozenset(_plain(name) for line in lines if not line.startswith("#") for name in line.split(","))


def is_famous(text: str, span: Span) -> bool:
    return _plain(text[span.start : span.end]) in _names() and not _INTRODUCED(
        text, max(span.start - 20, 0), span.start
    )
