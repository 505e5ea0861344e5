"""The bytes of the prompt files, and what this installation remembers of them. Nothing here parses one."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import msgspec
from filelock import FileLock
from xxhash import xxh3_64_hexdigest

from rienda.policy import Policy
from rienda.store.folder import prepare

MAX_FILES = 10_000
MAX_FILE_BYTES = 2**20
SETTLED_AFTER_S = 2  # a file system's clock may be too coarse to show a second save within this time

Sources = dict[str, bytes | str]  # each file's contents, or why they can't be read

log = logging.getLogger("rienda")


def is_prompt_file(name: str) -> bool:
    """`name` is relative to the folder. Hidden files are editors' and Kubernetes' own."""
    return name.lower().endswith((".yaml", ".yml")) and not name.startswith(".") and "/." not in name


def _walk(folder: str, above: str = "") -> Iterator[tuple[str, os.stat_result]]:
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.is_dir():
            if not entry.name.startswith(".") and above.count("/") < 8:  # the bound also ends a cycle of links
                yield from _walk(entry.path, f"{above}{entry.name}/")
        elif is_prompt_file(entry.name) and entry.is_file():
            try:
                yield above + entry.name, entry.stat()
            except OSError:
                continue


class Remembered(msgspec.Struct):
    good: dict[str, bytes] = {}  # by file: its last contents without a fault
    first: dict[str, bytes] = {}  # by name@version: its contents when it was first seen


class Folder:
    def __init__(self, policy: Policy) -> None:
        self.path = policy.path(policy.prompts_dir)
        self.sources: Sources = {}
        self._data = policy.data_path
        self._stamps: dict[str, tuple[int, int, int, int]] = {}
        self._missed: set[str] = set()
        self.scan()

    def scan(self) -> bool:
        """Whether anything has changed. `sources` is replaced, never edited."""
        sources, stamps, recent = {}, {}, time.time() - SETTLED_AFTER_S
        for name, stat in islice(_walk(str(self.path)), MAX_FILES + 1):
            stamps[name] = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            unchanged = self._stamps.get(name) == stamps[name] and stat.st_ctime < recent
            sources[name] = self.sources[name] if unchanged else self._read(name)
        if len(sources) > MAX_FILES:
            sources[name] = f"its folder has more than {MAX_FILES:,} prompt files"
        # An editor or Git may remove a file just before it writes it again, so it must be missed twice.
        self._missed = self.sources.keys() - sources.keys() - self._missed
        sources |= {name: self.sources[name] for name in self._missed}
        changed, self.sources, self._stamps = sources != self.sources, sources, stamps
        return changed

    def _read(self, name: str) -> bytes | str:
        try:
            with (self.path / name).open("rb") as file:
                source = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            return str(error.strerror)
        return source if len(source) <= MAX_FILE_BYTES else f"it is over {MAX_FILE_BYTES // 2**20} MB"

    @contextmanager
    def memory(self) -> Iterator[Remembered]:
        """What the block changes is saved. A copy inside the data folder, such as a baseline, has no memory."""
        if not self.sources or self.path.is_relative_to(self._data / "prompts"):
            yield Remembered()
            return
        path = prepare(self._data) / "prompts" / xxh3_64_hexdigest(os.fsencode(self.path.resolve()))
        path.parent.mkdir(exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            saved = path.read_bytes() if path.exists() else b""
            try:
                remembered = msgspec.msgpack.decode(saved, type=Remembered)
            except msgspec.DecodeError:
                remembered = Remembered()
            yield remembered
            remembered.first = dict(list(remembered.first.items())[-MAX_FILES:])
            if (data := msgspec.msgpack.encode(remembered)) != saved:
                try:
                    path.with_suffix(".new").write_bytes(data)
                    path.with_suffix(".new").replace(path)
                except OSError as error:
                    log.warning("Could not save the last good prompts in %s: %s", path, error.strerror)
