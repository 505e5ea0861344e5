"""`providers` and `models`."""

import re
from typing import Literal
from urllib.parse import urlsplit

from rienda.core.money import Price, Rates
from rienda.policy.cache import ModelCache, Route
from rienda.policy.evals import Shadow
from rienda.policy.section import BadSetting, Dollars, Positive, Section, Url

Protocol = Literal["chat", "responses", "messages", "embeddings"]

_ROUTE = re.compile(r"(/chat/completions|(?<=/v1)/(responses|messages|embeddings))/?$").search
_VARIABLE = re.compile(r"[A-Za-z_]\w*").fullmatch


class Provider(Section, frozen=True):
    base_url: Url
    api_key_env: str | None = None
    self_hosted: bool = False
    protocols: tuple[Protocol, ...] = ("chat", "responses", "messages", "embeddings")

    def __post_init__(self) -> None:
        try:
            url = urlsplit(self.base_url)
            _ = url.port
        except ValueError:  # whose message may quote a password
            raise BadSetting(("base_url",), "has a host or a port that is not valid.") from None
        if route := _ROUTE(url.path):
            raise BadSetting(("base_url",), f"must end before {route[0]}: Rienda adds the route by itself.")
        if self.api_key_env and not _VARIABLE(self.api_key_env):
            problem = "must be the name of an environment variable, such as OPENAI_API_KEY: no `$`, and not the key."
            raise BadSetting(("api_key_env",), problem)
        if not self.protocols:
            raise BadSetting(("protocols",), "is empty. Name some, or leave it out for all of them.")


BUILT_IN = {
    "openai": Provider(
        base_url="https://api.openai.com/v1",
        api_key_env="OPENAI_API_KEY",
        protocols=("chat", "responses", "embeddings"),
    ),
    "anthropic": Provider(
        base_url="https://api.anthropic.com/v1", api_key_env="ANTHROPIC_API_KEY", protocols=("messages", "chat")
    ),
}


class ModelPrice(Section, frozen=True):
    """Dollars per million tokens; `searches` per thousand."""

    input: Dollars
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    audio_input: Dollars | None = None
    audio_output: Dollars | None = None
    searches: Dollars | None = None

    def rates(self) -> Rates:
        """A rate that isn't given is taken at the most that providers ask, so that no bill is understated."""

        def given(rate: float | None, otherwise: float) -> float:
            return otherwise if rate is None else rate

        return Rates(
            self.input,
            self.output or 0,
            given(self.cache_read, self.input),
            given(self.cache_write, self.input * 1.25),
            given(self.cache_write_1h, self.input * 2),
            given(self.audio_input, self.input),
            given(self.audio_output, self.output or 0),
            given(self.searches, 10),
        )

    def price(self) -> Price:
        return Price.flat(self.rates())


class Model(Section, frozen=True):
    provider: str | None = None
    name: str | None = None
    price: ModelPrice | None = None
    max_output_tokens: Positive | None = None
    timeout_ms: Positive = 600_000
    fallback: tuple[str, ...] = ()
    cache: ModelCache = "off"
    route: Route | None = None
    shadow: Shadow | None = None

    def others(self) -> list[tuple[str, str]]:
        """(setting, model) of each other model that may be sent this one's requests."""
        routed = [self.route.strong, self.route.weak] if self.route else []
        shadowed = [self.shadow.model] if self.shadow and self.shadow.model else []
        named = {"fallback": self.fallback, "route": routed, "shadow": shadowed}
        return [(setting, model) for setting, models in named.items() for model in models]
