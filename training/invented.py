"""Invented examples of what agents are sent and the public corpora lack: requests, letters, forms and records."""

import json
import random
import re
from collections.abc import Callable
from pathlib import Path

from corpus import Example
from faker import Faker
from mimesis import Finance, Food
from people import by_country, korean_things
from wordfreq import top_n_list

WORDS = json.loads(Path(__file__).with_name("words.json").read_text("utf-8"))
ELSEWHERE = "en_GB en_AU en_CA en_IN de_DE fr_FR it_IT nl_NL pt_BR sv_SE fi_FI pl_PL cs_CZ da_DK"
SLOTS = {
    "name": 4,
    "first": 1,
    "last": 1,
    "product": 4,
    "city": 2,
    "company": 2,
    "street": 1,
    "Word": 2,
    "word": 2,
    "tech": 1,
    "email": 1,
    "number": 3,
    "date": 1,
}
LOCALES = {
    "en": ["en_US"] * 8 + ELSEWHERE.split(),
    "es": ["es_ES", "es_ES", "es_MX", "es_CO", "es_AR"],
    "ko": ["ko_KR"],
}
OPEN, CLOSE = "\x01", "\x02"  # round a name, until the text is whole


def marked(text: str) -> Example:
    names = [(m.start() - 2 * n, m.end() - 2 * n - 2) for n, m in enumerate(re.finditer(f"{OPEN}.*?{CLOSE}", text))]
    return Example(text.replace(OPEN, "").replace(CLOSE, ""), names)


class Inventor:
    def __init__(self, language: str, korean_names: list[str]) -> None:
        self.language, self._korean_names = language, korean_names
        self._templates = (
            Path(__file__).with_name("templates").joinpath(f"{language}.txt").read_text("utf-8").splitlines()
        )
        self._fakers = {locale: Faker(locale) for locale in LOCALES[language]}
        self._words = {name: text.split("|") for name, text in (WORDS["any"] | WORDS[language]).items()}
        listed = {name.lower() for given, _ in by_country().values() for name in given}
        common = korean_things()[0] if language == "ko" else top_n_list(language, 9000)[100:]
        listed |= {name.lower() for _, family in by_country().values() for name in family[:5000]} - set(common[:1500])
        self._common = [word for word in common if word.isalpha() and len(word) > 1 and word not in listed]
        self._finance, self._food = Finance(seed=0), Food(seed=0)

    def _country(self) -> str:
        home = [name for name in by_country() if name.startswith((self.language[:2] + "_", f"mimesis_{self.language}"))]
        return random.choice(home if home and random.random() < 0.55 else list(by_country()))

    def latin(self, part: str) -> str:
        given, family = by_country()[self._country()]
        first, last, pick = random.choice(given), random.choice(family), random.choice
        if part != "name":
            return first if part == "first" else last
        if self.language == "es" and random.random() < 0.6:
            joint = pick([" "] * 8 + [" de ", " de la ", "-"])
            return f"{first} {pick([''] * 3 + [pick(given) + ' '])}{last}{joint}{pick(family)}"
        middle = pick([""] * 12 + [f"{pick(given)[0]}. ", f"{pick(given)[0]} ", f"{pick(given)} ", f"{pick(family)}-"])
        if random.random() < 0.04:  # Korean names in Latin letters
            syllables = [pick(self._words["syllable"]) for _ in range(2)]
            parts = [pick(self._words["clan"]), pick(["", "-"]).join(syllables).capitalize()]
            return " ".join(random.sample(parts, 2))
        return f"{first} {middle}{pick([''] * 40 + self._words['particle'])}{last}"

    def person(self, part: str) -> str:
        part = random.choice(["name", "name", "first", "first", "last"]) if part == "any" else part
        if self.language != "ko" or part == "latin":
            return self.latin("name" if part == "latin" else part)
        fake = self._fakers["ko_KR"]
        if part != "name":
            return fake.first_name()
        return random.choice([fake.name(), fake.last_name() + fake.name()[1:], random.choice(self._korean_names)])

    def fill(self, slot: str) -> str:
        if slot in ("name", "first", "last", "any", "latin"):
            return f"{OPEN}{self.person(slot)}{CLOSE}"
        if slot in self._words:
            return random.choice(self._words[slot])
        fake, pick = self._fakers[random.choice(LOCALES[self.language])], random.choice
        makers: dict[str, Callable[[], object]] = {
            "company": lambda: pick([self._finance.company(), f"{self.fill('Word')} {self.fill('firm')}"]),
            "product": lambda: pick(
                [self._food.dish(), self.fill("thing"), f"{self.fill('quality')} {self.fill('thing')}"]
            ),
            "address": lambda: fake.address().replace("\n", pick(["\n", ", ", " "])),
            "street": fake.street_address,
            "zip": fake.postcode,
            "phone": fake.phone_number,
            "day": fake.day_of_week,
            "date": lambda: fake.date(pick(["%Y-%m-%d", "%d/%m/%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"])),
            "number": lambda: fake.bothify(pick(["#####", "#########", "??-####", "#### ####"])).upper(),
            "amount": lambda: random.randrange(5000),
            "age": lambda: random.randrange(2, 90),
            "word": lambda: pick(self._common),
            "Word": lambda: pick(self._common).title(),
        }
        return str((makers.get(slot) or getattr(fake, slot))())

    def sentence(self) -> str:
        text = re.sub(r"\{(\w+)\}", lambda slot: self.fill(slot[1]), random.choice(self._templates)).replace("¶", "\n")

        def particle(match: re.Match[str]) -> str:  # its form depends on whether a consonant comes before it
            return match[1] + match[2] + (match[3] if (ord(match[1]) - ord("가")) % 28 else match[4])

        text = re.sub(rf"(.)({CLOSE}?)\{{(\w+)/(\w+)\}}", particle, text)
        return text.rstrip(".") if random.random() < 0.2 else text

    def record(self) -> str:
        slots = random.choices(list(SLOTS), list(SLOTS.values()), k=random.randint(1, 5))
        pairs = []
        for slot in slots:
            keys = self._words.get(f"{slot}_key", []) + (
                self._words["thing_key"] if slot not in ("name", "first", "last") else []
            )
            pairs.append((random.choice(keys), self.fill(slot)))
        opening, pair, joint, closing = random.choice(
            [
                ("{", '"{}": "{}"', ", ", "}"),
                ("{", '"{}": "{}"', ", ", "}"),
                ("[{", '"{}":"{}"', ",", "}]"),
                ("{\n", '  "{}": "{}"', ",\n", "\n}"),
                ("{", "'{}': '{}'", ", ", "}"),
                ("", "{}: {}", "\n", ""),
                ("", "{}: {}", ", ", ""),
                ("", '{}="{}"', " ", ""),
                ("", "<{0}>{1}</{0}>", "", ""),
                ("", "{1}", ",", ""),
            ]
        )
        return opening + joint.join(pair.format(*each) for each in pairs) + closing

    def example(self) -> Example:
        if random.random() < 0.25:
            return marked(self.record())
        return marked(random.choice(" \n").join(self.sentence() for _ in range(random.choice([1, 1, 1, 2]))))
