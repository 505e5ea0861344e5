"""Decides by rule whether two questions can't share an answer, or surely do."""

import re
from itertools import combinations, pairwise

from rienda.cache.lexicon import CONTRASTS, NEGATING_PREFIXES, TELLING_LAST, VERBATIM
from rienda.cache.reading import Reading

DIRECTIONS = ("from", "to")

_PLURAL = re.compile(r"[^s]s$|.들").search


def conflict(a: Reading, b: Reading) -> str | None:
    """What sets two questions apart, however alike they look. None if nothing is known to."""
    only_a, only_b = set(a.stems) - set(b.stems), set(b.stems) - set(a.stems)
    if a.placeholders != b.placeholders:
        return "placeholder"
    if a.numbers != b.numbers:
        return "number"
    if a.units != b.units:
        return "unit"
    if a.dates != b.dates:
        return "date"
    if a.symbols != b.symbols or (a.symbols and _variables(a) != _variables(b)):
        return "symbol"
    if a.names & only_a or b.names & only_b or (a.quoted != b.quoted and a.quoted and b.quoted):
        return "name"
    if bool(a.negated) != bool(b.negated) or _undone(only_a, only_b) or _undone(only_b, only_a):
        return "negation"
    if opposed(a, b):
        return "opposite"
    if a.content == b.content and a.asks and b.asks and not (a.asks | b.asks) & {"what", "how"} and a.asks != b.asks:
        return "question"
    if a.languages and b.languages and a.languages.isdisjoint(b.languages):
        return "language"
    if a.words != b.words and not VERBATIM.isdisjoint(a.words + a.stems + b.words + b.stems):
        return "wording"
    if _turned(a, b) or _swapped(a, b):
        return "direction"
    return None


def surely_same(a: Reading, b: Reading) -> bool:
    """Whether two questions without a conflict differ only in politeness, small words, a verb's form and one move."""
    if a.negated != b.negated or a.asks != b.asks or not a.content or _marked(a) != _marked(b):
        return False
    differing = set(a.words) ^ set(b.words)
    if any(f"{word}e" in differing for word in differing):  # "plan" and "plane" have one stem
        return False
    if _plurals(a) != _plurals(b):
        return False
    if _relinked(a, b) or _contrasted(a, b) or _contrasted(b, a) or _last_small_word(a) != _last_small_word(b):
        return False
    return "".join(a.content) == "".join(b.content) or _moved(a, b)  # Korean is spaced as the writer pleases


def _plurals(reading: Reading) -> set[str]:
    """The stems in the plural: "delete my file" is not "delete my files". A unit's number is told by its figure."""
    words = zip(reading.words, reading.stems, strict=True)
    marked = {stem for word, stem in words if _PLURAL(word)}
    return marked.intersection(reading.content) - reading.units


def _relinked(a: Reading, b: Reading) -> bool:
    tables = (a.links, b.links), (a.genders, b.genders)
    return any(these[stem] != those[stem] for these, those in tables for stem in these.keys() & those.keys())


def _contrasted(a: Reading, b: Reading) -> bool:
    """ "Follows me" and "I follow"; "bored" and "boring"; "pagó" and "pago"."""
    only_a, only_b = set(a.words) - set(b.words), set(b.words) - set(a.words)
    if any(x in only_a and y in only_b for x, y in CONTRASTS):
        return True
    if any(word.endswith("ed") and f"{word[:-2]}ing" in only_b for word in only_a):
        return True
    return a.stressed is not None and b.stressed is not None and not (a.stressed - b.stressed).isdisjoint(b.words)


def _last_small_word(reading: Reading) -> str:
    last = next((word for word in reversed(reading.words) if word.isalnum() and word != "please"), "")
    return last if last in TELLING_LAST else ""


def _marked(reading: Reading) -> set[tuple[str, str]]:
    """The roles that no rewording drops. "From" is left out, since Spanish and Korean use it for "of" and "at"."""
    return {(role, stem) for role, stem in reading.roles if role in ("to", "than", "only")}


