"""The patterns of identifiers, each with the check that a match must pass.

The checks import their libraries themselves, since most texts never come so far.
"""

import ipaddress
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rienda.privacy import cues, numbers
from rienda.privacy.view import Span

Check = Callable[[str, int, int], list[Span]]


class Rule(NamedTuple):
    pattern: str  # RE2. The check is given the place of its group named `value`, or else of the whole match
    check: Check
    needs: str = ""  # RE2: unless the text has this somewhere, no match can pass the check
    clue: str = ""  # RE2, for a pattern with many words: something simpler that every match holds


def always(kind: str, text: str, start: int, end: int) -> list[Span]:
    return [Span(start, end, kind)]


_IS_FILE = re.compile(r".*@\dx\.\w+|git@.*|.*\.(?:png|jpe?g|gif|svg|webp|js|ts|json|txt|service)").fullmatch


def _email(text: str, start: int, end: int) -> list[Span]:
    is_code = _IS_FILE(text, start, end) or (text.startswith("(", end) and len(text[start:end].split("@")[0]) < 3)
    return [] if is_code else [Span(start, end, "EMAIL_ADDRESS")]


_IN_VERSION = re.compile(r"(?<=[\w.][.-])|(?<=[=~<>]=)|(?<=[a-z]/)(?=\d+\.0\.)").match
_IS_TAGGED = re.compile(r"(?i)[a-z](?<!ip)(?<!host)(?<!addr)(?<!address)(?<!root)(?<!user)(?<!admin)[@:/]$").search
_VERSION_GOES_ON = re.compile(r"\.\d|[-+~][A-Za-z]|-\d+(?![\d.])").match


def _ip_address(text: str, start: int, end: int) -> list[Span]:
    try:
        address = ipaddress.ip_address(text[start:end])
    except ValueError:
        return []
    if not address.is_global or address.is_multicast:
        return []
    if address.version == 4:
        is_range = text[max(start - 2, 0) : start].rstrip("-").isdigit() and text[start - 1] == "-"
        near = text[max(start - 16, 0) : start]
        if (_IN_VERSION(text, start) and not is_range) or _VERSION_GOES_ON(text, end):
            return []
        is_tag = max(address.packed[:3]) <= 30 and _IS_TAGGED(near)  # as in nginx:1.25.3.1
        if is_tag or cues.cue_before(near, len(near)) == cues.VERSION:
            return []
    return [Span(start, end, "IP_ADDRESS")]


def _iban(text: str, start: int, end: int) -> list[Span]:
    from stdnum import iban
    from stdnum.iso7064 import mod_97_10

    while end - start >= 15:  # the pattern may have run on into the next word
        value = iban.compact(text[start:end])
        # The check digits are evidence enough, unless it could be a hexadecimal hash.
        if mod_97_10.is_valid(value[4:] + value[:4]) and (
            (max(value) > "F" and text[start].isupper()) or iban.is_valid(value, check_country=False)
        ):
            return [Span(start, end, "IBAN_CODE")]
        end = text.rfind(" ", start, end)
    return []


def _spanish_id(text: str, start: int, end: int) -> list[Span]:
    from stdnum.es import dni, nie

    value, cue = text[start:end].replace(".", ""), cues.cue_before(text, start)
    kind, checker = ("ES_NIF", dni) if value[0].isdigit() else ("ES_NIE", nie)
    if cue == cues.DNI and (value[-2] != " " or value[-1].isupper()):
        return [Span(start, end, kind)]
    is_word_or_hex = value[-1].islower() and (value[-2] == " " or value[-1] <= "f")
    return (
        [Span(start, end, kind)] if cue not in cues.OF_THINGS and not is_word_or_hex and checker.is_valid(value) else []
    )


def _random_key(text: str, start: int, end: int) -> list[Span]:
    """A variable's name, or a word with a key's prefix, has no digit and is in one case."""
    body = text[start + 4 : end]
    is_random = re.search("[0-9]", body) or (body not in (body.lower(), body.upper()) and "_" not in body[8:])
    return [Span(start, end, "API_KEY")] if is_random else []


