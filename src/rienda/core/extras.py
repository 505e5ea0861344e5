"""Features whose libraries aren't in the base install."""

import shlex
import sys
from importlib.util import find_spec

from rienda.core.errors import SetupError


def require(extra: str, *modules: str) -> None:
    """Fails with the install command if one of these top-level modules is missing. It imports none of them."""
    if any(find_spec(module) is None for module in modules):
        raise SetupError(f"This needs Rienda's `{extra}` extra. To add it, run: {_installer()} 'rienda[{extra}]'")


def _installer() -> str:
    """For this very environment, where the name means the Rienda that is installed, wherever that came from."""
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
