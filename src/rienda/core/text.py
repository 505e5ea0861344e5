"""Any value as text, for a model to read or a record to keep."""

from typing import Any

import msgspec


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return _encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        return repr(value)
