"""Takes files and folders into the library, and says what became of each file."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from rienda.knowledge import formats
from rienda.knowledge.formats import READERS, UNSUPPORTED, Unreadable
from rienda.knowledge.library import Label, Library
from rienda.knowledge.passages import passages

Status = Literal["added", "updated", "relabelled", "unchanged", "removed", "skipped", "failed"]


class Outcome(NamedTuple):
    source: str
    status: Status
    reason: str = ""  # continues a sentence that begins with the file's name


def locate(path: Path) -> Path:
    """One name for a file, from wherever it is named. A link to a file is known by the link's own place."""
    path = path.expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def walk(path: Path) -> Iterator[Path | Outcome]:
    """The files to read, and what is to be said of the others. Hidden files and Word's lock files are left out."""
    if not path.is_dir():
        yield path
        return
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        yield Outcome(str(path), "failed", f"can't be listed: {error.strerror}")
        return
    for child in (path / name for name in names if not name.startswith((".", "~$"))):
        if child.is_dir():
            yield from [Outcome(str(child), "skipped", "is a link to a folder")] if child.is_symlink() else walk(child)
        elif (suffix := child.suffix.lower()) in READERS or suffix in UNSUPPORTED:
            yield child
        else:
            yield Outcome(str(child), "skipped", "is not a kind of file that Rienda reads")


class Intake:
    def __init__(self, library: Library, label: Label, encoding: str = "utf-8-sig") -> None:
        self._library, self._label, self._encoding = library, label, encoding

    def add(self, path: Path) -> Iterator[Outcome]:
        if is_text(str(path)) and os.path.exists(path):
            self._library.mark(str(path), self._label)
        for found in walk(path):
            yield self._add_file(found) if isinstance(found, Path) else found
        if is_text(str(path)):
            yield from self._sweep(path)

    def _add_file(self, path: Path) -> Outcome:
        source = str(path)
        if not is_text(source):
            return Outcome(source, "failed", "has a name that is not UTF-8")
        place, label = self._place_of(source)
        outcome = self._read(path, label)
        if label == self._label or outcome.reason:
            return outcome
        kept = f"keeps the label {label.department}, {label.level}. To change that, add {place} itself"
        return outcome._replace(reason=kept)

    def _place_of(self, source: str) -> tuple[str, Label]:
        """Adding a folder must not open what was put under another label inside it."""
        return self._library.place_of(source) or (source, self._label)

    def _read(self, path: Path, label: Label) -> Outcome:
        source = str(path)
        known = self._library.document(source)
        try:
            digest = self._digest(path)
            if known and known.digest == digest:
                if (known.department, known.level) == label:
                    return Outcome(source, "unchanged")
                self._library.relabel(source, digest, label)
                return Outcome(source, "relabelled")
            count = self._library.put(source, digest, label, passages(formats.read(path, self._encoding)))
        except Unreadable as error:
            return Outcome(source, "failed", str(error))
        if not count:
            self._library.remove(source)
            return Outcome(source, "removed" if known else "skipped", "has no text")
        return Outcome(source, "updated" if known else "added")

    def _digest(self, path: Path) -> str:
        try:
            facts = path.stat()
            if path.suffix.lower() not in READERS or not stat.S_ISREG(facts.st_mode):
                raise Unreadable(f"is not a kind of file that Rienda reads: {', '.join(READERS)}")
            if facts.st_size > formats.MAX_FILE_MB * formats.MB:
                raise Unreadable(f"is over the limit of {formats.MAX_FILE_MB:,} MB")
            with path.open("rb") as file:
                return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {self._encoding}"
        except OSError as error:
            raise Unreadable(f"can't be opened: {error.strerror}") from None

    def _sweep(self, path: Path) -> Iterator[Outcome]:
        """Drops what is no longer there, and old text that could not be read again for its new label."""
        for document in self._library.documents(str(path)):
            _, label = self._place_of(document.source)
            if _is_gone(document.source):
                reason = "is no longer there"
            elif (document.department, document.level) != label and not _is_hidden(document.source, path):
                reason = "was not read again, so its old text can't be trusted under either label"
            else:
                continue
            self._library.remove(document.source)
            yield Outcome(document.source, "removed", reason)


def is_text(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def _is_hidden(source: str, folder: Path) -> bool:
    """Such a document was added by its own name, and adding its folder leaves it alone."""
    return any(part.startswith(".") for part in Path(source).relative_to(folder).parts)


def _is_gone(source: str) -> bool:
    try:
        os.stat(source)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
