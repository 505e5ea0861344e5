"""Rienda: the authority between an LLM agent and its models and tools."""

__version__ = "0.1.0"

TYPE_CHECKING = False  # `typing` takes longer to import than all of this
if TYPE_CHECKING:
    from rienda.core.errors import Refusal as Refusal
    from rienda.core.errors import SetupError as SetupError
    from rienda.sdk.http import async_http_client as async_http_client
    from rienda.sdk.http import http_client as http_client
    from rienda.sdk.knowledge import async_search as async_search
    from rienda.sdk.knowledge import search as search
    from rienda.sdk.prompts import prompt as prompt
    from rienda.sdk.runs import Run as Run
    from rienda.sdk.sandbox import Sandbox as Sandbox
    from rienda.sdk.tool import tool as tool
    from rienda.tools.failures import NotReady as NotReady
    from rienda.tools.outcome import Outcome as Outcome

    run = Run

# Each name is imported on first use, so that `import rienda` costs next to nothing.
_EXPORTS = {
    "run": "sdk.runs:Run",
    "Run": "sdk.runs:Run",
    "tool": "sdk.tool:tool",
    "Outcome": "tools.outcome:Outcome",
    "NotReady": "tools.failures:NotReady",
    "http_client": "sdk.http:http_client",
    "async_http_client": "sdk.http:async_http_client",
    "Sandbox": "sdk.sandbox:Sandbox",
    "Refusal": "core.errors:Refusal",
    "SetupError": "core.errors:SetupError",
    "search": "sdk.knowledge:search",
    "async_search": "sdk.knowledge:async_search",
    "prompt": "sdk.prompts:prompt",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'rienda' has no attribute {name!r}")
    from pkgutil import resolve_name

    globals()[name] = found = resolve_name(f"rienda.{_EXPORTS[name]}")
    return found


def __dir__() -> list[str]:
    return [*_EXPORTS, "__version__"]
