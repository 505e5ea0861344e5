"""Reads a text for what an embedding blurs: its numbers, dates, names, units, negation and direction."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from rienda.cache import lexicon
from rienda.core.placeholder import PLACEHOLDER

_TOKEN = re.compile(r"(?:(?<![\w)])-)?\d+(?:[.,:/-]\d+)*(?:st\b|nd\b|rd\b|th\b)?|[가-힣]+|[^\W\d가-힣][^\W가-힣]*|\S")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?").fullmatch
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]+)"|'([^']+)'|`([^`]+)`|“([^”]+)”|«([^»]+)»)""")
_CONTRACTIONS = re.compile(r"(?i)n't\b|(?<=\w)'(?:s|m|re|ve|d|ll)\b|(?<=[^\W\d])-(?=[^\W\d])")
_BITS = re.compile(r"(?<![A-Za-z])([KMGT])b\b")  # units that only their case tells from others
_MEGA = re.compile(r"(?<![A-Za-z])M(Wh?|V|J|Hz|Pa)\b")
_MENTIONED = re.compile(r"(?i)\bdoes (\S+) mean\b|\bsignifica (\S+?)\??$|^say (.+?)[.!]?$")
# Punctuation that is notation: a factorial, feet and inches, and whatever stands between a call's brackets.
_NOTATION = re.compile(r"""(?<=\d)[!'"](?!\w)|\b\w+\((?!s\))[^()]*\)""")
_STRESSED = re.compile(r"\b\w{3,}[áéíó]\b")
_FRAMES = [(re.compile(pattern, re.IGNORECASE), rest) for pattern, rest in lexicon.FRAMES]
_PLAIN = str.maketrans("áéíóúüñÁÉÍÓÚÜÑ’", "aeiouunAEIOUUN'")
_PUNCTUATION = frozenset(""".,;:!?¿¡"'`“”‘«»()…~""")
_SENTENCE_ENDS = frozenset(".!?¿¡:")

_KOREAN_NEGATION = re.compile(
    r"않|없|못[하해했한할합]|아[니닌닙](?!면)|말[고아자라]|지마|^마(라|세요|십시오|요)?$|^안[되돼됩된될하해]|빼고|제외"
)
_KOREAN_SUFFIXES = sorted(lexicon.ENDINGS | lexicon.PARTICLES.keys(), key=len, reverse=True)
_WHOLE_WORDS = {*lexicon.DATES, *lexicon.UNITS, *lexicon.SYNONYMS, *lexicon.QUESTION_WORDS}
_KOREAN_COUNTED = re.compile(
    "(다섯|여섯|일곱|여덟|아홉|열[한두]?|[한두세네])(시간?|달|개|명|번|살|잔|마리)|([일이삼사오육칠팔구십백천]+)(개월|만원|천원|인분)"
    "|(이번|다음|지난|저번)(주말|주|달)"
).fullmatch
_LATIN_SUFFIX = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")

_ENDS = {
    stem: (scale, end)
    for scale, line in enumerate(re.split(r"\n    (?=\S)", lexicon.SCALES))
    for end, stems in enumerate(line.split("/"))
    for stem in stems.split()
}


class Word(Struct, frozen=True, gc=False):
    text: str  # in lower case, without accents
    stem: str
    role: str = ""  # what a Korean particle makes of it
    negates: bool = False
    end: tuple[int, int] | None = None  # (scale, end) if it has an opposite


class Reading(Struct):
    placeholders: list[str] = []
    languages: set[str] = set()
    numbers: list[str] = []  # in order, each with its unit
    units: set[str] = set()
    dates: set[str] = set()
    symbols: list[str] = []
    quoted: list[str] = []
    names: set[str] = set()
    negated: list[str] = []  # the word that each negation applies to
    ends: set[tuple[int, int]] = set()
    roles: set[tuple[str, str]] = set()  # (role, stem)
    joined: set[frozenset[str]] = set()  # stems that "and" or "or" joins, whose order means nothing
    asks: set[str] = set()  # its question words
    words: list[str] = []
    stems: list[str] = []  # of every word
    content: list[str] = []  # the stems that carry meaning
    links: dict[str, str] = {}  # the small word before a stem, or its Korean particle: "for 8", "at 8"
    genders: dict[str, str] = {}  # "el capital", "la capital"
    stressed: set[str] | None = None  # words like "pagó". None if the writer uses no accents
    wording: str = ""  # those words as they were inflected, so that "new" is not "news"


