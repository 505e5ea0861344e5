"""`stores`."""

from typing import Annotated

from msgspec import Meta

from rienda.policy.section import Section

VectorsUrl = Annotated[
    str,
    Meta(
        pattern=r"^((rediss?|qdrants?)://[^\s/]|qdrant\+local:.)",
        description="redis://HOST:PORT, qdrant://HOST:PORT (rediss or qdrants for TLS), or qdrant+local:FOLDER",
    ),
]


class Stores(Section, frozen=True):
    vectors: VectorsUrl | None = None  # with none, they are kept in the data folder
