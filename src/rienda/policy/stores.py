"""`stores`."""

from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from rienda.policy.section import BadSetting, Positive, Section

VectorsUrl = Annotated[
    str,
    Meta(
        pattern=r"^((rediss?|qdrants?)://[^\s/]|qdrant\+local:.)",
        description="redis://HOST:PORT, qdrant://HOST:PORT (rediss or qdrants for TLS), or qdrant+local:FOLDER",
    ),
]
StateUrl = Annotated[
    str,
    Meta(
        pattern=r"^rediss?://([^\s/?#]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[0-9]{0,4})?$",
        description="redis://HOST:PORT, or rediss:// for TLS, with USER:PASSWORD@ and /DATABASE if needed",
    ),
]
ReceiptsUrl = Annotated[
    str,
    Meta(
        pattern=r"^clickhouses?://([^\s/?#:]*(:[^\s/?#]*)?@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[\w-]*)?$",
        description="clickhouse://HOST:8123, or clickhouses:// for TLS, with USER:PASSWORD@ and /DATABASE if needed",
    ),
]


class Stores(Section, frozen=True):
    state: StateUrl | None = None  # with none, it is kept in the data folder
    state_password_env: str | None = None
    state_days: Positive = 7  # how long Redis keeps an idle conversation, and its run if that has no name
    receipts: ReceiptsUrl | None = None  # with none, each data folder has only its own
    receipts_password_env: str | None = None
    vectors: VectorsUrl | None = None  # with none, they are kept in the data folder

    @property
    def state_seconds(self) -> int:
        return self.state_days * 86_400

    def __post_init__(self) -> None:
        for name, url in ("state", self.state), ("receipts", self.receipts):
            try:
                _ = urlsplit(url or "").port
            except ValueError:
                raise BadSetting((name,), "needs a port from 1 to 65535.") from None
