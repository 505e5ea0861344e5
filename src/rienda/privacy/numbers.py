"""Tells cards, phones and national numbers from the order numbers, dates and amounts that look like them."""

import re

import phonenumbers
from stdnum import luhn
from stdnum.kr import rrn
from stdnum.us import ssn

from rienda.privacy import cues
from rienda.privacy.view import Span

# Seven digits or more, in groups; or a resident number with its end starred out.
PATTERN = (
    r"\(?\d{6}-[1-8][*xX]{4,7}|(?:\(\+|\+ ?|\()?\d(?:(?:[ .-]|\) ?|\)-| ?\(| - )?\d){6,}(?: ?(?:x|ext\.? ?)\d{1,6}\b)?"
)

_GOES_ON = re.compile(r"[A-Za-z_%]|[-.:,]\d|-[a-fA-F]+\d").match
_BEGAN_EARLIER = re.compile(r"(?<=[A-Za-z_#$€£])|(?<=[A-Za-z\d][-.])|(?<=\d:)").match
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:1[6-9]|20)\d\d"
_IS_DATE = re.compile(
    rf"\(?(?:{_YEAR}([-. ]){_MONTH}\1{_DAY}|{_DAY}([-. ]){_DAY}\2{_YEAR}|{_YEAR} ?- ?{_YEAR})\b"
).match
_IS_QUANTITY = re.compile(r"\+?\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|.*[ .]000|1[5-9]\d{8}(?:\d{3})?|.*\.\d+ .*").fullmatch
_IS_RRN = re.compile(r"\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:-[1-8](?:[*xX]+|\d{6})?| ?[1-8]\d{6})").fullmatch
_IS_SSN = re.compile(r"\d{3}([-. ]?)\d\d\1\d{4}").fullmatch
_IS_GROUPED_CARD = re.compile(r"\d{4}([ .-])(?:\d{4}\1\d{4}\1\d{1,4}(?:\1?\d{3})?|\d{6}\1\d{4,5})").fullmatch
_HAS_ISSUER = re.compile(  # the prefixes and lengths of the card networks
    r"4\d{12}(?:\d{3}){0,2}|2[2-7]\d{14}|3[0-9]\d{12,14}|(?:1800|2131)\d{11}|(?:5\d|6\d|0604)\d{8,17}|9\d{15}"
).fullmatch
_IS_PLAINLY_PHONE = re.compile(
    r"(?:(?:00)?1[-. ]?)?(?:\(\d{3}\)[- ]?\d{3}[-. ]?|\d{3}(?:-\d{3}-|\.\d{3}\.| \d{3}-))\d{4}"  # North America
    r"|0(?:1[016-9]|2|[3-7][0-5])(?:[-. ]|\) ?)\d{3,4}[-. ]\d{4}|010\d{8}"  # Korea
).fullmatch
_IS_LIKELY_PHONE = re.compile(
    r"\(\d{2,5}\)[ -]?\d{2,4}(?:[ .-]?\d{2,4}){1,3}"  # an area code in brackets
    r"|(?!\d{5}-\d{3,4}$)0(?:0?[1-9]\d{0,3})(?:[ .-]\d{2,8}){1,4}"  # a trunk prefix, unless it is a postcode
    r"|[6-9]\d(?:\d \d{3} \d{3}|\d \d\d \d\d \d\d| \d{3} \d\d \d\d)|[2-9]\d\d [2-9]\d\d \d{4}"  # Spain, North America
).fullmatch
_IS_GROUPED = re.compile(
    r"(?!(?:\d+ )?\d{3}(?: \d{3})+$|\d\d(?: \d\d)+$)\d{2,4}([ -])\d{2,4}(?:\1\d{2,4}){1,3}"
).fullmatch
_IN_PROSE = re.compile(r"(?<![^\n])|(?<=[a-z:,] )").match
_extension = re.compile(r" ?e?x.*").sub
_non_digits = re.compile(r"\D").sub
_groups = re.compile(r"\S+").finditer
_LONGEST_GROUPS = 6


