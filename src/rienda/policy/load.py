"""Finds the settings file."""

import os
from pathlib import Path

import msgspec

from rienda.core.errors import SetupError
from rienda.policy.schema import Policy, Settings

DEFAULT_FILE = Path("rienda.yaml")


def default_file() -> Path:
    """It may not exist. The other spelling counts too, or its limits would silently not apply."""
    other = DEFAULT_FILE.with_suffix(".yml")
    return other if not DEFAULT_FILE.exists() and other.exists() else DEFAULT_FILE


def load_policy(config: str | os.PathLike[str] | None = None) -> Policy:
    """From `config`, else $RIENDA_CONFIG, else ./rienda.yaml, else the built-in defaults."""
    named = config or os.environ.get("RIENDA_CONFIG")
    path = Path(named).expanduser() if named else default_file()
    if os.path.lexists(path):
        from rienda.policy.reader import Reader  # YAML takes time to import

        source = Reader(path, Settings)
        return Policy(**msgspec.structs.asdict(source.value), source=source)
    if named:
        origin = "" if config else ", which $RIENDA_CONFIG names"
        raise SetupError(f"Can't read {path}{origin}: there is no such file. `rienda init` writes one.")
    return default_policy()


def default_policy() -> Policy:
    """For a user with no settings file."""
    from platformdirs import user_state_dir

    return Policy(data_dir=user_state_dir("rienda"))
