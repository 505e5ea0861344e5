"""Names that a JSON key or a form's label announces."""

import re

from rienda.privacy.view import Span

PERSON_FIELD = "!"  # a field that holds a person's name
MAYBE_PERSON = "?"  # one that does in some records, and holds a thing's in others

_ROLES = "customer|client|patient|employee|passenger|guest|contact|recipient|sender|owner|author|holder|cardholder"
PERSON_KEYS = (
    rf"(?:first|last|middle|given|family|full|maiden|legal|real|person|{_ROLES})[_ -]?names?|surname|forename"
    "|apellidos?(?:[_ ]?(?:[pm]aterno|[12]))?|(?:primer|segundo)[_ ]nombre"
    "|nombre[_ ](?:completo|y apellidos)|nombre[_ ](?:del? )?(?:cliente|paciente|titular)"
    "|성 ?명|성함|고객명|환자명|예금주|수취인|수령인|(?:받는|보내는) ?(?:분|사람)"
)
MAYBE_KEYS = f"name|display[_ ]?name|{_ROLES}|user|assignee|manager|nombre|cliente|paciente|titular|이름|담당자|작성자"

# For RE2. The first finds only the key: what follows it is read below.
FIELD = rf"""(?i)(?:{PERSON_KEYS}|{MAYBE_KEYS})["'*]{{0,2}} ?[:=>]"""
ADDRESSEE = (
    r"""(?P<value>[A-ZÀ-Þ][A-Za-zÀ-ž'-]+, [A-ZÀ-Þ][a-zß-ž][A-Za-zÀ-ž .'-]*)" <[^\s<>@]+@"""  # "Surname, Name" <address>
)


_IS_PERSON_KEY = re.compile(PERSON_KEYS, re.IGNORECASE).match
_VALUE = re.compile(
    r"""\*{0,2}[ \t]{0,8}(?:(["'])(?P<quoted>(?!\1)[^\n]{1,80}?)\1(?=[ \t]*(?:[,;}\])\r\n/>#]|\w+=|$))"""
    r"|(?<!=)(?<!= )(?P<plain>[가-힣]{2,4}(?=[ ]?(?:[\r\n,(/|<]|$))"
    r"|[A-ZÀ-Þ][^\W\d_]+(?:(?:[ '-]| de | del | de la )[A-ZÀ-Þ][^\W\d_]+){0,4}(?= ?(?:[\r\n,;(|<]|\.\s|\.?$))))"
).match
# After a key that leaves no doubt, a name needs no capital: in a query string, or alone on the rest of its line.
_WORDS = r"(?P<plain>[^\W\d_]{2,30}(?:[ +'-][^\W\d_]{2,30}){0,3})"
_IN_QUERY = re.compile(rf"(?<==){_WORDS}(?=[&\s\"']|$)").match
_REST_OF_LINE = re.compile(rf"(?<=:) {_WORDS.replace('{0,3}', '?')}(?=\r?\n|$)").match
_IS_NAME_LIKE = re.compile(r"""[^\W\d_](?:[^\W\d_]|[ .,'’"\\()\u0300-\u036f-])*""").fullmatch
_IS_FILLER = re.compile(
    r"(?i).*[a-z]{2}\.[a-z].*|.*\b(?:names?|nombre|apellidos?)|str(?:ing)?|text|varchar|optional|required|none|null|true|false|unknown"
    r"|n/?a|any|int|bool|bytes|object|value|test|asc|desc|성명|이름|없음"
).fullmatch


def is_name(value: str) -> bool:
    return bool(_IS_NAME_LIKE(value)) and not _IS_FILLER(value)


def field(text: str, start: int, end: int) -> list[Span]:
    # A client's, an owner's or a sender's name is often a program's.
    doubtful = text[start : start + 6].lower() in ("client", "owner_", "sender")
    kind = PERSON_FIELD if _IS_PERSON_KEY(text, start, end) and not doubtful else MAYBE_PERSON
    value = _VALUE(text, end)
    if not value and kind == PERSON_FIELD:
        value = _REST_OF_LINE(text, end) or _IN_QUERY(text, end)
        if (
            value
            and text[end - 1] == "="
            and not {text[start - 1 : start], text[value.end() : value.end() + 1]} & {"?", "&"}
        ):
            return []  # a keyword argument
    if not value or not is_name(value[group := value.lastgroup or 0].replace("+", " ")):
        return []
    return [Span(*value.span(group), kind)]


def addressee(text: str, start: int, end: int) -> list[Span]:
    is_company = re.search(r", (?:Inc|Ltd|Llc|Corp|Co)$", text[start:end])
    return [] if is_company else [Span(start, end, PERSON_FIELD)]
