"""The data folder, and the installation's secret in it."""

import os
import secrets
from contextlib import suppress
from hashlib import blake2s
from pathlib import Path

from rienda.core.errors import SetupError
from rienda.core.hashing import Secret

MIN_SECRET_CHARACTERS = 32


def prepare(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(folder.iterdir()):  # a folder with other files in it isn't ours to hide
            folder.chmod(0o700)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        advice = "Set it in rienda.yaml to a folder that you can write."
        raise SetupError(f"Can't use {folder} as `data_dir`: {error.strerror}. {advice}") from None
    return folder


def load_secret(folder: Path) -> str:
    """From $RIENDA_SECRET, which replicas share, else from a file that is made once."""
    path = folder / "secret"
    if not (text := os.environ.get("RIENDA_SECRET")):
        if not path.exists():
            draft = folder / f"secret.{secrets.token_hex(8)}"
            draft.touch(mode=0o600)
            with draft.open("w") as file:
                file.write(secrets.token_hex(32))
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileExistsError):  # another process was first
                os.link(draft, path)
            draft.unlink()
        text = path.read_text()
    if len(text.strip()) < MIN_SECRET_CHARACTERS:
        raise SetupError(
            f"The secret ($RIENDA_SECRET, else {path}) must have at least {MIN_SECRET_CHARACTERS} characters."
        )
    return text.strip()


def secret_from(text: str) -> Secret:
    return Secret(blake2s(text.encode()).digest())