def opposed(a: Reading, b: Reading) -> bool:
    return not {scale for scale, _ in a.ends - b.ends}.isdisjoint([scale for scale, _ in b.ends - a.ends])


def _variables(reading: Reading) -> list[str]:
    """The single letters that stand beside a symbol."""
    pairs = pairwise(reading.words)
    return [x + y for x, y in pairs if len(x) == len(y) == 1 and (x in reading.symbols or y in reading.symbols)]


def _undone(these: set[str], those: set[str]) -> bool:
    """ "Lock" and "unlock"."""
    return any(prefix + stem in those for stem in these if len(stem) > 1 for prefix in NEGATING_PREFIXES)


def _turned(a: Reading, b: Reading) -> bool:
    """Whether a word has changed its role: "to Paris" and "from Paris", or "A to B" and "B to A"."""
    shared = set(a.content) & set(b.content)
    lost, gained = a.roles - b.roles, b.roles - a.roles
    for old_role, old in lost:
        for new_role, new in gained:
            if old == new and old_role in DIRECTIONS and new_role in DIRECTIONS:
                return True
            moved = old_role == new_role and old_role not in ("and", "topic") and {old, new} <= shared
            if moved and _order_matters(a, b, old, new):
                return True
    return False


def _order_matters(a: Reading, b: Reading, x: str, y: str) -> bool:
    return frozenset((x, y)) not in a.joined | b.joined


def _flipped(a: Reading, b: Reading) -> list[tuple[str, str]]:
    """The pairs of words that `a` has in one order and `b` in the other."""
    once = [stem for stem in a.content if a.content.count(stem) == b.content.count(stem) == 1]
    place = {stem: index for index, stem in enumerate(b.content)}
    return [(x, y) for x, y in combinations(once, 2) if place[x] > place[y] and _order_matters(a, b, x, y)]


def _swapped(a: Reading, b: Reading) -> bool:
    """Whether two words have taken each other's places: "dog bites man" and "man bites dog"."""
    marked = {stem for _, stem in a.roles & b.roles}  # a particle keeps a Korean word's role wherever it stands
    for x, y in _flipped(a, b):
        if (between := _between(a, x, y)) and between == _between(b, y, x) and not {x, y} & marked:
            return True
    return False


def _between(reading: Reading, first: str, last: str) -> list[str]:
    stems = reading.stems
    return [stem for stem in stems[stems.index(first) + 1 : stems.index(last)] if stem not in ("a", "an", "the")]


def _moved(a: Reading, b: Reading) -> bool:
    """Whether one phrase has gone to or from an end of the question, or two that "and" joins have changed places."""
    if len(a.content) != len(b.content):
        return False
    changed = [index for index, (x, y) in enumerate(zip(a.content, b.content, strict=True)) if x != y]
    start, end = changed[0], changed[-1] + 1
    before, after = a.content[start:end], b.content[start:end]
    for cut in range(1, len(before)):
        if before[cut:] + before[:cut] == after:
            # "Milk chocolate" is not "chocolate milk".
            turned = _adjacent(a, before[cut - 1], before[cut]) and _adjacent(b, before[-1], before[0])
            marked = not {stem for _, stem in a.roles & b.roles}.isdisjoint((before[cut - 1], before[-1]))
            return (start == 0 or end == len(a.content) or marked) and (marked or not turned)
    return False


def _adjacent(reading: Reading, first: str, second: str) -> bool:
    return (first, second) in pairwise(reading.stems)


def replaced_word(a: Reading, b: Reading) -> str | None:
    """The word that `a` has in place of one of `b`'s, if that is all the difference."""
    if len(a.content) != len(b.content):
        return None
    changed = [x for x, y in zip(a.content, b.content, strict=True) if x != y]
    return changed[0] if len(changed) == 1 else None
