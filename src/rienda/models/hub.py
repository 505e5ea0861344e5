"""Gets a model's files, and keeps what is made from them in the user's cache folder."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from rienda.core.errors import SetupError


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills. It is built once, however many processes ask, and is never seen half done."""
    root = Path(os.environ.get("RIENDA_MODELS") or user_cache_path("rienda") / "models")
    folder, draft = root / name, root / f"{name}.draft"
    if folder.is_dir():
        return folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)  # left by a process that failed
                draft.mkdir()
                build(draft)
                draft.rename(folder)
    except OSError as error:
        raise SetupError(f"Can't keep a model in {root}: {error}. Set RIENDA_MODELS to another folder.") from None
    return folder


def fetch(source: str | Path, file: str) -> Path:
    """A file of the model in a folder, or on Hugging Face as `org/name` or `org/name@revision`."""
    if found := find(source, file):
        return found
    raise SetupError(f"The model {source} has no {file}.")


def find(source: str | Path, file: str) -> Path | None:
    """As `fetch`, for a file that a model may lack. A download shows a progress bar on standard error."""
    if isinstance(source, Path):
        return source / file if (source / file).is_file() else None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    repository, _, revision = source.partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(
            f"Can't download {file} of {repository} from Hugging Face: {cause} "
            "Without a connection, copy the model's files to a folder and name that folder in the settings."
        ) from None
