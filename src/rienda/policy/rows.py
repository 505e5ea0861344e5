"""The rows of a CSV or JSON Lines file, however it was saved."""

import csv
import gzip
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from rienda.core.errors import SetupError
from rienda.policy.spelling import snake_case

Row = tuple[int, list[tuple[str, Any]]]  # its line, and (heading, cell) pairs

TABLE_SUFFIXES = (".csv", ".tsv")
HEADING_ROWS = 20
FENCE = "```"  # round a table that was copied from a chat

_END = "end of file"  # added as a last row, which an open quote would swallow
# An array of objects reads as one object a line does. Comments and code fences are passed over.
_BETWEEN_OBJECTS = re.compile(rf"(?:[\s,\[\]]++|(?:#|//|{FENCE}).*+)*+")


def read_text(path: Path, max_megabytes: int) -> str:
    """Of a file that may be gzipped."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(max_megabytes * 2**20 + 1)
    except (OSError, EOFError) as error:
        raise SetupError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not text in UTF-8. Save it as UTF-8 (in Excel, as “CSV UTF-8”).") from None
    if len(text) > max_megabytes * 2**20:
        raise SetupError(f"{path} is over {max_megabytes} MB. Split it.")
    return text


def json_rows(text: str, source: object, line: int = 1) -> Iterator[Row]:
    """`source` names the text in messages, and `line` is the number of its first line."""
    decoder, start, end = json.JSONDecoder(), 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            _, end = decoder.raw_decode(text, start)  # only to find its end: it lets NaN and half an emoji through
            cells = msgspec.json.decode(text[start:end], type=dict[str, Any])
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise SetupError(f"{source}, line {line}: each line must be one JSON object. {cause}.") from None
        yield line, list(cells.items())


def csv_rows(text: str, source: object, names: Collection[str], example: str) -> Iterator[Row]:
    """The headings are the first row that has some of `names`, as `example` does. An empty cell is None."""
    text += f"\n{_END}"
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if not (found := _find_headings(text, names)):
        raise SetupError(f"{source} needs a row of headings, such as: {example}")
    separator, start, headings = found
    *records, (line, last) = _records(text, separator)
    if last != [_END]:
        raise SetupError(f"{source}, line {line}: a quote is opened in this row, and never closed.")
    for line, cells in records:
        if line <= start or cells == headings:
            continue
        if any(cells[len(headings) :]):
            raise SetupError(
                f"{source}, line {line}: this row has more cells than there are headings. "
                f"Put quotes round a cell that has “{separator}” in it."
            )
        pairs = zip_longest(headings, cells, fillvalue="")
        yield line, [(heading or "unnamed", cell or None) for heading, cell in pairs if heading or cell]


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that aren't empty, each with its first line."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and cells != [FENCE]:
            yield line, cells
        line = reader.line_num + 1


def _find_headings(text: str, names: Collection[str]) -> tuple[str, int, list[str]] | None:
    """Their separator, line and cells. A title above them may hold one of the names, but seldom two."""
    candidates = []
    for separator in ",;\t|":
        for line, cells in islice(_records(text, separator), HEADING_ROWS):
            if known := sum(snake_case(cell) in names for cell in cells):
                is_alone = sum(map(bool, cells)) < 2
                candidates.append(((is_alone, known < 2, line, -known), (separator, line, cells)))
    return min(candidates)[1] if candidates else None