def _is_korean(text: str) -> bool:
    return "가" <= text[:1] <= "힣"


def _korean_stem(text: str) -> tuple[str, str]:
    """The word without its particles and endings, and the role that its last particle gives it."""
    role = None
    while text not in _WHOLE_WORDS:
        for suffix in _KOREAN_SUFFIXES:
            # Many nouns of two syllables end like a particle, so only an unmistakable one may leave a single syllable.
            if text.endswith(suffix) and len(text) - len(suffix) > (suffix not in lexicon.SURE_ENDINGS):
                text, role = text.removesuffix(suffix), lexicon.PARTICLES.get(suffix, "") if role is None else role
                break
        else:
            break
    return text, role or ""


@lru_cache(50_000)
def _word(text: str) -> Word:
    if korean := _is_korean(text):
        stem, role = _korean_stem(text)
    else:
        stem, role = _LATIN_SUFFIX.sub("", lexicon.SYNONYMS.get(text, text)), ""
    starts = [text[:length] for length in range(len(text), 0 if korean else 4, -1)]
    end = next((_ENDS[start] for start in [text, stem, *starts] if start in _ENDS), None)
    negates = text in lexicon.NEGATIONS or bool(korean and _KOREAN_NEGATION.search(text))
    return Word(text, lexicon.SYNONYMS.get(stem, stem) if korean else stem, role, negates, end)


def _tokens(text: str) -> Iterator[str]:
    text = _MEGA.sub(r"mega\1", _BITS.sub(r"\1bit", text))
    for pattern, rest in _FRAMES:
        text = pattern.sub(rest, text)
    for token in _TOKEN.findall(_CONTRACTIONS.sub(_expand, text)):
        if _is_korean(token) and (counted := _KOREAN_COUNTED(_word(token).stem) or _KOREAN_COUNTED(token)):
            first = next(filter(None, counted.groups()))
            yield from (first, token.removeprefix(first))
        else:
            yield token


def _expand(contraction: re.Match[str]) -> str:
    return {"n't": "n not", "'ll": " will"}.get(contraction[0].lower(), " ")


def _known(table: dict[str, str], word: Word) -> str | None:
    if word.text.isascii():
        return table.get(word.text)
    return (
        table.get(word.text)
        or table.get(word.stem)
        or (table.get(word.text[0]) if word.text[1:] in lexicon.PARTICLES else None)
    )


def read(text: str) -> Reading:
    written = unicodedata.normalize("NFKC", text)
    text = written.translate(_PLAIN)
    reading = Reading([found[0] for found in PLACEHOLDER.finditer(text)])
    reading.quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    reading.quoted = reading.quoted or ["".join(groups).lower() for groups in _MENTIONED.findall(text)]
    reading.symbols = [each.replace(" ", "") for each in _NOTATION.findall(_QUOTED.sub("", text))]
    if re.search("[áéíóú]", written):
        reading.stressed = {word.translate(_PLAIN) for word in _STRESSED.findall(written.lower())}
    tokens = list(_tokens(text))
    words = [_word(lexicon.AUXILIARIES.get(lower := token.casefold(), lower)) for token in tokens]
    _note_names(reading, tokens, words)
    _note_quantities(reading, words)
    _note_words(reading, words)
    _note_relations(reading, words)
    _note_links(reading, words)
    if "tell" in reading.asks:
        reading.asks = reading.asks - {"tell"} or {"what"}
    return reading


def _note_names(reading: Reading, tokens: list[str], words: list[Word]) -> None:
    """A capital inside a sentence, or a digit or underscore inside a word. Text in capitals shows no names."""
    shouted = not any(token.islower() or _is_korean(token) for token in tokens)
    for before, token, word in zip([".", *tokens], tokens, words, strict=False):
        capital = not shouted and token != token.lower() and (before not in _SENTENCE_ENDS or not token.istitle())
        if (capital and token != "I") or (token[0].isalpha() and not token.isalpha()):
            reading.names.add(word.stem)
        elif not token[0].isalnum() and token not in _PUNCTUATION and token not in lexicon.UNITS:
            reading.symbols.append(token)


