"""`pii`: which personal data is masked, and how."""

import re
from typing import Literal

from rienda.core.placeholder import MAX_TYPE_CHARS, TYPE
from rienda.policy.section import BadSetting, Count, Section, Share, nearest

BUILT_IN = (
    "PERSON",
    "EMAIL_ADDRESS",
    "PHONE_NUMBER",
    "CREDIT_CARD",
    "IBAN_CODE",
    "IP_ADDRESS",
    "US_SSN",
    "ES_NIF",
    "ES_NIE",
    "KR_RRN",
    "EMPLOYEE_ID",
    "API_KEY",
)


class Entity(Section, frozen=True):
    pattern: str = ""
    operator: Literal["placeholder", "redact", "mask", "block"] = "placeholder"
    keep_first: Count = 0
    keep_last: Count | None = None  # 4, unless `keep_first` is set

    def __post_init__(self) -> None:
        if self.operator != "mask" and (self.keep_first or self.keep_last is not None):
            raise BadSetting(("keep_first" if self.keep_first else "keep_last",), "needs `operator: mask`.")
        if self.pattern:
            _check_pattern(self.pattern)


def _check_pattern(pattern: str) -> None:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        problem = f"is not valid: {error.args[0].decode()}. Patterns are RE2, without look-around or back-references."
        raise BadSetting(("pattern",), problem) from None
    if compiled.fullmatch(""):
        raise BadSetting(("pattern",), "matches empty text.")


class Presidio(Section, frozen=True):
    recognizers: str = ""  # a file in Presidio's own YAML format
    models: dict[str, str] = {}  # a spaCy model for each language
    min_score: Share = 0.4


class Pii(Section, frozen=True):
    enabled: bool = True
    entities: dict[str, Entity | bool] = {}
    allow: tuple[str, ...] = ()
    attachments: Literal["allow", "refuse"] = "allow"
    engine: Literal["builtin", "presidio"] = "builtin"
    presidio: Presidio = Presidio()

    def __post_init__(self) -> None:
        if self.engine != "presidio" and self.presidio != Presidio():
            raise BadSetting(("presidio",), "needs `engine: presidio`.")
        for name, entity in self.entities.items():
            if len(name) > MAX_TYPE_CHARS or not re.fullmatch(TYPE, name.upper()):
                problem = f"must be named with at most {MAX_TYPE_CHARS} letters, digits and underscores."
                raise BadSetting(("entities", name), problem)
            has_pattern = isinstance(entity, Entity) and entity.pattern
            if name.upper() not in BUILT_IN and not has_pattern and self.engine != "presidio":
                advice = nearest(name, map(str.lower, BUILT_IN))
                advice = re.sub("|".join(BUILT_IN), lambda each: each[0].upper(), advice, flags=re.IGNORECASE)
                raise BadSetting(("entities", name), f"is not built in, so it needs a `pattern`. {advice}")

    def chosen(self, *more: str) -> dict[str, Entity]:
        """The entities that are on, of the built-in ones, the user's and any `more`."""
        named = dict.fromkeys((*BUILT_IN, *more), True) | {name.upper(): each for name, each in self.entities.items()}
        return {name: each if isinstance(each, Entity) else Entity() for name, each in named.items() if each}
