"""`cache`, and a model's `cache` and `route`."""

from typing import Annotated, Literal

from msgspec import Meta

from rienda.policy.section import BadSetting, Positive, Section, Share

ModelCache = Literal["off", "exact", "semantic"]


class Cache(Section, frozen=True):
    ttl_seconds: Positive = 86_400
    max_entries: Positive = 100_000
    max_megabytes: Positive = 500
    max_error_rate: Annotated[float, Meta(gt=0, le=0.2)] = 0.01
    audit_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.04
    threshold: Share | None = None  # a fixed cosine, in place of what the cache learns


class Route(Section, frozen=True):
    strong: str
    weak: str
    strong_share: Share = 0.3
    router: str | None = None  # a file from `rienda router train`

    def __post_init__(self) -> None:
        if self.strong == self.weak:
            raise BadSetting(("weak",), "is the same model as `strong`, so there is nothing to choose.")
