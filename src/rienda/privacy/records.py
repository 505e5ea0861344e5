"""Personal data that a JSON key, a form's label or a table's header announces."""

import re
from collections.abc import Callable, Iterator

from rienda.privacy.view import Span

PERSON_FIELD = "!"  # a field that holds a person's name
MAYBE_PERSON = "?"  # one that does in some records, and holds a thing's in others
_NAMES = PERSON_FIELD, MAYBE_PERSON

_ROLES = "customer|client|patient|employee|passenger|guest|contact|recipient|sender|owner|author|holder|cardholder"
_PERSON_KEYS = (
    rf"(?:first|last|middle|given|family|full|maiden|legal|real|person|{_ROLES})[_ -]?names?|surname|forename"
    "|apellidos?|nombre[_ ](?:completo|y apellidos)|nombre[_ ](?:del? )?(?:cliente|paciente|titular)"
    "|성 ?명|성함|고객명|환자명|예금주|수취인|수령인"
)
_MAYBE_KEYS = f"name|display[_ ]?name|{_ROLES}|user|assignee|manager|nombre|cliente|paciente|titular|이름|담당자|작성자"
_COLUMNS = {
    PERSON_FIELD: _PERSON_KEYS,
    MAYBE_PERSON: _MAYBE_KEYS,
    "PHONE_NUMBER": r"(?:\w+[_ ])?(?:(?:tele|cell)?phone|mobile|cell|tel|fax)(?:[_ ]?(?:number|no\.?))?"
    "|tel[eé]fono|m[oó]vil|celular|전화(?:번호)?|연락처|휴대폰",
    "US_SSN": "ssn|social[_ ]security(?:[_ ]number)?",
    "CREDIT_CARD": "(?:credit[_ ]?)?card(?:[_ ]?number)?|tarjeta|카드번호",
    "ES_NIF": "dni|nif",
    "KR_RRN": "rrn|주민(?:등록)?번호",
}
_HEADINGS = [(kind, re.compile(keys, re.IGNORECASE).fullmatch) for kind, keys in _COLUMNS.items()]

# For RE2. The first finds only the key: what follows it is read below.
FIELD = rf"""(?i)(?:{_PERSON_KEYS}|{_MAYBE_KEYS})["'*]{{0,2}} ?[:=>]"""
ADDRESSEE = r"""(?P<value>\p{Lu}[\pL'-]+, \p{Lu}\p{Ll}[\pL .'-]{0,30})" <[^\s<>@]+@"""  # "Surname, Name" <address>

_IS_PERSON_KEY = re.compile(_PERSON_KEYS, re.IGNORECASE).match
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
_IS_NUMBER = re.compile(r"[+(]?[A-Z]?\d(?:[ ().-]{0,2}\d){6,18}-?[A-Z]?").fullmatch
NUMBER_CLUE = r"\d(?:[ ().-]{0,2}\d){6}"
_IS_HEADING = re.compile(r"[\w .#/()%$€?'-]{0,48}").fullmatch
_LEAD_IN = re.compile(r""".*: *(?:["'](?![^"',;]*["']))?""").match  # as in `Here it is: ` or `{"csv": "`
_CELLS = {mark: re.compile(rf' *(?:"((?:[^"]|"")*)"|([^{mark}]*))[^{mark}]*[{mark}]?').finditer for mark in ",;\t|"}
MAX_LINE = 20_000
SAMPLE = 12


def header(with_names: bool) -> str:
    """For RE2: a heading that announces a column of personal data."""
    headings = "|".join(keys for kind, keys in _COLUMNS.items() if with_names or kind not in _NAMES)
    return rf"""(?im)(?:(?:^|[,;\t|]) *"?(?:{headings})"?|: *"?(?:{headings})) *(?:[,;\t|]|\r?$)"""


def _is_name(value: str) -> bool:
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
    if not value or not _is_name(value[group := value.lastgroup or 0].replace("+", " ")):
        return []
    return [Span(*value.span(group), kind)]


def addressee(text: str, start: int, end: int) -> list[Span]:
    is_company = re.search(r", (?:Inc|Ltd|Llc|Corp|Co)$", text[start:end])
    return [] if is_company else [Span(start, end, PERSON_FIELD)]


def _cells(text: str, start: int, end: int, mark: str) -> Iterator[tuple[int, int]]:
    for cell in _CELLS[mark](text, start, end):
        group = 2 if cell[1] is None else 1
        yield cell.start(group), cell.start(group) + len(cell[group].rstrip())


def _line_end(text: str, start: int) -> int:
    end = text.find("\n", start, start + MAX_LINE)
    return end if end >= 0 else min(len(text), start + MAX_LINE)


def _columns(text: str, start: int, end: int, mark: str) -> dict[int, str]:
    """The kinds of the columns that hold personal data, if this line is a header."""
    headings = [text[first:last] for first, last in _cells(text, start, end, mark)]
    is_code = text[start] in " \t" and text[start:end].rstrip().endswith(",")  # a list of fields, over several lines
    if is_code or sum(map(bool, headings)) < 2 or not all(map(_IS_HEADING, headings)):
        return {}
    return {place: kind for place, heading in enumerate(headings) for kind, fits in _HEADINGS if fits(heading)}


class Tables:
    """Reads the tables of one text. `are_people` judges a column that is headed only "name", or the like."""

    def __init__(self, are_people: Callable[[list[str]], bool]) -> None:
        self._are_people = are_people
        self._read_to = 0

    def __call__(self, text: str, start: int, end: int) -> list[Span]:
        if start < self._read_to:
            return []
        start = text.rfind("\n", self._read_to, end) + 1 or self._read_to
        if lead_in := _LEAD_IN(text, start, end):
            start = lead_in.end()
        self._read_to = end = _line_end(text, start)
        mark = max(_CELLS, key=lambda each: text.count(each, start, end))
        marks = text.count(mark, start, end)
        if not marks or not (kinds := _columns(text, start, end, mark)):
            return []
        cells: dict[int, list[Span]] = {place: [] for place in kinds}
        while end < len(text):
            start, end = end + 1, _line_end(text, end + 1)
            if not text[start:end].strip():
                continue
            if text.count(mark, start, end) * 2 < marks or _columns(text, start, end, mark):
                break
            self._read_to = end
            for place, (first, last) in enumerate(_cells(text, start, end, mark)):
                kind = kinds.get(place)
                if kind and (_is_name if kind in _NAMES else _IS_NUMBER)(text[first:last]):
                    cells[place].append(Span(first, last, PERSON_FIELD if kind == MAYBE_PERSON else kind))
        return [
            span
            for place, spans in cells.items()
            if kinds[place] != MAYBE_PERSON or self._are_people([text[first:last] for first, last, _ in spans[:SAMPLE]])
            for span in spans
        ]
