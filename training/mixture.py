"""What the tagger is shown: which texts, how often, and with what changes. A tenth of each corpus is held out."""

import random
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from corpus import Example, read_examples, read_rows
from faker import Faker
from invented import Inventor
from people import korean_things

# The share of each source that one pass takes.
SHARES = {
    "en_btc": 0.6,
    "en_ewt": 1.5,
    "en_pud": 1,
    "en_wnut17": 0.8,
    "en_taught": 0.5,
    "es_meddocan": 0.2,
    "es_pud": 1,
    "es_projected": 1,
    "ko_klue": 3,
    "ko_kopii": 0.12,
    "ko_questions": 0.5,
    "machine_text": 0.1,
    "source_code": 0.07,
    "en_invented": 0.2,
    "es_invented": 0.2,
    "ko_invented": 0.15,
}
INVENTED = {"en": 30_000, "es": 10_000, "ko": 20_000}
LONGEST = 700
SWAPPED, LOWERED, RAISED = 0.35, 0.07, 0.015


def pieces(example: Example) -> Iterator[Example]:
    """A long document, cut between lines or sentences."""
    start = 0
    cuts = [cut.end() for cut in re.finditer(r"\n|(?<=[a-z]{4}\.) |(?<=다\.) |\Z", example.text)]
    for end in cuts:
        if (end - start > 250 or end == len(example.text)) and end > start:
            names = [(first - start, last - start) for first, last in example.names if start <= first < last <= end]
            if end - start <= LONGEST:
                yield Example(example.text[start:end], names)
            start = end


def stretches(texts: list[str], count: int) -> list[Example]:
    """Random pieces, without those that may name an author."""
    found = []
    for text in random.choices(texts, k=count):
        start = text.find("\n", random.randrange(len(text) + 1)) + 1
        part = text[start : start + 300]
        if part and not re.search(r"(?i:author|copyright|person|et al|references)|by [A-Z]|@\w+\.|[A-Z]\. [A-Z]", part):
            found.append(Example(part, []))
    return found


def machine_text(data: Path) -> list[Example]:
    """Code, logs and shop pages that agents really read."""
    found = []
    for name, count in (("swe_mini", 5000), ("repair", 2000), ("webshop", 1500)):
        runs = read_rows(data / f"runs/{name}.jsonl.gz")
        found += stretches(sorted({message["content"] or "" for run in runs for message in run["messages"]}), count)
    return found


def source_code() -> list[Example]:
    """Stretches of the Python libraries that training itself needs."""
    packages = ("torch", "transformers", "numpy", "sympy", "networkx", "rich", "pydantic", "thinc", "jinja2", "click")
    paths = [sorted(Path(str(files(name))).rglob("*.py")) for name in packages]
    texts = [path.read_text("utf-8") for each in paths for path in random.sample(each, min(len(each), 120))]
    return stretches([re.sub(" {8,}", " " * 8, text) for text in texts if len(text) > 3000], 14_000)


def projected(data: Path, taught: list[Example]) -> list[Example]:
    """Spanish text, labelled with the names that the teacher found in the English that it was translated from."""
    words = {
        word for text, names in taught for start, end in names for word in text[start:end].split() if word.istitle()
    }
    others = {word for text, names in taught if not names for word in re.findall(r"\w+", text)}
    texts = [row["a"] for row in read_rows(data / "cache/train/pawsx_es.jsonl.gz")]
    texts += [each for row in read_rows(data / "knowledge/passages_es.jsonl.gz") for each in row["text"].split(". ")]
    found = []
    for text in texts:
        runs = list(re.finditer(r"[A-ZÁÉÍÓÚÑ]\w+(?: [A-ZÁÉÍÓÚÑ]\w+)*", text))
        names = [run for run in runs if words.issuperset(run[0].split()) and not others.issuperset(run[0].split())]
        unsure = [run for run in runs if run not in names and not (words - others).isdisjoint(run[0].split())]
        unseen = [
            run
            for run in runs
            if run not in names and run.start() and " " in run[0] and others.isdisjoint(run[0].split())
        ]
        if not unsure and not unseen and len(text) <= LONGEST:
            found.append(Example(text, [run.span() for run in names]))
    return found


