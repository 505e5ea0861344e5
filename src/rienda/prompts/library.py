"""Every version of every prompt. A file with a fault keeps its last good contents."""

import logging
import re
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple, Self

from rienda.core.errors import Refusal, SetupError
from rienda.policy import Policy
from rienda.policy.section import nearest
from rienda.prompts.folder import Folder, Sources
from rienda.prompts.prompt import Prompt, VersionKey, version_key

_NAME_LINE = re.compile(r"""^\ufeff?["']?name["']?\s*:\s*["']?([\w ./-]*\w)""", re.MULTILINE).search

log = logging.getLogger("rienda")


class Fault(NamedTuple):
    name: str  # of the prompt that the file seems to be for
    message: str


class Library:
    """`refresh` reads the disk, and may run on another thread than the look-ups."""

    def __init__(self, folder: Folder, earlier: Sources | None = None) -> None:
        """`earlier` is what the folder held before, for the last good versions."""
        self.folder = folder
        self._shown = folder.path.relative_to(Path.cwd()) if folder.path.is_relative_to(Path.cwd()) else folder.path
        self.faults: dict[str, Fault] = {}  # by file
        self._by_file: dict[str, Prompt] = {}
        self._by_name: dict[str, dict[VersionKey, Prompt]] = {}  # lowest version first
        self._latest: dict[str, Prompt] = {}
        self._reported: set[Fault] = set()
        self._lock, self._scanned = threading.Lock(), monotonic()
        if earlier:
            self._load(earlier)
        self._load(folder.sources)

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(Folder(policy))

    def refresh(self, max_age: float = 0) -> None:
        since = monotonic() - max_age
        with self._lock:
            if self._scanned <= since:  # else another thread has looked, after this one was asked to
                self._scanned = monotonic()
                if self.folder.scan():
                    self._load(self.folder.sources)

    def report_faults(self) -> None:
        """Logs each one once."""
        faults = set(self.faults.values())
        for fault in faults - self._reported:
            log.error("A prompt file has a fault, so its last good version, if any, stays in use. %s", fault.message)
        self._reported = faults

    def all(self) -> list[Prompt]:
        return [prompt for _, versions in sorted(self._by_name.items()) for prompt in versions.values()]

    def find(self, name: str, version: str | None = None) -> Prompt | None:
        """With no version, the highest that isn't a draft."""
        if not version:
            return self._latest.get(name)
        return self._by_name.get(name, {}).get(version_key(version) or ())

    def get(self, name: str, version: str | None = None) -> Prompt:
        if prompt := self.find(name, version):
            return prompt
        name, version = name[:100], version and version[:100]
        if fault := self.fault_of(name):
            message = fault.message.replace(f"{self._shown}/", "")
            raise Refusal(400, "prompt_invalid", f"A file of the prompt {name} has a fault. {message}")
        if versions := self._by_name.get(name):
            lacks = f"has no version {version}" if version else "has only drafts, so name a version"
            message = f"The prompt {name} {lacks}. It has {', '.join(each.version for each in versions.values())}."
        else:
            message = f"There is no prompt named {name} in `prompts_dir`. {nearest(name, self._by_name)}"
        raise Refusal(404, "prompt_not_found", message)

    def as_saved(self, name: str, version: str | None = None) -> Prompt:
        """For whoever tests an edit: the last good version must not pass for it."""
        if fault := self.fault_of(name):
            raise SetupError(fault.message)
        return self.get(name, version)

    def fault_of(self, name: str) -> Fault | None:
        return next((fault for fault in self.faults.values() if fault.name == name), None)

    def _load(self, sources: Sources) -> None:
        faults: dict[str, Fault] = {}
        by_file: dict[str, Prompt] = {}
        by_name: dict[str, dict[VersionKey, Prompt]] = {}

        def admit(file: str, prompt: Prompt) -> None:
            if (holder := by_name.setdefault(prompt.name, {}).setdefault(prompt.order, prompt)) is not prompt:
                raise SetupError(f"{prompt.path}: {prompt.label} is also in {holder.path}. Give it a new version.")
            by_file[file] = prompt

        with self.folder.memory() as remembered:
            past = {file: prompt for file, prompt in self._by_file.items() if file in sources}
            for file in sources.keys() & remembered.good.keys() - past.keys():
                with suppress(SetupError):
                    past[file] = self._parse(file, remembered.good[file])
            unchanged = {file for file, prompt in past.items() if prompt.source == sources[file]}
            for file in sorted(sources, key=lambda file: (file not in unchanged, file)):  # they keep a disputed version
                try:
                    admit(file, past[file] if file in unchanged else self._parse(file, sources[file]))
                except SetupError as error:
                    faults[file] = Fault(_name_in(file, sources[file], past.get(file)), str(error))
            for file in faults.keys() & past.keys():
                with suppress(SetupError):
                    admit(file, past[file])

            remembered.good = {file: prompt.source for file, prompt in sorted(by_file.items())}
            for prompt in by_file.values():
                if not prompt.file.draft:
                    remembered.first.setdefault(prompt.label, prompt.source)

        self._by_name = {name: dict(sorted(versions.items())) for name, versions in by_name.items()}
        self._latest = {prompt.name: prompt for prompt in self.all() if not prompt.file.draft}
        self._by_file, self.faults = by_file, faults

    def _parse(self, file: str, source: bytes | str) -> Prompt:
        if isinstance(source, str):
            raise SetupError(f"Can't read {self._shown / file}: {source}.")
        return Prompt(self._shown / file, source)


def _name_in(file: str, source: bytes | str, last: Prompt | None) -> str:
    named = _NAME_LINE(source.decode(errors="replace")) if isinstance(source, bytes) else None
    return named[1] if named else last.name if last else Path(file).stem
