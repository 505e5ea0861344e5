"""Personal data in the columns of a table: delimited, aligned by spaces, or listed in JSON or SQL."""

import re
from collections.abc import Callable, Iterator

from rienda.privacy import records
from rienda.privacy.records import MAYBE_PERSON, PERSON_FIELD
from rienda.privacy.scanner import Places
from rienda.privacy.view import Span

MAX_LINE = 20_000
SAMPLE = 12

_NAMES = {PERSON_FIELD: records.PERSON_KEYS, MAYBE_PERSON: records.MAYBE_KEYS}
_NUMBERS = {
    "PHONE_NUMBER": r"(?:\w+[_ ])?(?:(?:tele|cell)?phone|mobile|cell|tel|fax)(?:[_ ]?(?:number|no\.?))?"
    "|tel[eé]fono|m[oó]vil|celular|전화(?:번호)?|연락처|휴대폰",
    "US_SSN": "ssn|social[_ ]security(?:[_ ]number)?",
    "CREDIT_CARD": "(?:credit[_ ]?)?card(?:[_ ]?number)?|tarjeta|카드번호",
    "ES_NIF": "dni|nif",
    "KR_RRN": "rrn|주민(?:등록)?번호",
}
_HEADINGS = [(kind, re.compile(keys, re.IGNORECASE).fullmatch) for kind, keys in (_NAMES | _NUMBERS).items()]

# For RE2. Without names, a table matters only if it has a number, and a heading for one.
NUMBER_CLUE = r"\d(?:[ ().-]{0,2}\d){6}"
NUMBER_HEADING = f"(?i){'|'.join(_NUMBERS.values())}"
_TO_ROWS = r"""[\])]\s*(?:(?i:values)|,|,\s*["']\w+["']:\s*\[)\s*"""
LISTED = rf"""[\[(](?P<value>[\wÀ-힣\s,"'`]+){_TO_ROWS}[\[(]"""

_IS_NUMBER = re.compile(r"[+(]?[A-Z]?\d(?:[ ().-]{0,2}\d){6,18}-?[A-Z]?").fullmatch
_IS_HEADING = re.compile(r"[\w .#/()%$€?'-]{0,48}").fullmatch
_IS_RULE = re.compile(r"[\s+|:=-]*").fullmatch  # or an empty line
_LEAD_IN = re.compile(r""".*: *(?:["'](?![^"',;]*["']))?""").match  # as in `Here it is: ` or `{"csv": "`
_CELLS = {mark: re.compile(rf' *(?:"((?:[^"]|"")*)"|([^{mark}]*))[^{mark}]*[{mark}]?').finditer for mark in ",;\t|"}
_words, _phrases = re.compile(r"\S+").finditer, re.compile(r"\S+(?: \S+)*").finditer
_LISTED_ROW = re.compile(rf"""{_TO_ROWS}[\[(]((?:'[^']*'|"[^"]*"|\(\)|[^'"()\[\]])*+)(?=[\])])""").match
_listed_cells = re.compile(r"""\s*(?:'((?:[^']|'')*+)'|"([^"]*)"|(\d+)|[^,]+)\s*,?""").finditer


def delimited_header(with_names: bool) -> str:
    headings = "|".join((_NAMES | _NUMBERS if with_names else _NUMBERS).values())
    return rf"""(?im)(?:(?:^|[,;\t|]) *"?(?:{headings})"?|: *"?(?:{headings})) *(?:[,;\t|]|\r?$)"""


def aligned_header(with_names: bool) -> str:
    headings = "|".join([*_NUMBERS.values(), *[records.PERSON_KEYS] * with_names])
    return rf"(?im)^(?:[\wÀ-힣 ]*  (?:[\wÀ-힣]+ )*(?:{headings})|(?:{headings}) [\wÀ-힣 ]* )(?: [\wÀ-힣 ]*)?\r?\n"


def _kinds_of(headings: list[str]) -> dict[int, str]:
    return {place: kind for place, heading in enumerate(headings) for kind, fits in _HEADINGS if fits(heading)}


def _fits(kind: str, cell: str) -> bool:
    return records.is_name(cell) if kind in _NAMES else bool(_IS_NUMBER(cell))


def _rows(text: str, header_end: int) -> Iterator[tuple[int, int]]:
    end = header_end
    while end < len(text):
        start, end = end + 1, _line_end(text, end + 1)
        if not _IS_RULE(text, start, end):
            yield start, end


def _follows_empty_line(text: str, start: int) -> bool:
    return text.endswith(("\n\n", "\n\r\n"), 0, start)


