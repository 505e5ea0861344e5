"""What the text round a word says of it: that it is code, a thing or a place, or that a person is being introduced."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rienda.privacy.view import Span


class Listed(NamedTuple):
    """The lists that have a word."""

    given: bool
    family: bool
    city: bool
    everyday: bool  # among the few hundred commonest of English or Spanish


LookUp = Callable[[str], Listed]

# What a name's likeliest token needs, where mistakes are common.
AMID_CODE, ALSO_A_CITY, KOREAN, WITHIN_KOREAN_WORD = 0.8, 0.7, 0.6, 0.95

# One word that touches these is part of an identifier, a path, an address or a call.
_CODE_BEFORE = re.compile(r"(?<=[\d_@#$\\])|(?<=/)(?<![A-Za-z]{2}/)|(?<=\w\.)(?<![DSM]r\.)(?<!ra\.)").match
_CODE_AFTER = re.compile(r"[\d_@=\\]|\(\S*[_=\"')]|\(\)|\.[a-z_]|/[a-z_\d]|/\w+[/.]\w|::").match
_IS_CAMEL_CASE = re.compile(r"(?!Ma?c|D[aeiu][A-Z]|L[ae][A-Z]|Van|Fitz)[A-Za-z]*[a-z][A-Z]").match
_code_marks = re.compile(
    r"[a-z]\((?!s\))| [=!]?= |[a-z]_[a-z]+[ ,.)=(]|\n {4}|`|\):\n|;\n|\bimport "
    r"|\b(?:INFO|WARN|WARNING|ERROR|DEBUG)\b|\[(?:info|warn|error|debug)\]| [a-z]+=\w"  # and those of logs
).findall
_PATH_BEFORE = re.compile(r"/[\w.-]+/$").search

_KEY_END = r"""(?:_?name)?["']? ?[:=] ?\[?["']?$"""
_KEY_OF_BRAND = re.compile(rf"(?i)(?:brand|manufacturer|airline|hotel|marca|브랜드){_KEY_END}").search
_KEY_OF_THING = re.compile(
    r"(?i)(?:city|town|state|country|region|location|origin|destination|airport|timezone|ciudad|provincia|도시|month"
    rf"|weather|conditions?|forecast|colou?r|material|font|theme|language|framework|optimizer|model|voice){_KEY_END}"
).search
_ENDS_VALUE = re.compile(r"""["',\r\n]|$""").match
_WAY_TO_PLACE = re.compile(
    r"(?i:\b(?:(?:trips?|flights?|trains?|bus|fly|flying|drive|driving|travel\w*|moving|take me) (?:to|from)"
    r"|(?:weather|forecast|time|hotels?) (?:in|for|near)"
    r"|(?:viaj[eaor]+|vuelos?|tren|volar) (?:a|de|desde|hacia)|(?:tiempo|clima|hoteles) en))"
    r" (?:[A-Z]\w+(?:,| and| or| to| y| a) ){0,3}$"
).search
_IS_WEATHER = re.compile("(?i)sunny|misty|windy|stormy|rainy|cloudy|snowy|foggy").fullmatch
_OF_WEATHER = re.compile(
    r"(?i)°|degrees|weather|forecast|temperature|high of|(?:\bis|it's|\bbe|mostly|partly) \w+y\b|^\W*\w+(?: to\w+)?\W*$"
).search

# For RE2. The words after these are a name if the lists of names have them, however ordinary they are.
_SAYS_NAME = r"(?i:my name(?: is|'s|’s)|me llamo|mi nombre es):?"
_TITLE = r"(?:Mrs?|Ms|Dra?|Prof|Sra?|Srta)\.?|Miss|[Ss]eñor(?:a|ita)?|[Dd]oña"
_KIN = r"[Mm]y (?:wife|husband|son|daughter|mother|father|sister|brother)|[Mm]i (?:espos[ao]|hij[ao]|herman[ao])"
_MAY_INTRODUCE = r"I am|I['’]m|[Tt]his is|Dear|[Ss]oy|[Ll]e escribe|From:|To:|Cc:"
INTRODUCTION = (
    rf"\b(?:{_SAYS_NAME} [A-Za-zÀ-ž]|(?:{_TITLE}|{_KIN}|{_MAY_INTRODUCE}) [A-ZÀ-Þ])|(?:제|내) ?이름은 [가-힣]"
)

_says_name, _is_title, _is_kin = (re.compile(each).match for each in (_SAYS_NAME, _TITLE, _KIN))
_WORD = r"(?!(?i:the|an?|in|on|so|no|just|still|el|la|de|su|un)\b)[^\W\d_]{2,20}(?![\w@'’-]|\.[a-z])"
_WORDS = re.compile(rf"{_WORD}(?: {_WORD}){{0,2}}").match
_IS_NAMED_AFTER = re.compile(r"(?i)\b(?:avda?|av|avenida|calle|c|plaza|paseo|hospital(?: \w+)?)[./]? ?$").search
_KOREAN_NAME = re.compile(r"[가-힣]{2,4}?(?=입니다|이?라고|이에요|예요|이고|인데)(?<!비밀)(?<!무엇)").match


def introduced(look_up: LookUp, text: str, start: int, end: int) -> list[Span]:
    """The name that follows a match of `INTRODUCTION`, whose last letter is its first."""
    first = end - 1
    if korean := _KOREAN_NAME(text, first):
        return [Span(*korean.span(), "PERSON")]
    if _IS_NAMED_AFTER(text[max(start - 24, 0) : start]):
        return []
    any_case, has_title, words = _says_name(text, start), _is_title(text, start), list[str]()
    for word in following[0].split() if (following := _WORDS(text, first)) else ():
        listed = look_up(word)
        is_listed = listed.given or (listed.family and bool(words or has_title))
        if not is_listed or not (word[0].isupper() or (any_case and text[first].islower())):
            break
        words.append(word)
    is_enough = len(words) > (0 if any_case or has_title or _is_kin(text, start) else 1)
    return [Span(first, first + len(" ".join(words)), "PERSON")] if is_enough else []


def is_plausible(look_up: LookUp, text: str, start: int, end: int, chance: float) -> bool:
    """Whether what the network took for a name is one."""
    name = text[start:end]
    if name >= "가":
        is_in_word = "가" <= text[start - 1 : start] <= "힣"
        return chance > (WITHIN_KOREAN_WORD if is_in_word else KOREAN)
    before, words = text[max(start - 60, 0) : start], name.split()
    if _KEY_OF_BRAND(before):
        return False
    if len(words) > 1 and not words[0].islower() and not words[-1].islower():
        return True
    if len(name) < 2 or _IS_CAMEL_CASE(name) or _CODE_BEFORE(text, start) or _CODE_AFTER(text, end):
        return False
    if _PATH_BEFORE(before[-24:]) or (len(words) == 1 and _is_thing(look_up, name, before, text[end : end + 60])):
        return False
    if chance < ALSO_A_CITY and name.istitle() and len(words) == 1 and look_up(name).city:
        return False
    if name.islower() and all(look_up(word).everyday for word in words):
        return False  # and it would then be masked wherever it stands
    amid_code = len(_code_marks(text, max(start - 150, 0), end + 150)) > 1
    return not amid_code or (chance > AMID_CODE and (name.istitle() or (len(words) > 1 and name.islower())))


def _is_thing(look_up: LookUp, word: str, before: str, after: str) -> bool:
    if _KEY_OF_THING(before) and _ENDS_VALUE(after):
        return True
    if _IS_WEATHER(word):
        return bool(_OF_WEATHER(before + word + after))
    return bool(_WAY_TO_PLACE(before)) and look_up(word).city
