"""Turns a page's facts into HTML. Everything is escaped, so what an agent wrote stays text."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from xxhash import xxh3_64_hexdigest

from rienda.core.money import Nano, dollars, show_money
from rienda.core.run import Run
from rienda.dashboard.visit import link
from rienda.telemetry.breakeven import show_number
from rienda.telemetry.tables import show_share

HERE = Path(__file__).parent
KINDS = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml", ".txt": "text/plain"}


class Page(NamedTuple):
    template: str
    facts: dict[str, Any]
    status: int = 200


class Asset(NamedTuple):
    body: bytes
    kind: str
    version: str


@cache
def assets() -> dict[str, Asset]:
    """By file name. A request can only pick one of these, never a path."""
    bodies = {path: path.read_bytes() for path in (HERE / "static").rglob("*") if path.suffix in KINDS}
    return {
        path.name: Asset(body, f"{KINDS[path.suffix]}; charset=utf-8", xxh3_64_hexdigest(body)[:8])
        for path, body in bodies.items()
    }


def run_link(run_id: str, key: str, **fields: object) -> str:
    return link("/dashboard/run", id=run_id, key=key, **fields)


def _money(amount: Nano) -> str:
    return f"${dollars(amount):,.2f}" if amount >= 10**8 else show_money(amount)


def _span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _compact(count: float) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return f"{count:.0f}"


def _exact(arguments: str) -> str:
    """Indented, and with invisible characters spelt out: a person approves what they can see."""
    try:
        arguments = msgspec.json.format(arguments, indent=2)
    except (msgspec.DecodeError, RecursionError):
        arguments = arguments.strip()
    return "".join([each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in arguments])


def _used(run: Run) -> float:
    return min(run.spent / run.cap, 1) if run.cap else 0


_environment = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {
    "link": link,
    "run_link": run_link,
    "asset": lambda name: f"/dashboard/static/{name}?v={assets()[name].version}",
}
_environment.filters |= {
    "money": _money,
    "cents": lambda amount: "< $0.01" if 0 < amount < 10**7 else f"${dollars(amount):,.2f}",
    "span": _span,
    "compact": _compact,
    "exact": _exact,
    "used": _used,
    "share": show_share,
    "number": show_number,
    "count": "{:,}".format,
    "percent": lambda share: f"{share * 100:.2f}%",
    "iso": lambda at: datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds"),
    "json": lambda value: msgspec.json.encode(value).decode(),
}


def render(template: str, facts: dict[str, Any]) -> bytes:
    return _environment.get_template(f"{template}.html").render(facts).encode()
