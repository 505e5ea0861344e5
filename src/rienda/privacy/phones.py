"""Phone numbers. The less a number's own shape says, the more the words round it must."""

import re

from rienda.privacy import cues

_IS_QUANTITY = re.compile(r"\+?\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|.*[ .]000|1[5-9]\d{8}(?:\d{3})?|.*\.\d+ .*").fullmatch
_IS_PLAINLY_ONE = re.compile(
    r"(?:(?:00)?1[-. ]?)?(?:\(\d{3}\)[- ]?\d{3}[-. ]?|\d{3}(?:-\d{3}-|\.\d{3}\.| \d{3}-))\d{4}"  # North America
    r"|0(?:1[016-9]|2|[3-7][0-5])(?:[-. ]|\) ?)\d{3,4}[-. ]\d{4}|010\d{8}"  # Korea
).fullmatch
_IS_LIKELY_ONE = re.compile(
    r"\(\d{2,5}\)[ -]?\d{2,4}(?:[ .-]?\d{2,4}){1,3}"  # an area code in brackets
    r"|(?!\d{5}-\d{3,4}$)0(?:0?[1-9]\d{0,3})(?:[ .-]\d{2,8}){1,4}"  # a trunk prefix, unless it is a postcode
    r"|[6-9]\d(?:\d \d{3} \d{3}|\d \d\d \d\d \d\d| \d{3} \d\d \d\d)|[2-9]\d\d [2-9]\d\d \d{4}"  # Spain, North America
).fullmatch
# In groups that are neither thousands nor a row of small numbers.
_MAY_BE_ONE = re.compile(
    r"(?!(?:\d+ )?\d{3}(?: \d{3})+$|\d\d(?: \d\d)+$)\d{2,4}(?:[ -]\d{2,4}){2,4}|0[1-9]\d{8,9}"
).fullmatch
_BEGINS_WORD = re.compile(r"(?<![^\n])|(?<=[a-z:,] )").match
_ENDS_WORD = re.compile(r"[.,;?!]?(?:\s|$)").match
_IS_LINE_OF_ADDRESS = re.compile(r"[^\W\d].{0,12}\n\d{1,5}(?:[ -]\d{2,7}){1,4}[ \r]*(?:\n(?!\d)|$)").search
_AS_IN_SPEECH = re.compile(
    r"""(?i)(?:\b(?:at|on|to|me|us|is|dial|al|es)|(?:contacto?|office|desk|home)["']?:|[가-힣][:(]?) ?["']?$"""
).search
_LABEL_AFTER = re.compile(r"[ (-]{1,3}(?i:mobile|cell|fax|office|home|phone|móvil)\b(?!:)").match


def is_certain(number: str, digits: str, cue: str) -> bool:
    if "+" in number:
        return cue in (cues.PHONE, cues.TALK) or _is_international(number, digits)
    if _IS_PLAINLY_ONE(number):
        return cue not in cues.DENYING or number[0] in "0("
    return cue == cues.PHONE and not (len(digits) == 13 and number.isdigit() and _IS_QUANTITY(number))


def is_likely(text: str, start: int, end: int, number: str, digits: str, cue: str) -> bool:
    if _IS_QUANTITY(number) or cue in cues.DENYING:
        return False
    if _LABEL_AFTER(text, end) or (cue == cues.TALK and _is_spoken_of(text[max(start - 12, 0) : start], number)):
        return True
    if cue == cues.ASIDE or len(digits.lstrip("0")) > 13:
        return False
    if text[start - 1 : start] == "\n" and _IS_LINE_OF_ADDRESS(text[max(start - 14, 0) : end + 3]):
        return True
    in_prose = _MAY_BE_ONE(number) and _BEGINS_WORD(text, start) and _ENDS_WORD(text, end)
    return len(digits) >= 8 and bool(in_prose or _IS_LIKELY_ONE(number))


def _is_spoken_of(before: str, number: str) -> bool:
    """Logs speak of calls and messages too, but not of calling somebody at a number."""
    if _AS_IN_SPEECH(before):
        return not number.isdigit() or 8 <= len(number) <= 12
    return not number.isdigit() and (number[0] in "0(" or before[-2:].rstrip(" ").isalpha())


def _is_international(number: str, digits: str) -> bool:
    if _IS_QUANTITY(number) or len(digits) < 9:
        return False
    if len(digits) >= 10 and not number.startswith("+ "):
        return True
    import phonenumbers  # large, and seldom needed

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(number))
    except phonenumbers.NumberParseException:
        return False