def _labelled_key(text: str, start: int, end: int) -> list[Span]:
    """A variable's name has few runs of digits, and few of capitals amid small letters."""
    value = text[start:end]
    is_random = len(re.findall("[0-9]+", value)) > 1 or len(re.findall("(?<=[a-z])[A-Z]{2,}", value)) > 1
    return [Span(start, end, "API_KEY")] if is_random and not text.startswith("(", end) else []


_LETTER = r"A-Za-z0-9À-ÖØ-öø-ž"
_MAILBOX = rf"[{_LETTER}_](?:[{_LETTER}_.%+-]|'[A-Za-z])*|[가-힣]{{2,8}}\d*"
_EMAIL = rf"(?:{_MAILBOX})@(?:[{_LETTER}가-힣-]+\.)+[A-Za-z]{{2,24}}"
_KEYS = (
    r"(?:sk|rk|xai|glpat|pypi|pplx|xapp|xox[abeprs])-[\w-]{16,}",
    r"(?:[sr]k_(?:live|test)|whsec|gh[opsur]|github_pat|hf|npm|gsk|shpat|dop_v1)_[A-Za-z0-9]\w{15,}",
    r"AIza[\w-]{35}|ya29\.[\w-]{30,}|SG\.[\w-]{16,}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
)
_KEY_LABEL = (
    r"(?:api|access|secret|auth|private|client|refresh|bot|subscription)[_ -]?(?:key|token|secret)"
    r"|(?:\b|_)(?:secret|token)|[?&]key|clave (?:de (?:la )?)?(?:api|acceso)|clave secreta"
    r"|(?:api|인증|시크릿|액세스|비밀) ?키|토큰"
)
_BEFORE_KEY = (
    rf"""(?:{_KEY_LABEL})["']?(?: *[:=] *| (?:is|es):? |[은는]:? ?)["'`]?|\bBearer |Authorization\W{{1,4}}\w+ """
)

RULES = [
    Rule(_EMAIL, _email),
    Rule(numbers.PATTERN, numbers.find, needs=numbers.NEEDS),
    Rule(r"\b\d{4}[ -](?:[\d*]{4}[ -]\*{4}|\*{4}[ -]\d{4})[ -]\d{4}\b", partial(always, "CREDIT_CARD")),
    Rule(r"\b\d{1,3}(?:\.\d{1,3}){3}\b", _ip_address),
    Rule(r"(?i)\b(?:[\da-f]{1,4}(?::[\da-f]{1,4}){7}|[23][\da-f]{3}(?:::?[\da-f]{1,4}){2,6})\b", _ip_address),
    Rule(r"\b(?:[A-Z]{2}\d\d(?:[ -]?[A-Z\d]){11,30}|[a-z]{2}\d\d(?: ?[a-zA-Z\d]{4}){2,7}(?: ?\w{1,3})?)\b", _iban),
    Rule(r"\b(?:\d{8}|\d\d\.\d{3}\.\d{3}|[XYZxyz][ -]?\d{7})[ -]?[A-Za-z]\b", _spanish_id),
    Rule(r"(?i)\bEMP-\d{6}\d*", partial(always, "EMPLOYEE_ID")),
    Rule(rf"\b(?:{'|'.join(_KEYS)})", _random_key),
    Rule(r"\b(?:AKIA|ASIA)[A-Z\d]{16}\b", partial(always, "API_KEY")),
    Rule(r"PRIVATE KEY-----\s+(?P<value>[A-Za-z\d+/=\s]{40,}[A-Za-z\d+/=])", partial(always, "API_KEY")),
    Rule(rf"(?i:{_BEFORE_KEY})(?P<value>[\w+/-]{{20,}}=*)", _labelled_key, clue=r"\w[\w+/-]{17}"),
]
