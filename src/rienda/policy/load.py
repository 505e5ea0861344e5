"""Finds the settings file."""

import os
from pathlib import Path

import msgspec

from rienda.policy.reader import Reader
from rienda.policy.schema import Policy, Settings

DEFAULT_FILE = Path("rienda.yaml")


def load_policy(config: str | os.PathLike[str] | None = None) -> Policy:
    """From `config`, else $RIENDA_CONFIG, else ./rienda.yaml, else the built-in defaults."""
    named = config or os.environ.get("RIENDA_CONFIG")
    if not named and not DEFAULT_FILE.exists():
        from platformdirs import user_state_dir

        return Policy(data_dir=user_state_dir("rienda"))
    source = Reader(Path(named or DEFAULT_FILE), Settings)
    return Policy(**msgspec.structs.asdict(source.value), source=source)
