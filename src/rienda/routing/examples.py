"""Reads prompts and their outcomes, and scores or learns from them."""

import csv
import gzip
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from rienda import embedding
from rienda.core.call import Caller
from rienda.core.errors import SetupError
from rienda.routing.router import Router, embedder_name
from rienda.routing.shape import shorten
from rienda.routing.training import Curve, curve, train
from rienda.services import Services

LEAST_EXAMPLES = 20
MAX_EXAMPLES = 50_000

Outcome = bool | Annotated[float, Meta(ge=0, le=1)]


class Prompt(Struct):
    prompt: str


class Example(Prompt):
    weak_ok: Outcome
    strong_ok: Outcome


Row = TypeVar("Row", bound=Prompt)


def _convert(kind: type[Row], row: Any, where: str) -> Row:
    try:
        return msgspec.convert(msgspec.json.decode(row) if isinstance(row, str) else row, kind, strict=False)
    except (msgspec.DecodeError, msgspec.ValidationError, RecursionError) as error:
        raise SetupError(f"{where}: {error}. A row needs {', '.join(kind.__struct_fields__)}.") from None


def json_lines(kind: type[Row], lines: Iterable[str], source: object) -> Iterator[Row]:
    return (_convert(kind, line, f"{source}, line {number}") for number, line in enumerate(lines, 1) if line.strip())


def _table(text: str, source: Path) -> Iterator[Example]:
    """CSV as spreadsheets save it: any usual separator, headings in any case, and perhaps a title above them."""
    csv.field_size_limit(len(text) + 1)
    for separator in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        for row in rows:
            headings = [cell.strip().lower().replace(" ", "_") for cell in row]
            if set(Example.__struct_fields__) <= set(headings):
                for cells in filter(lambda cells: "".join(cells).strip(), rows):
                    named = {
                        name: cell if name == "prompt" else cell.strip().lower().replace(",", ".")
                        for name, cell in zip(headings, cells, strict=False)
                    }
                    yield _convert(Example, named, f"{source}, line {rows.line_num}")
                return
    raise SetupError(f"{source} has no row with the headings prompt, weak_ok and strong_ok.")


def read_examples(path: Path) -> list[Example]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            is_table = not {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes))
            examples = list(_table(file.read(), path) if is_table else json_lines(Example, file, path))
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise SetupError(f"Can't read {path}: {error}.") from None
    if not LEAST_EXAMPLES <= len(examples) <= MAX_EXAMPLES:
        raise SetupError(f"{path} has {len(examples):,} examples. It takes {LEAST_EXAMPLES} to {MAX_EXAMPLES:,}.")
    if len({example.strong_ok - example.weak_ok for example in examples}) == 1:
        raise SetupError(f"In {path} the strong model gains the same on every prompt, so there is nothing to learn.")
    return examples


async def embed(services: Services, prompts: Sequence[str]) -> NDArray[np.float32]:
    return await services.shared(embedding.embedder).embed(list(map(shorten, prompts)), Caller())


async def learn(services: Services, examples: Sequence[Example]) -> tuple[Router, Curve]:
    prompts = [example.prompt for example in examples]
    weak, strong = np.array([(example.weak_ok, example.strong_ok) for example in examples], float).T
    router, unseen = train(embedder_name(services.policy), prompts, await embed(services, prompts), strong - weak)
    return router, curve(unseen, weak, strong)
