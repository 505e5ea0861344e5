"""Tells cards, phones and national numbers from the order numbers, dates and amounts that look like them."""

import re

from rienda.privacy import cues, phones
from rienda.privacy.view import Shortening, Span

PATTERN = (
    r"\(?\d{6}-[1-8][*xX]{4,7}"  # a resident number with its end starred out
    r"|(?:\(\+|\+ ?|\()?\d(?:(?:[ ./-]|\)[ /-]?| ?\(| - )?\d){6,}(?: ?(?:x|ext\.? ?)\d{1,6}\b)?"  # 7 digits or more
)
# A short run of plain digits is personal only if a word says so. Records full of them are then passed over at once.
NEEDS = (
    rf"(?i:{cues.PHONE_OR_SSN})|\d{{12}}|\b0[1-9]\d{{8}}|[+(] ?\d\d|\d[ )/-]\d|\d\)[ /-]\d|\d\.\d+\.\d|\b0\d+\.\d|\+\d"
)

# As people type and paste them: with runs of spaces, tabs, spaced dashes, or another sign for the dash.
_ODD_DASHES = "—―ㅡ~·•_"
_GAP = rf"[ \t]{{0,3}}[-{_ODD_DASHES}][ \t]{{0,3}}|[ \t]{{1,4}}"
LOOSE = rf"[+(]?\d(?:\)?(?:{_GAP}|/)?\(?\d){{8,}}"
LOOSE_NEEDS = rf"\d\)?(?:  +|\t| +- *|- +| *[{_ODD_DASHES}] *)\(?\d"
# After the word "card", any few signs will do.
SCATTERED = r"\d{4}(?:[\s,./-]{0,3}\d){9,15}\b|\b\d(?: \d){12,18}\b"

_GAPS = re.compile(rf"(?<=[\d)])(?:{_GAP})(?=[\d(])")
_CARD_BEFORE_EXPIRY = re.compile(r"\d{4}(?:.\d{4}){3}(?= \d\d/\d\d)").match
_GOES_ON = re.compile(r"[A-Za-z_%]|[-.:]\d|-[a-fA-F]+\d").match
_BEGAN_EARLIER = re.compile(r"(?<=[A-Za-z_#$€£])|(?<=[A-Za-z\d][-.])|(?<=\d:)|(?<=[a-z]/)").match
_ENDS_IN_CODE = re.compile(r"\d[A-Za-z]*[-.:]?$|[a-z]/$").search
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:1[6-9]|20)\d\d"
_IS_DATE = re.compile(
    rf"\(?(?:\d{{4}}-[01]\d-[0-3]\d|{_YEAR}([-./ ]){_MONTH}\1{_DAY}|{_DAY}([-./ ]){_DAY}\2{_YEAR}"
    rf"|{_YEAR} ?[-/] ?{_YEAR}|20\d\d[01]\d[0-3]\d[-. ]\d+)\b"
).match
_IS_RRN = re.compile(r"\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:-[1-8](?:[*xX]+|\d{6})?| ?[1-8]\d{6})").fullmatch
_IS_SSN = re.compile(r"\d{3}([-. ]?)\d\d\1\d{4}").fullmatch
_IS_GROUPED_CARD = re.compile(
    r"\d{4}([ ./-])(?:\d{4}\1\d{4}\1\d{1,4}(?:\1?\d{3})?|\d{6}\1\d{4,5})|\d{4}(?:[ -]\d{4}){3}"
).fullmatch
_HAS_ISSUER = re.compile(  # the prefixes and lengths of the card networks
    r"4\d{12}(?:\d{3}){0,2}|(?:2[2-7]|35|[56]\d|8[12]|94)\d{14}|3[0689]\d{12}|(?:3[47]\d\d|1800|2131)\d{11}"
    r"|(?:50[1-3]\d|5[6-8]\d\d|6304|6390|67[56]\d|0604)\d{8}|(?:62|65|67|35)\d{17}"
).fullmatch
_parts = re.compile(
    r"(?<![\d.-])(?:\+\d(?:[ .-]?\d){8,12}|\d{4}(?: \d{4}){3}|\d{4} \d{6} \d{4,5}|\d{3} \d{3} \d{3,4}"
    r"|(?:\(\d+\) ?)?\d[\d.-]{6,})(?!\d)"
).finditer
_extension = re.compile(r" ?e?x.*").sub
_non_digits = re.compile(r"\D").sub


