"""Features whose libraries aren't in the base install."""

from importlib.util import find_spec

from rienda.core.errors import SetupError


def require(extra: str, *modules: str) -> None:
    """Fails with the install command if one of these top-level modules is missing. It imports none of them."""
    if absent := [module for module in modules if find_spec(module) is None]:
        raise SetupError(
            f"This needs Rienda's `{extra}` extra ({', '.join(absent)} is not installed). "
            f"In Rienda's folder, run: pip install '.[{extra}]'"
        )
