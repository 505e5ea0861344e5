"""What the prompts were before, and how they differ now."""

import io
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

import msgspec

from rienda.core.errors import SetupError
from rienda.policy import Policy
from rienda.policy.prompts import split_label
from rienda.prompts.folder import is_prompt_file
from rienda.prompts.library import Library
from rienda.prompts.prompt import Prompt

Change = tuple[Prompt | None, Prompt | None]  # before and after


class Earlier(NamedTuple):
    when: str  # continues "has changed since"
    prompts: list[Prompt]
    in_git: bool


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    """None if it fails, as it does outside a repository."""
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=given, capture_output=True)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def _commit(folder: Path, revision: str) -> str:
    found = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return (found or b"").decode().strip()


def sources_at(folder: Path, revision: str) -> dict[str, bytes]:
    """The prompt files as Git has them."""
    if not (commit := _commit(folder, revision)):
        raise SetupError(f"Git knows no revision {revision} for {folder}. In CI, fetch it first (`fetch-depth: 0`).")
    listing = (_git(folder, "ls-tree", "-r", "-z", commit, ".") or b"").decode(errors="replace")
    entries = [entry.partition("\t") for entry in listing.split("\0")]
    blobs = {name: facts.split()[2] for facts, _, name in entries if is_prompt_file(name)}
    contents = io.BytesIO(_git(folder, "cat-file", "--batch", given="\n".join(blobs.values()).encode()) or b"")
    # Each is a line that ends in its size, then its bytes and a line end.
    return {name: contents.read(int(contents.readline().split()[-1]) + 1)[:-1] for name in blobs}


def _default_revision(folder: Path) -> str:
    """Where this branch left the main one; else the state before the newest change. Empty if Git has no file here."""
    if not _git(folder, "ls-tree", "HEAD", "."):
        return ""
    head, fork = _commit(folder, "HEAD"), (_git(folder, "merge-base", "HEAD", "origin/HEAD") or b"").decode().strip()
    if fork and fork != head:
        return fork
    is_edited = _git(folder, "diff", "--quiet", "HEAD", "--", ".") is None
    if is_edited or _git(folder, "ls-files", "--others", "--exclude-standard"):
        return head
    latest = (_git(folder, "log", "-1", "--format=%H", "--", ".") or b"").decode().strip()
    return _commit(folder, f"{latest}^") or head


def earlier(library: Library, since: str | None = None) -> Earlier:
    """From Git or, for a folder that isn't in it, each version as this installation first saw it."""
    folder, prompts = library.folder.path, []
    if revision := since or _default_revision(folder):
        when, sources = since or f"commit {revision[:8]}", sources_at(folder, revision)
    else:
        with library.folder.memory() as remembered:
            when, sources = "it was first checked or used here", remembered.first
    for name, source in sources.items():
        with suppress(SetupError):
            prompts.append(Prompt(Path(name), source))
    return Earlier(when, sorted(prompts, key=lambda prompt: (prompt.name, prompt.order)), bool(revision))


def accept(library: Library) -> None:
    """Takes each version's present text as its first."""
    with library.folder.memory() as remembered:
        remembered.first = {prompt.label: prompt.source for prompt in library.all() if not prompt.file.draft}


def problems(library: Library, policy: Policy, since: str | None = None) -> list[str]:
    found, before = [fault.message for fault in library.faults.values()], earlier(library, since)
    for old in before.prompts:
        if (new := library.find(old.name, old.version)) and new.hash != old.hash and not old.file.draft:
            way_out = "" if before.in_git else ", or run `rienda prompts check --accept` if nothing relies on it yet"
            found.append(
                f"{new.path}: {new.name} has changed since {before.when}, but its version is still {new.version}. "
                f"Give it a new version{way_out}."
            )
    for prompt in library.all():
        if (model := prompt.file.model) and prompt is library.find(prompt.name) and not policy.provider_of(model):
            found.append(f"{prompt.path}: no provider serves its model, {model}. Add it under `models` in rienda.yaml.")
    for model, listed in policy.models.items():
        if listed.shadow and (label := listed.shadow.prompt) and not library.find(*split_label(label)):
            found.append(f"`models.{model}.shadow.prompt` names {label}, which is in no prompt file.")
    return found


def newest(library: Library, name: str | None, since: str | None) -> list[Change]:
    """What has changed, in one prompt or in all. If that one hasn't, its two highest versions."""
    found = list(_changed(library, earlier(library, since)))
    if not name:
        return found
    found = [change for change in found if any(side and side.name == name for side in change)]
    versions = [prompt for prompt in library.all() if prompt.name == name]
    if not found and not versions:
        library.get(name)  # says which names there are
    if not since and len(versions) > 1 and not any(before for before, _ in found):
        return [(versions[-2], versions[-1])]
    return found


def _changed(library: Library, before: Earlier) -> Iterator[Change]:
    """A new version is set against the highest earlier one."""
    known = {(prompt.name, prompt.order): prompt for prompt in before.prompts}
    highest = {prompt.name: prompt for prompt in before.prompts}
    replaced = set()
    for new in library.all():
        old = known.get((new.name, new.order)) or highest.get(new.name)
        replaced.add(old)
        if not old or (old.order, old.hash) != (new.order, new.hash):
            yield old, new
    for old in before.prompts:
        if old not in replaced and before.in_git:
            yield old, None


def diff(old: Prompt | None, new: Prompt | None) -> list[str]:
    """A unified diff of what the model is sent, whatever the files' layout."""
    old_title, new_title = (f"{prompt.label} ({prompt.hash})" if prompt else "nothing" for prompt in (old, new))
    return list(unified_diff(_lines(old), _lines(new), old_title, new_title, lineterm=""))


def _lines(prompt: Prompt | None) -> list[str]:
    if not prompt:
        return []
    given = {name: value for name, value in prompt.settings.items() if value not in (None, {}, [])}
    lines = [f"{name}: {msgspec.json.encode(value, order='sorted').decode()}" for name, value in given.items()]
    for message in prompt.file.messages:
        lines += [f"{message.role}:", *[f"  {line}" for line in message.content.split("\n")]]
    return lines