def _note_quantities(reading: Reading, words: list[Word]) -> None:
    blank = Word("", "")
    for index, word in enumerate(words):
        before, after = words[index - 1] if index else blank, words[index + 1] if index + 1 < len(words) else blank
        unit = _known(lexicon.UNITS, after) or _known(lexicon.COUNTERS, after)
        number = word.text if word.text[-1].isdigit() and not word.text[0].isalpha() else None
        number = number or (word.text if word.text[0].isdigit() else _known(lexicon.NUMBERS, word))
        if number or (unit and (number := lexicon.COUNTS.get(word.text))):
            number = number.replace(",", "") if _THOUSANDS(number) else number
            sign = lexicon.UNITS.get(before.text, "") if len(before.text) == 1 else ""  # as in $5
            reading.numbers.append(f"{number} {unit or sign}")
            words[index] = Word(word.text, number, word.role)
        elif own := _known(lexicon.UNITS, word):
            reading.units.add(own)
            words[index] = Word(word.text, own, word.role)
        elif date := _known(lexicon.DATES, word) or (word.text == "may" and "may" in reading.names and "mayo"):
            reading.dates.add(date)
        elif relative := lexicon.RELATIVE.get(word.text):
            for near in (after, before, words[max(index - 2, 0)]):
                period = _known(lexicon.UNITS, near) or _known(lexicon.COUNTERS, near)
                if period in lexicon.PERIODS or _known(lexicon.DATES, near):
                    reading.dates.add(f"{relative} {period or ''}")
                    break


def _note_words(reading: Reading, words: list[Word]) -> None:
    reading.words, reading.stems = [word.text for word in words], [word.stem for word in words]
    reading.ends = {word.end for word in words if word.end}
    reading.languages = {lexicon.LANGUAGES[text] for text in reading.words if text in lexicon.LANGUAGES}
    if any(map(_is_korean, reading.words)):
        reading.languages.add("korean")


def _note_relations(reading: Reading, words: list[Word]) -> None:
    role, negation, joining = "", False, False
    for word in words:
        if asks := _known(lexicon.QUESTION_WORDS, word):
            reading.asks.add(asks)
            continue
        if word.text in lexicon.CONJUNCTIONS:
            joining = True
        if word.negates and _is_korean(word.text):  # Korean mostly negates what went before
            reading.negated.append(word.stem if word.role == "not" else "".join(reading.content[-1:]))
        elif word.negates:
            negation = True
            reading.negated.append("")
            continue
        if word.text in lexicon.PREPOSITIONS and (word.text != "a" or "english" not in reading.languages):
            role = lexicon.PREPOSITIONS[word.text]
        if word.text in lexicon.FILLERS or word.text in _PUNCTUATION or word.stem in lexicon.ENDINGS:
            continue
        if word.text not in lexicon.PREPOSITIONS and word.text not in lexicon.CONJUNCTIONS:
            if negation:
                reading.negated[-1] = word.stem
            if joining and reading.content:
                reading.joined.add(frozenset((reading.content[-1], word.stem)))
            if role := word.role or role:
                reading.roles.add((role, word.stem))
            role, negation, joining = "", False, word.role == "and"
        reading.content.append(word.stem)
        reading.wording += word.stem if _is_korean(word.text) else f"{lexicon.SYNONYMS.get(word.text, word.text)} "


def _note_links(reading: Reading, words: list[Word]) -> None:
    link = gender = ""
    for word in words:
        if word.text in lexicon.LINKS or word.text in lexicon.FILLERS:
            link, gender = lexicon.LINKS.get(word.text, link), lexicon.GENDERS.get(word.text, gender)
            continue
        if gender and word.text[0].isdigit():  # "para las 8" is a time, and "para 8" is people
            link += " the"
        if link := link or next((end for end in ("에", "에서") if word.text.endswith(end)), ""):
            reading.links[word.stem] = link
        if gender:
            reading.genders[word.stem] = gender
        link = gender = ""
