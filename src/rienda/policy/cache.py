"""`cache`, and a model's `cache` and `route`."""

from typing import Literal

from rienda.policy.section import Section, Share

ModelCache = Literal["off", "exact", "semantic"]


class Cache(Section, frozen=True):
    pass


class Route(Section, frozen=True):
    strong: str
    weak: str
    strong_share: Share = 0.3
