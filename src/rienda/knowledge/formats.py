"""Reads each kind of file as blocks of text. The plain formats are read as a stream."""

import csv
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from rienda.knowledge.passages import Block
from rienda.policy.rows import FENCE, TABLE_SUFFIXES

MB = 1 << 20
MAX_FILE_MB = 2000
MAX_MARKUP_MB = 100  # HTML and Word's XML are parsed whole
MAX_LINE_CHARS = 16 * MB
PARAGRAPH_CHARS = 100_000  # text without empty lines is passed on in pieces of this size
SAMPLED_ROWS = 50

# Documents that someone would expect to be searched. Other files in a folder, such as images, are passed over.
UNSUPPORTED = {".doc", ".epub", ".hwp", ".hwpx", ".odp", ".ods", ".odt", ".ppt", ".pptx", ".rtf", ".xls", ".xlsx"}

_HEADING = re.compile(r"#{1,6}\s").match
_BREAK = "\u2029"  # marks where an HTML block ends,
_TITLE = "\u2028"  # and where a heading begins
_HTML_BLOCKS = "p,div,li,tr,dt,dd,pre,blockquote,section,article,header,footer,main,aside,caption,figcaption,summary,hr"


class Unreadable(Exception):
    """Its message continues a sentence that begins with the file's name."""


def read(path: Path, encoding: str) -> Iterator[Block]:
    """Raises `Unreadable`, perhaps after some blocks."""
    try:
        yield from READERS[path.suffix.lower()](path, encoding)
    except Unreadable:
        raise
    except UnicodeError:
        raise Unreadable(f"is not {encoding.removesuffix('-sig').upper()} text. Give its --encoding") from None
    except Exception as error:  # each library has its own errors for a damaged file, and some have none
        raise Unreadable(f"can't be read as {path.suffix}: {str(error).rstrip('.') or type(error).__name__}") from None


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding) as file:
        while line := file.readline(MAX_LINE_CHARS + 1):
            if "\0" in line:
                raise Unreadable("has a NUL character. If it is UTF-16, give --encoding utf-16-le; else remove the NUL")
            if len(line) > MAX_LINE_CHARS:
                raise Unreadable(f"has a line of over {MAX_LINE_CHARS:,} characters")
            yield line


def _text(path: Path, encoding: str, markdown: bool = False) -> Iterator[Block]:
    paragraph, first, in_code = "", 0, False
    for number, line in enumerate(_lines(path, encoding), 1):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        is_heading = markdown and not in_code and _HEADING(line)
        if paragraph and (is_heading or line.isspace() or len(paragraph) > PARAGRAPH_CHARS):
            yield Block(paragraph, location=f"line {first}")
            paragraph = ""
        if is_heading:
            yield Block(line, "heading", f"line {number}")
        elif not line.isspace():
            first = first if paragraph else number
            paragraph += line
    yield Block(paragraph, location=f"line {first}")


def _markdown(path: Path, encoding: str) -> Iterator[Block]:
    return _text(path, encoding, markdown=True)


def _html(path: Path, encoding: str) -> Iterator[Block]:
    from selectolax.lexbor import LexborHTMLParser

    _limit_markup(path.stat().st_size)
    # A page may declare its own encoding.
    page = LexborHTMLParser(path.read_bytes() if encoding == "utf-8-sig" else path.read_text(encoding), encoding=True)
    title = page.css_first("head > title")
    yield Block(title.text() if title else "", "heading")
    for node in reversed(page.css("script,style,noscript,template,nav,[hidden]")):
        node.decompose()
    for tags, before, after in ((_HTML_BLOCKS, _BREAK, _BREAK), ("h1,h2,h3,h4,h5,h6", _BREAK + _TITLE, _BREAK)):
        for node in page.css(tags):
            node.insert_before(before)
            node.insert_after(after)
    for node in page.css("br,td,th"):
        node.insert_after(" " if node.tag == "br" else " | ")
    text = page.body.text() if page.body else ""
    if text.count("\ufffd") > len(text) // 1000:
        raise UnicodeError
    for part in text.split(_BREAK):
        yield Block(" ".join(part.split()).strip("| "), "heading" if part.startswith(_TITLE) else "paragraph")


def _pdf(path: Path, encoding: str) -> Iterator[Block]:
    import pypdfium2

    has_text = False
    with closing(pypdfium2.PdfDocument(path)) as document:
        for number, page in enumerate(document, 1):
            with closing(page):
                text = page.get_textpage().get_text_bounded().replace("\r\n", "\n")
            has_text |= bool(text.strip())
            yield Block(text, location=f"page {number}")
    if not has_text:
        raise Unreadable("has no text. If it is a scan, run OCR on it first")


