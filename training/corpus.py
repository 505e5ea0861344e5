"""Labelled text, as the training scripts pass it round."""

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple


class Example(NamedTuple):
    text: str
    names: list[tuple[int, int]]


def read_rows(path: Path) -> list[Any]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def read_examples(path: Path) -> list[Example]:
    return [
        Example(row["text"], sorted((span["start"], span["end"]) for span in row["spans"] if span["type"] == "PERSON"))
        for row in read_rows(path)
    ]


def write_examples(path: Path, examples: list[Example]) -> None:
    with gzip.open(path, "wt", encoding="utf-8") as file:
        for text, names in examples:
            spans = [{"start": start, "end": end, "type": "PERSON"} for start, end in names]
            file.write(json.dumps({"text": text, "spans": spans}, ensure_ascii=False) + "\n")