def _line_end(text: str, start: int) -> int:
    end = text.find("\n", start, start + MAX_LINE)
    return end if end >= 0 else min(len(text), start + MAX_LINE)


def listed(text: str, headers: Places) -> list[Span]:
    """A list of headings, and then a list for each row. Code has such lists too, but of words in lower case."""
    spans, read_to = list[Span](), 0
    for start, end in headers:
        kinds = _kinds_of([each.strip("\"'` \t\r\n") for each in text[start:end].split(",")] if start > read_to else [])
        while kinds and (row := _LISTED_ROW(text, end)):
            for place, cell in enumerate(_listed_cells(text, *row.span(1))):
                value = cell[cell.lastindex].replace("''", "'") if cell.lastindex else ""
                if place in kinds and _fits(kinds[place], value) and not value.islower():
                    spans.append(Span(*cell.span(cell.lastindex or 0), kinds[place]))
            read_to = end = row.end()
    return spans


def aligned(text: str, headers: Places) -> list[Span]:
    """As pandas and database shells print them: a cell begins or ends where its heading does."""
    spans, read_to = list[Span](), 0
    for start, end in headers:
        if start < read_to:
            continue
        headings = [*_words(text[start:end]), *_phrases(text[start:end])]
        kinds = _kinds_of([heading[0] for heading in headings])
        by_start = {headings[place].start(): kind for place, kind in kinds.items()}
        by_end = {headings[place].end(): kind for place, kind in kinds.items()}
        for first, last in _rows(text, end - 1):
            if len(cells := list(_phrases(text[first:last]))) < 2 or _follows_empty_line(text, first):
                break
            for cell in cells:
                kind = by_start.get(cell.start()) or by_end.get(cell.end())
                if kind and _fits(kind, cell[0]) and not cell[0].islower():
                    spans.append(Span(first + cell.start(), first + cell.end(), kind))
            read_to = last
    return spans


def _cells(text: str, start: int, end: int, mark: str) -> Iterator[tuple[int, int]]:
    for cell in _CELLS[mark](text, start, end):
        group = 2 if cell[1] is None else 1
        yield cell.start(group), cell.start(group) + len(cell[group].rstrip())


def _columns(text: str, start: int, end: int, mark: str) -> dict[int, str]:
    """The kinds of the columns that hold personal data, if this line is a header."""
    headings = [text[first:last] for first, last in _cells(text, start, end, mark)]
    is_code = text[start] in " \t" and text[start:end].rstrip().endswith(",")  # a list of fields, over several lines
    if is_code or sum(map(bool, headings)) < 2 or not all(map(_IS_HEADING, headings)):
        return {}
    return _kinds_of(headings)


def delimited(are_people: Callable[[list[str]], bool], text: str, places: Places) -> list[Span]:
    """The tables whose headings are at these places. `are_people` judges a column that is headed only "name"."""
    spans, read_to = list[Span](), 0
    for heading_start, heading_end in places:
        if heading_start < read_to:
            continue
        start = text.rfind("\n", read_to, heading_end) + 1 or read_to
        if lead_in := _LEAD_IN(text, start, heading_end):
            start = lead_in.end()
        columns, read_to = _delimited_columns(text, start, _line_end(text, start))
        for kind, cells in columns:
            if kind != MAYBE_PERSON or are_people([text[first:last] for first, last in cells[:SAMPLE]]):
                spans += [Span(*cell, PERSON_FIELD if kind == MAYBE_PERSON else kind) for cell in cells]
    return spans


def _delimited_columns(text: str, start: int, end: int) -> tuple[list[tuple[str, list[tuple[int, int]]]], int]:
    """Under this header: the kind and the cells of each personal column, and where the table ends."""
    mark = max(_CELLS, key=lambda each: text.count(each, start, end))
    marks = text.count(mark, start, end)
    kinds = _columns(text, start, end, mark) if marks else {}
    cells: dict[int, list[tuple[int, int]]] = {place: [] for place in kinds}
    for row in _rows(text, end) if kinds else ():
        count = text.count(mark, *row)
        may_begin_another = count != marks or _follows_empty_line(text, row[0])  # else "customer" is only a value
        if count * 2 < marks or (may_begin_another and _columns(text, *row, mark)):
            break
        end = row[1]
        for place, (first, last) in enumerate(_cells(text, *row, mark)):
            if place in kinds and _fits(kinds[place], text[first:last]):
                cells[place].append((first, last))
    return [(kinds[place], cells[place]) for place in kinds], end