def _word(path: Path, encoding: str) -> Iterator[Block]:
    import docx
    from docx.oxml.ns import qn

    with zipfile.ZipFile(path) as archive:
        _limit_markup(sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename))
    document = docx.Document(str(path))
    headings = {style.style_id for style in document.styles if (style.name or "").startswith(("Heading", "Title"))}

    # The XML is walked, since python-docx's own walk misses tracked insertions, content controls and text boxes.
    def text_of(element: Any) -> str:
        shown = element.xpath(
            ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::*[local-name()='Fallback'])]"
        )
        pieces, paragraph = [], None
        for run in shown:
            own = next(run.iterancestors(qn("w:p")), None)
            pieces += ["" if own is paragraph else " ", run.text]
            paragraph = own
        return "".join(pieces).strip()

    for element in document.element.body.xpath(".//*[self::w:p or self::w:tr][not(ancestor::w:p or ancestor::w:tr)]"):
        if element.tag == qn("w:tr"):
            yield Block(" | ".join(map(text_of, element.xpath("./w:tc | ./w:sdt//w:tc"))))
        else:
            yield Block(text_of(element), "heading" if element.style in headings else "paragraph")


def _table(path: Path, encoding: str) -> Iterator[Block]:
    """A row is a record of `column: value` lines. Rows above the header, such as a title, are its heading."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    sample = list(islice(filter(str.strip, _lines(path, encoding)), SAMPLED_ROWS))
    delimiter = max("\t;,|", key=lambda each: _usual_width(sample, each))
    _, width = _usual_width(sample, delimiter)
    # A spreadsheet pads a title, or a row that groups the columns, to the table's width.
    most_filled = max(
        [sum(map(bool, row)) for row in csv.reader(sample, delimiter=delimiter) if len(row) == width] or [0]
    )
    header: list[str] = []
    has_records = False
    for number, row in enumerate(csv.reader(_lines(path, encoding), delimiter=delimiter, strict=True), 1):
        cells = [cell.strip() for cell in row]
        filled = [*filter(None, cells)]
        if not filled or (len(cells) == 1 and cells[0].startswith(FENCE)):
            continue
        if header:
            names, has_records = header + [""] * len(cells), True
            lines = (f"{name}: {cell}" if name else cell for name, cell in zip(names, cells, strict=False) if cell)
            yield Block("\n".join(lines), "record", f"row {number}")
        elif len(cells) >= width and len(filled) > most_filled / 2:
            header = cells
        elif filled[0].lower()[:4] != "sep=":  # Excel's own note of the separator
            yield Block(" ".join(filled), "heading", f"row {number}")
    if not has_records:
        yield Block(" | ".join(header))


def _usual_width(lines: Iterable[str], delimiter: str) -> tuple[int, int]:
    """How many rows agree on a number of columns, and that number. (0, 1) if most rows aren't split."""
    widths = Counter(map(len, csv.reader(lines, delimiter=delimiter)))
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))
    return (count, width) if count >= widths[1] else (0, 1)


def _json_lines(path: Path, encoding: str) -> Iterator[Block]:
    """Comments are passed over, and so are the brackets and commas of an array that has one record a line."""
    for number, line in enumerate(_lines(path, encoding), 1):
        record = line.strip().removesuffix(",")
        if record in ("", "[", "]") or record.startswith(("#", "//", FENCE)):
            continue
        try:
            yield Block("\n".join(_flat(json.loads(record), "")), "record", f"line {number}")
        except json.JSONDecodeError as error:
            raise Unreadable(f"is not JSON on line {number}: {error.msg}. Save it with one record a line") from None


def _flat(value: object, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(each, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for each in value:
            yield from _flat(each, name)
    elif value not in (None, ""):
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{name}: {text}" if name else text


def _limit_markup(size: int) -> None:
    if size > MAX_MARKUP_MB * MB:
        raise Unreadable(f"has over {MAX_MARKUP_MB} MB of markup. Split it")


READERS: dict[str, Callable[[Path, str], Iterator[Block]]] = {
    **dict.fromkeys((".txt", ".text", ".rst"), _text),
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".html", ".htm"), _html),
    **dict.fromkeys(TABLE_SUFFIXES, _table),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    ".pdf": _pdf,
    ".docx": _word,
}
