"""Reads prompts and their outcomes, and scores or learns from them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rienda import embedding
from rienda.core.call import Caller
from rienda.core.errors import SetupError
from rienda.policy.rows import TABLE_SUFFIXES, Row, csv_rows, json_rows, read_text
from rienda.policy.spelling import number, snake_case, yes_or_no
from rienda.routing.router import Router
from rienda.routing.shape import shorten
from rienda.routing.training import Curve, curve, train
from rienda.services import Services

LEAST_EXAMPLES = 20
MAX_EXAMPLES = 50_000
MAX_FILE_MB = 1000


class Example(Struct):
    prompt: str
    weak_ok: float
    strong_ok: float


def _cell(row: Row, name: str, source: object) -> Any:
    line, cells = row
    for heading, cell in cells:
        if snake_case(heading) == name and cell is not None:
            return cell
    raise SetupError(f"{source}, line {line}: this row has no `{name}`.")


def _prompt(row: Row, source: object) -> str:
    if not isinstance(prompt := _cell(row, "prompt", source), str):
        raise SetupError(f"{source}, line {row[0]}: `prompt` must be text.")
    return prompt


def _outcome(row: Row, name: str, source: object) -> float:
    text = str(_cell(row, name, source))
    answer = yes_or_no(text)
    score = number(text.replace(",", "."), point_is_decimal=True) if answer is None else float(answer)
    if score is None or not 0 <= score <= 1:
        raise SetupError(f"{source}, line {row[0]}: `{name}` must be true, false or a score from 0 to 1.")
    return score


def read_prompts(lines: Iterable[str], source: object) -> Iterator[str]:
    """Of JSON Lines, each as soon as its line is there."""
    for line, text in enumerate(lines, 1):
        yield from (_prompt(row, source) for row in json_rows(text, source, line))


def read_examples(path: Path) -> list[Example]:
    text, names = read_text(path, MAX_FILE_MB), Example.__struct_fields__
    is_table = any(suffix.lower() in TABLE_SUFFIXES for suffix in path.suffixes)
    examples = [
        Example(_prompt(row, path), _outcome(row, "weak_ok", path), _outcome(row, "strong_ok", path))
        for row in (csv_rows(text, path, names, ",".join(names)) if is_table else json_rows(text, path))
    ]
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
    vectors = await embed(services, prompts)
    router, unseen = train(embedding.model_name(services.policy), prompts, vectors, strong - weak)
    return router, curve(unseen, weak, strong)
