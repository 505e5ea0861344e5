"""`telemetry`."""

from rienda.policy.section import Section, Url


class Telemetry(Section, frozen=True):
    otlp_endpoint: Url | None = None
    phoenix: Url | None = None
    langfuse: Url | None = None