def find(text: str, start: int, end: int) -> list[Span]:
    start += text[start] == "(" and ")" not in text[start:end]
    if end - start < 40 and (kind := _kind(text, start, end)):
        return [Span(start, end, kind)]
    # One number may run into the next, as a card does into its expiry date.
    parts = [part.span() for part in _parts(text, start, end) if part.span() != (start, end)]
    return [Span(first, last, kind) for first, last in parts if (kind := _kind(text, first, last, is_part=True))]


def find_loose(text: str, start: int, end: int) -> list[Span]:
    """Columns of figures look like this too, so only the whole of the run counts, and only in a sure shape."""
    offset = max(start - cues.REACH, 0)
    before, run, after = text[offset:start], text[start:end], text[end : end + 3]
    tidy = Shortening(run, _GAPS.finditer(run), lambda gap: " " if gap[0].isspace() else "-")
    if len(tidy.text) >= 40 or tidy.text == run:
        return []
    length = card.end() if (card := _CARD_BEFORE_EXPIRY(tidy.text)) else len(tidy.text)
    kind = _kind(before + tidy.text + after, len(before), len(before) + length, needs_sure_shape=True)
    may_be_sum = kind in ("PHONE_NUMBER", "US_SSN") and " -" in run and run[0] not in "0+("
    if not kind or (may_be_sum and cues.cue_before(text, start) not in (*cues.TELLING, cues.TALK)):
        return []
    return [Span(start, start + tidy.undo(Span(0, length, kind)).end, kind)]


def find_scattered(text: str, start: int, end: int) -> list[Span]:
    digits = _non_digits("", text[start:end])
    is_card = _is_real_card(digits) and cues.cue_before(text, start) == cues.CARD and not _BEGAN_EARLIER(text, start)
    return [Span(start, end, "CREDIT_CARD")] if is_card else []


def _kind(text: str, start: int, end: int, is_part: bool = False, needs_sure_shape: bool = False) -> str:
    whole = text[start:end]
    number = _extension("", whole)
    digits = _non_digits("", number)
    if not 7 <= len(digits) <= 19 or _GOES_ON(text, end) or _IS_DATE(number):
        return ""
    cue = cues.cue_before(text, start)
    if _BEGAN_EARLIER(text, start) and (cue not in cues.TELLING or _ENDS_IN_CODE(text, max(start - 8, 0), start)):
        return ""  # only a label, such as "Tel.", may touch it
    if _IS_RRN(whole) and _is_rrn(whole, cue):
        return "KR_RRN"
    if _IS_SSN(number) and _is_ssn(number, digits, cue):
        return "US_SSN"
    if len(digits) >= 12 and _is_card(number, digits, cue, is_part):
        return "CREDIT_CARD"
    if len(digits) > 15:
        return ""
    likely = not (is_part or needs_sure_shape) and phones.is_likely(text, start, end, number, digits, cue)
    return "PHONE_NUMBER" if likely or phones.is_certain(number, digits, cue) else ""


def _is_ssn(number: str, digits: str, cue: str) -> bool:
    from stdnum.us import ssn

    return cue == cues.SSN or ("-" in number and cue not in cues.OF_THINGS and bool(ssn.is_valid(digits)))


def _is_rrn(number: str, cue: str) -> bool:
    from stdnum.kr import rrn

    if cue == cues.RRN or not number.isdigit():
        return cue == cues.RRN or len(number) > 8
    is_time = "15" <= number < "21"  # in milliseconds
    return cue not in cues.DENYING and not is_time and bool(rrn.is_valid(number))


def _is_real_card(digits: str, any_issuer: bool = False) -> bool:
    from stdnum import luhn

    return bool((any_issuer or _HAS_ISSUER(digits)) and luhn.is_valid(digits))


def _is_card(number: str, digits: str, cue: str, is_part: bool) -> bool:
    grouped = bool(_IS_GROUPED_CARD(number))
    if not grouped and not number.isdigit():
        return False
    if cue == cues.CARD and not is_part:  # a mistyped card is nearly a real one
        mistyped = len(digits) in (15, 16) and (grouped or digits[0] in "3456")
        return mistyped or _is_real_card(digits, any_issuer=grouped)
    if _is_real_card(digits):
        return cue not in cues.DENYING or (grouped and not is_part)
    return grouped and len(digits) == 16 and "-" in number and digits[0] in "34569" and cue not in cues.DENYING
