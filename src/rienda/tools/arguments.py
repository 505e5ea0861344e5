"""A call's arguments as JSON: what is hashed, and what an approver reads."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

KEY = "idempotency_key"

_Parameter = inspect.Parameter
_SCALARS = {"integer": int, "number": float, "boolean": bool}


def _plain(value: Any) -> Any:
    """The same after a restart, so never an address."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "tolist"):  # an array's repr leaves items out
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | int | float):  # a subclass
        return json.loads(json.dumps(value))
    if " at 0x" not in (shown := repr(value)):
        return shown
    public = {name: each for name, each in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return {
        type(value).__qualname__: {name: each for name, each in public.items() if isinstance(each, str | int | float)}
    }


_encode = msgspec.json.Encoder(enc_hook=_plain, order="sorted").encode


def as_json(arguments: Mapping[str, Any]) -> bytes:
    try:
        return _encode(arguments)
    except (TypeError, ValueError, RecursionError):  # keys that aren't text, a cycle, or half a surrogate pair
        return _encode({name: _or_repr(value) for name, value in arguments.items()})


def _or_repr(value: object) -> object:
    try:
        return msgspec.json.decode(json.dumps(value, default=_plain))
    except (TypeError, ValueError, RecursionError):
        return ascii(value)


def as_understood(arguments: Mapping[str, Any], properties: Mapping[str, Any]) -> bytes:
    """What a tool with this JSON schema will make of a model's arguments, which may be spelt in several ways."""
    understood = dict(arguments)
    for name, schema in properties.items():
        if name not in understood or not isinstance(schema, dict):
            continue
        value, kinds = understood[name], _kinds(schema)
        if isinstance(value, str) and "string" not in kinds:  # validators take "5" for 5
            for kind in filter(None, map(_SCALARS.get, kinds)):
                with suppress(msgspec.ValidationError):
                    value = understood[name] = msgspec.convert(value, kind, strict=False)
        if value == schema.get("default"):
            del understood[name]
    return as_json(understood)


def _kinds(schema: dict[str, Any]) -> list[str]:
    stated = [each.get("type") for each in (schema, *schema.get("anyOf", ())) if isinstance(each, dict)]
    return [str(kind) for each in stated for kind in (each if isinstance(each, list) else [each])]


class Parameters:
    """Names a call's arguments, so that it is the same call however they were passed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        whole = inspect.signature(function)
        self.takes_key = KEY in whole.parameters
        shown = [each for each in whole.parameters.values() if each.name != KEY]
        self.shown = whole.replace(parameters=shown)  # a model must not be offered the key
        by_position = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        self._names = [each.name for each in shown if each.kind in by_position]
        positions = [each.name for each in whole.parameters.values() if each.kind in by_position]
        self._key_at = positions.index(KEY) if KEY in positions else None
        self._defaults = {each.name: each.default for each in shown if each.default is not each.empty}
        self._receiver = self._names[0] if self._names[:1] in (["self"], ["cls"]) else None
        self.defaults: dict[str, Any] = msgspec.json.decode(as_json(self._defaults))

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = {**self._defaults, **kwargs}
        named.update(zip(self._names, args))  # noqa: B905 (the keyword costs more than the rest of this line)
        if len(args) > len(self._names):
            named["*"] = args[len(self._names) :]
        if self._receiver:  # an object's state changes between two calls that are the same call
            named.pop(self._receiver, None)
        return named

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], key: str) -> Any:
        """A key that the caller has chosen is kept."""
        if not self.takes_key:
            return function(*args, **kwargs)
        if self._key_at is not None and len(args) > self._key_at:
            return function(*args[: self._key_at], key, *args[self._key_at :], **kwargs)
        return function(*args, **kwargs | {KEY: kwargs.get(KEY) or key})
