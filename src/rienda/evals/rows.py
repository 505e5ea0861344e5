"""The rows of a CSV or JSON Lines suite, and the names that people give its columns."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from rienda.core.errors import SetupError
from rienda.evals.checks import READERS
from rienda.evals.texts import plain
from rienda.policy.reader import MAX_FILE_BYTES

Row = tuple[int, list[tuple[str, Any]]]  # its line, and (heading, cell) pairs

HEADING_ROWS = 20
_END = "end of file"  # added as a last row, which an open quote would swallow
_OTHER_NAMES = {
    "input": "user_input question query prompt entrada pregunta 입력 질문",
    "expected": "expected_output expected_result expected_answer answer ideal esperado respuesta "
    "respuesta_esperada resultado_esperado 정답 기대값 기대_결과",
    "pattern": "regex",
    "tools_called": "expected_tools",
    "g_eval": "geval",
    "notes": "notas 비고 메모",
}
FIELDS = {name: name for name in ("id", "input", "expected", "variables", "notes", *READERS)} | {
    other: name for name, others in _OTHER_NAMES.items() for other in others.split()
}


def simple(heading: str) -> str:
    """`Max cost`, `maxCost` and `max_cost` are one name."""
    return "_".join(re.findall(r"[^\W_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading))))


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SetupError(f"{path} is over {MAX_FILE_BYTES // 2**20} MB.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not text in UTF-8. Save it as UTF-8 (in Excel, as “CSV UTF-8”).") from None


def json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_text(path).split("\n"), 1):
        if line.strip():
            try:
                yield number, list(msgspec.json.decode(line, type=dict[str, Any]).items())
            except (msgspec.DecodeError, RecursionError) as error:
                raise SetupError(f"{path}, line {number}: each line must be one JSON object. {error}.") from None


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that aren't empty, each with its first line."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _find_headings(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the first row that names a case's parts. Titles may stand above it."""
    found = []
    for separator in ",;\t|":
        for line, cells in islice(_records(text, separator), HEADING_ROWS):
            if known := sum(simple(cell) in FIELDS for cell in cells):
                found.append((sum(map(bool, cells)) < 2, known < 2, line, -known, separator, cells))
    if not found:
        raise SetupError(f"{path} needs a row of headings, such as: input,expected")
    *_, line, _, separator, cells = min(found)
    return separator, line, cells


def csv_rows(path: Path) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_FILE_BYTES))
    text = f"{_text(path)}\n{_END}"
    separator, start, headings = _find_headings(path, text)
    *records, (line, last) = _records(text, separator)
    if last != [_END]:
        raise SetupError(f"{path}, line {line}: a quote is opened in this row, and never closed.")
    for line, cells in records:
        if line > start and cells != headings:
            pairs = list(zip_longest(headings, cells, fillvalue=""))
            if len(cells) > len(headings) and any(cells[len(headings) :]):
                problem = (
                    f"has more cells than there are headings. Put quotes round a cell that has “{separator}” in it"
                )
                raise SetupError(f"{path}, line {line}: this row {problem}.")
            yield line, [(heading or "unnamed", cell or None) for heading, cell in pairs if heading or cell]