class Mixture:
    def __init__(self, data: Path, work: Path) -> None:
        random.seed(0)
        Faker.seed(0)
        whole = {path.name.split(".")[0]: read_examples(path) for path in sorted((data / "pii/train").iterdir())}
        self._korean_names = [example.text for example in whole.pop("ko_names")]
        self._inventors = {language: Inventor(language, self._korean_names) for language in INVENTED}
        whole["en_taught"] = read_examples(work / "en_taught.jsonl.gz")
        whole["es_projected"] = projected(data, whole["en_taught"])
        whole["source_code"] = source_code()
        whole["machine_text"] = machine_text(data)
        whole["ko_questions"] = [
            Example(row[side], []) for row in read_rows(data / "cache/train/koqp.jsonl.gz") for side in "ab"
        ]
        del whole["ko_pud"]  # its projected labels miss many of its names
        self._nouns = set(korean_things()[0]) | set(korean_things()[1])
        for language, count in INVENTED.items():
            whole[f"{language}_invented"] = [self._inventors[language].example() for _ in range(count)]
        # Neighbours share names, so what is held out is every tenth run of rows rather than every tenth row.
        self.held_out = {
            name: [each for n, each in enumerate(rows) if n // 20 % 10 == 9] for name, rows in whole.items()
        }
        self.taught = {
            name: [piece for n, each in enumerate(rows) if n // 20 % 10 != 9 for piece in pieces(each)]
            for name, rows in whole.items()
        }

    def one_pass(self) -> list[Example]:
        examples = []
        for source, share in SHARES.items():
            rows = self.taught[source]
            chosen = rows * int(share) + random.sample(rows, int(share % 1 * len(rows)))
            examples += [self._vary(each, source) for each in chosen]
        random.shuffle(examples)
        return examples

    def _vary(self, example: Example, source: str) -> Example:
        if example.names and "invented" not in source and random.random() < SWAPPED:
            example = self._swap(example, self._inventors[source[:2]])
        if source in ("ko_klue", "ko_questions") and random.random() < SWAPPED:
            example = self._swap_things(example)
        luck = random.random()
        text = example.text.lower() if luck < LOWERED else example.text.upper() if luck > 1 - RAISED else example.text
        return Example(text, example.names) if len(text) == len(example.text) else example

    def _swap(self, example: Example, inventor: Inventor) -> Example:
        """Other names in the same places, so that the tagger learns the places."""
        text, names, done = "", [], 0
        for start, end in example.names:
            old = example.text[start:end]
            if inventor.language == "ko":
                new = random.choice(self._korean_names) if random.random() < 0.8 else inventor.person("name")
                new = new if min(len(old), len(new)) > 1 and new not in self._nouns else old
            else:
                new = inventor.person("name" if " " in old else random.choice(["first", "last"]))
            text += example.text[done:start]
            names.append((len(text), len(text) + len(new)))
            text, done = text + new, end
        return Example(text + example.text[done:], names)

    def _swap_things(self, example: Example) -> Example:
        """Other nouns and place names, so that an unfamiliar word isn't taken for a person."""
        text, names = example
        for word in reversed(list(re.finditer("[가-힣]{2,}", text))):
            start = word.start()
            size = next((size for size in range(len(word[0]), 1, -1) if word[0][:size] in self._nouns), 0)
            if size and random.random() < 0.3 and not any(first < word.end() and start < last for first, last in names):
                new = random.choice(korean_things()[random.random() < 0.35])
                text, grown = text[:start] + new + text[start + size :], len(new) - size
                names = [(first + grown, last + grown) if first > start else (first, last) for first, last in names]
        return Example(text, names)