def find(text: str, start: int, end: int) -> list[Span]:
    start += text[start] == "(" and ")" not in text[start:end]
    if kind := _kind(text, start, end):
        return [Span(start, end, kind)]
    if " " not in text[start:end] or end - start > 200:
        return []
    # One number may run into the next, as a card does into its expiry date.
    groups, found, first = [group.span() for group in _groups(text, start, end)], [], 0
    while first < len(groups):
        for last in reversed(range(first, min(first + _LONGEST_GROUPS, len(groups)))):
            begin, finish = groups[first][0], groups[last][1]
            if 9 <= finish - begin < end - start and (kind := _kind(text, begin, finish, is_part=True)):
                found.append(Span(begin, finish, kind))
                first = last
                break
        first += 1
    return found


def _kind(text: str, start: int, end: int, is_part: bool = False) -> str:
    whole = text[start:end]
    number = _extension("", whole)
    digits = _non_digits("", number)
    if len(digits) > 19 or _GOES_ON(text, end) or _IS_DATE(number):
        return ""
    cue = cues.cue_before(text, start)
    if _BEGAN_EARLIER(text, start) and (cue in ("", cues.OTHER, cues.VERSION, cues.TALK) or text[start - 2].isdigit()):
        return ""
    unlabelled, bare = cue not in (cues.OTHER, cues.VERSION), number.isdigit()

    if _IS_RRN(whole):
        is_time = bare and "15" <= digits < "21"
        if cue == cues.RRN or (len(whole) > 8 and (not bare or (unlabelled and not is_time and rrn.is_valid(digits)))):
            return "KR_RRN"
    if _IS_SSN(number) and (cue == cues.SSN or ("-" in number and unlabelled and ssn.is_valid(digits))):
        return "US_SSN"
    if len(digits) >= 12 and _is_card(number, digits, cue, is_part):
        return "CREDIT_CARD"
    if not 7 <= len(digits) <= 15:
        return ""
    if "+" in number:
        return "PHONE_NUMBER" if _is_international(number, digits, cue) else ""
    if _IS_PLAINLY_PHONE(number):
        return "PHONE_NUMBER" if unlabelled or number[0] in "0(" or not _is_just_after_label(text, start) else ""
    if cue == cues.PHONE:
        return "PHONE_NUMBER" if not bare or len(digits) < 13 or not _IS_QUANTITY(number) else ""
    if is_part or _IS_QUANTITY(number):
        return ""
    if cues.is_labelled_phone(text, end) or (cue == cues.TALK and (not bare or 9 <= len(digits) < 13)):
        return "PHONE_NUMBER"
    likely = _IS_LIKELY_PHONE(number) or (_IS_GROUPED(number) and _IN_PROSE(text, start))
    return "PHONE_NUMBER" if unlabelled and likely and 8 <= len(digits) <= 13 else ""


def _is_just_after_label(text: str, start: int) -> bool:
    near = text[max(start - 18, 0) : start].rpartition(",")[2]
    return cues.cue_before(near, len(near)) in (cues.OTHER, cues.VERSION)


def _is_card(number: str, digits: str, cue: str, is_part: bool) -> bool:
    grouped = bool(_IS_GROUPED_CARD(number))
    if not grouped and not number.isdigit():
        return False
    if cue == cues.CARD and len(digits) >= 15 and not is_part:  # a mistyped card is nearly a real one
        return True
    if _HAS_ISSUER(digits) and luhn.is_valid(digits):
        return grouped or cue != cues.OTHER
    return grouped and len(digits) == 16 and "-" in number and digits[0] in "34569" and cue != cues.OTHER


def _is_international(number: str, digits: str, cue: str) -> bool:
    if cue in (cues.PHONE, cues.TALK):
        return True
    if _IS_QUANTITY(number) or len(digits) < 9:
        return False
    try:
        parsed = phonenumbers.parse(number)
    except phonenumbers.NumberParseException:
        return False
    return phonenumbers.is_valid_number(parsed) or (len(digits) >= 10 and not number.startswith("+ "))
