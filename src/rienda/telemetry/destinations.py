"""Where traces go, and which: from `telemetry` in rienda.yaml, and from OpenTelemetry's standard variables."""

import logging
import os
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rienda import __version__
from rienda.core.errors import SetupError
from rienda.core.extras import require
from rienda.policy import Policy

TRACES_PATH = "/v1/traces"
LANGFUSE_PATH = "/api/public/otel"
TIMEOUT_MS = 10_000

log = logging.getLogger("rienda")


class Destination(NamedTuple):
    url: str
    headers: dict[str, str]
    grpc: bool = False
    gzip: bool = False
    timeout_s: float = TIMEOUT_MS / 1000
    certificate: str = ""  # a file of the authorities to trust

    @property
    def shown(self) -> str:
        """Without a password or a query, which may be secret."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Sampler(NamedTuple):
    share: float
    follows_parent: bool

    def takes(self, trace: bytes, parent_sampled: bool | None) -> bool:
        if self.follows_parent and parent_sampled is not None:
            return parent_sampled
        return int.from_bytes(trace[8:]) < self.share * 2**64


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp(option: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{option}") or _variable(f"OTEL_EXPORTER_OTLP_{option}")


def _pairs(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    return {unquote(name).strip(): unquote(value).strip() for name, equals, value in pairs if equals and name.strip()}


def _number(text: str, default: float) -> float:
    """The specification has a bad value logged and ignored."""
    try:
        return float(text or default)
    except ValueError:
        log.warning("Ignoring the value %r of an OTEL_ variable, which is not a number.", text)
        return default


def _ending_in(url: str, *paths: str) -> str:
    """The URL with this path, however much of it was typed."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    for each in reversed(paths):
        path = path.removesuffix(each)
    return parts._replace(path=path + "".join(paths)).geturl()


def _with_standard_options(url: str, grpc: bool = False) -> Destination:
    headers = {name.lower(): value for name, value in _pairs(_otlp("HEADERS")).items()}
    timeout_s = _number(_otlp("TIMEOUT"), TIMEOUT_MS) / 1000
    return Destination(url, headers, grpc, _otlp("COMPRESSION").lower() == "gzip", timeout_s, _otlp("CERTIFICATE"))


def _from_variables() -> list[Destination]:
    exporters = (_variable("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(",", " ").split()
    if not (url := _otlp("ENDPOINT")) or "otlp" not in exporters:
        return []
    try:
        require("tracing", "google", "opentelemetry", "grpc")
    except SetupError as error:  # the variables may be meant for another program, so they can't keep us from starting
        log.warning("No traces are sent to $OTEL_EXPORTER_OTLP_ENDPOINT. %s", error)
        return []
    if "://" not in url:
        url = f"{'http' if _otlp('INSECURE').lower() == 'true' else 'https'}://{url}"
    grpc = _otlp("PROTOCOL").lower() == "grpc"
    whole = grpc or _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return [_with_standard_options(url if whole else _ending_in(url, TRACES_PATH), grpc)]


def _otlp_endpoint(url: str) -> Destination:
    url = url if urlsplit(url).path.strip("/") else _ending_in(url, TRACES_PATH)
    # Headers that came with another endpoint are that one's credentials.
    return Destination(url, {}) if _otlp("ENDPOINT") else _with_standard_options(url)


def _phoenix(url: str) -> Destination:
    key = _variable("PHOENIX_API_KEY")
    return Destination(_ending_in(url, TRACES_PATH), {"authorization": f"Bearer {key}"} if key else {})


def _langfuse(policy: Policy, url: str) -> Destination:
    keys = _variable("LANGFUSE_PUBLIC_KEY"), _variable("LANGFUSE_SECRET_KEY")
    if not all(keys):
        policy.fail(("telemetry", "langfuse"), "needs $LANGFUSE_PUBLIC_KEY and $LANGFUSE_SECRET_KEY to be set.")
    headers = {"authorization": f"Basic {b64encode(':'.join(keys).encode()).decode()}"}
    return Destination(_ending_in(url, LANGFUSE_PATH, TRACES_PATH), headers | {"x-langfuse-ingestion-version": "4"})


def destinations(policy: Policy) -> list[Destination]:
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return []
    settings = policy.telemetry
    if settings.otlp_endpoint or settings.phoenix or settings.langfuse:
        require("tracing", "google", "opentelemetry", "grpc")
    found = [_otlp_endpoint(settings.otlp_endpoint)] if settings.otlp_endpoint else _from_variables()
    if settings.phoenix:
        found.append(_phoenix(settings.phoenix))
    if settings.langfuse:
        found.append(_langfuse(policy, settings.langfuse))
    return list({each.url: each for each in found}.values())


def resource() -> dict[str, str]:
    named = {"service.name": "OTEL_SERVICE_NAME", "openinference.project.name": "PHOENIX_PROJECT_NAME"}
    return (
        {"service.name": "rienda", "service.version": __version__}
        | _pairs(_variable("OTEL_RESOURCE_ATTRIBUTES"))
        | {attribute: value for attribute, name in named.items() if (value := _variable(name))}
    )


def sampler() -> Sampler:
    name = _variable("OTEL_TRACES_SAMPLER").lower() or "parentbased_always_on"
    shares = {"always_off": 0.0, "traceidratio": _number(_variable("OTEL_TRACES_SAMPLER_ARG"), 1)}
    return Sampler(shares.get(name.removeprefix("parentbased_"), 1), name.startswith("parentbased_"))
