"""The patterns of identifiers, each with the check that a match must pass.

The checks import their libraries themselves, since most texts never come so far.
"""

import ipaddress
import re

from rienda.privacy import cues, numbers
from rienda.privacy.scanner import Rule, always, each
from rienda.privacy.view import Span

_IS_FILE = re.compile(r".*@\dx\.\w+|(?:git@|self\.).*|.*\.(?:png|jpe?g|gif|svg|webp|js|ts|json|txt|service)").fullmatch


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


_IS_PLAIN_IBAN = re.compile(r"[A-Z]{2}\d\d(?:[ -]?\w)+").fullmatch


def _iban(text: str, start: int, end: int) -> list[Span]:
    from stdnum import iban
    from stdnum.iso7064 import mod_97_10

    while end - start >= 15:  # the pattern may have run on into the next word
        value = iban.compact(text[start:end])
        # The check digits are evidence enough, unless it could be a hexadecimal hash or a row of figures.
        is_plain = max(value) > "F" and _IS_PLAIN_IBAN(text, start, end)
        if mod_97_10.is_valid(value[4:] + value[:4]) and (is_plain or iban.is_valid(value, check_country=False)):
            return [Span(start, end, "IBAN_CODE")]
        end = start + len(text[start:end].rpartition(" ")[0].rstrip(" -"))
    return []


def _spanish_id(text: str, start: int, end: int) -> list[Span]:
    from stdnum.es import dni, nie

    value, cue = text[start:end].replace(".", ""), cues.cue_before(text, start)
    kind, checker = ("ES_NIF", dni) if value[0].isdigit() else ("ES_NIE", nie)
    if cue == cues.DNI and (value[-2] != " " or value[-1].isupper()):
        return [Span(start, end, kind)]
    is_word_or_hex = value[-1].islower() and (value[-2] == " " or value[-1] <= "f")
    is_amount = value.count(" ") > 1
    is_other = is_word_or_hex or is_amount or cue in cues.OF_THINGS
    return [Span(start, end, kind)] if not is_other and checker.is_valid(value) else []


def _random_key(text: str, start: int, end: int) -> list[Span]:
    """A variable's name, or a word with a key's prefix, has no digit and is in one case."""
    body = text[start + 4 : end]
    is_random = re.search("[0-9]", body) or (body not in (body.lower(), body.upper()) and "_" not in body[8:])
    return [Span(start, end, "API_KEY")] if is_random else []


_IS_CURSOR = re.compile(r"(?i)(?:page|next|continuation|sync)_?token\W+$").search


def _labelled_key(text: str, start: int, end: int) -> list[Span]:
    """A variable's name has few runs of digits, and few of capitals amid small letters."""
    value = text[start:end]
    is_random = len(re.findall("[0-9]+", value)) > 1 or len(re.findall("(?<=[a-z])[A-Z]{2,}", value)) > 1
    is_other = text.startswith("(", end) or _IS_CURSOR(text[max(start - 30, 0) : start])
    return [Span(start, end, "API_KEY")] if is_random and not is_other else []


_LETTER = r"A-Za-z0-9À-ÖØ-öø-ž"
_MAILBOX = rf"[{_LETTER}_](?:[{_LETTER}_.%+-]|'[A-Za-z])*|[가-힣]{{2,8}}\d*"
_EMAIL = rf"(?:{_MAILBOX})@(?:[{_LETTER}가-힣-]+\.)+[A-Za-z]{{2,24}}"
_IBAN = (
    r"\b(?:[A-Z]{2} ?\d\d(?:(?:[.-]| - | {1,3})?[A-Z\d]){11,30}"
    r"|[a-z]{2}\d\d(?: {0,2}[a-zA-Z\d]{4}){2,7}(?: ?\w{1,3})?)\b"
)
_KEYS = (
    r"(?:sk|rk|xai|glpat|pypi|pplx|xapp|xox[abeprs])-[\w-]{16,}",
    r"(?:[sr]k_(?:live|test)|whsec|gh[opsur]|github_pat|hf|npm|gsk|shpat|dop_v1)_[A-Za-z0-9]\w{15,}",
    r"AIza[\w-]{35}|ya29\.[\w-]{30,}|SG\.[\w-]{16,}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
)
_KEY_LABEL = (
    r"(?:api|access|secret|auth|private|client|refresh|bot|subscription)[_ -]?(?:key|token|secret)"
    r"|(?:\b|_)(?:secret|token)|[?&]key|(?-i:[A-Z]_KEY)|clave (?:de (?:la )?)?(?:api|acceso)|clave secreta"
    r"|(?:api|인증|시크릿|액세스|비밀) ?키|토큰"
)
_BEFORE_KEY = (
    rf"""(?:{_KEY_LABEL})["']?(?: *[:=] *| (?:is|es):? |[은는]:? ?)["'`]?|\bBearer |Authorization\W{{1,4}}\w+ """
)

RULES = [
    Rule(_EMAIL, each(_email)),
    Rule(numbers.PATTERN, each(numbers.find), needs=numbers.NEEDS),
    Rule(numbers.LOOSE, each(numbers.find_loose), needs=numbers.LOOSE_NEEDS),
    Rule(numbers.SCATTERED, each(numbers.find_scattered), needs=f"(?i:{cues.CARD_WORDS})"),
    Rule(r"\b\d{4}[ -](?:[\d*]{4}[ -]\*{4}|\*{4}[ -]\d{4})[ -]\d{4}\b", always("CREDIT_CARD")),
    Rule(r"\b\d{1,3}(?:\.\d{1,3}){3}\b", each(_ip_address)),
    Rule(r"(?i)\b(?:[\da-f]{1,4}(?::[\da-f]{1,4}){7}|[23][\da-f]{3}(?:::?[\da-f]{1,4}){2,6})\b", each(_ip_address)),
    Rule(_IBAN, each(_iban)),
    Rule(
        r"\b(?:\d{8}|\d\d[ .]\d{3}[ .]\d{3}|[XYZxyz][ -]?\d\.?\d{3}\.?\d{3})(?: ?- ?| )?[A-Za-z]\b", each(_spanish_id)
    ),
    Rule(r"(?i)\bEMP[ -]\d{6}\d*", always("EMPLOYEE_ID")),
    Rule(rf"\b(?:{'|'.join(_KEYS)})", each(_random_key)),
    Rule(r"\b(?:AKIA|ASIA)[A-Z\d]{16}\b", always("API_KEY")),
    Rule(r"PRIVATE KEY-----\s+(?P<value>[A-Za-z\d+/=\s]{40,}[A-Za-z\d+/=])", always("API_KEY")),
    Rule(r"hooks\.slack\.com/services/(?P<value>T\w+/B\w+/\w{20,})", always("API_KEY")),
    Rule(rf"(?i:{_BEFORE_KEY})(?P<value>[\w+/-]{{20,}}=*)", each(_labelled_key), clue=r"\w[\w+/-]{17}"),
]
