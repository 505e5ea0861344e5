"""A message's template, in Jinja's sandbox. A value is only ever written out, never read as a template."""

from collections.abc import Mapping
from typing import Any

import msgspec
from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rienda.wire.base import MAX_BODY_BYTES

MAX_EXPONENT = 1000


class _Null(StrictUndefined):
    """A variable that is given as null: false in an `if`, and missing anywhere else."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


def _as_text(value: Any) -> Any:
    """Anything but text is written as JSON, where Jinja would write Python."""
    if isinstance(value, str | Undefined):
        return value
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=_plain), indent=0).decode()


def _plain(value: Any) -> Any:
    """What a filter or a method gave, in JSON's terms. An undefined value raises its own error."""
    return str(value) if isinstance(value, str | Undefined) else list(value)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the order's items, not a method of dict."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and abs(right) > MAX_EXPONENT:
            raise SecurityError(f"an exponent is over {MAX_EXPONENT}")
        for text, times in ((left, right), (right, left)):
            if isinstance(text, str | list) and isinstance(times, int) and len(text) * times > MAX_BODY_BYTES:
                raise _too_large()
        return super().call_binop(context, operator, left, right)


def _too_large() -> SecurityError:
    return SecurityError(f"a message would be over {MAX_BODY_BYTES // 2**20} MB")


_sandbox = _Sandbox(undefined=StrictUndefined, finalize=_as_text, keep_trailing_newline=True)
_sandbox.globals = {name: _sandbox.globals[name] for name in ("range", "namespace")}
_sandbox.filters["tojson"] = lambda value, indent=0: msgspec.json.format(
    msgspec.json.encode(value, enc_hook=_plain), indent=indent
).decode()  # Jinja's own is for HTML, and escapes every accent and apostrophe


class Template:
    def __init__(self, source: str) -> None:
        """Raises ValueError, whose text continues a sentence about the template."""
        try:
            tree = _sandbox.parse(source)
            if list(meta.find_referenced_templates(tree)):
                raise ValueError("includes another template. A prompt file must hold all of its own text.")
            self.variables = frozenset(meta.find_undeclared_variables(tree))
            self._compiled = _sandbox.from_string(source)
        except TemplateSyntaxError as error:
            raise ValueError(f"is not a valid template: {error.message} (line {error.lineno} of its text).") from None
        except (RecursionError, SyntaxError):
            raise ValueError("is nested too deep.") from None

    def render(self, values: Mapping[str, Any]) -> str:
        given = {
            name: _Null(name=name) if values[name] is None else values[name] for name in self.variables & values.keys()
        }
        pieces, size = [], 0
        for piece in self._compiled.generate(given):
            if (size := size + len(piece)) > MAX_BODY_BYTES:
                raise _too_large()
            pieces.append(piece)
        return "".join(pieces)
