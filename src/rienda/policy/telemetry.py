"""`telemetry`."""

from typing import Annotated

from msgspec import Meta

from rienda.policy.section import Section, Url


class Telemetry(Section, frozen=True):
    otlp_endpoint: Url | None = None
    phoenix: Url | None = None
    langfuse: Url | None = None
    review_sample: Annotated[int, Meta(ge=0, le=1000)] = 0  # masked texts kept a day, for the weekly report
