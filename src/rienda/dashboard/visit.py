"""One request to the dashboard: who makes it, and the ways to answer it."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from rienda.core.errors import Refusal, bad_request
from rienda.core.outlet import Outlet
from rienda.core.run import Run
from rienda.gateway.exchange import Exchange
from rienda.services import Services
from rienda.store.keys import Key
from rienda.store.passes import VALID_FOR_S, Passes

Word = TypeVar("Word", bound=str)

MAX_FORM_BYTES = 16_384
MAX_FIELDS = 50

HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def fields_of(encoded: bytes) -> dict[str, str]:
    try:
        return dict(parse_qsl(encoded.decode(errors="replace"), max_num_fields=MAX_FIELDS))
    except ValueError:
        raise bad_request(f"A request has at most {MAX_FIELDS} fields.") from None


def link(path: str, **fields: object) -> str:
    query = urlencode({name: value for name, value in fields.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def identity_of(key: Key) -> str:
    """A revoked key's name may be used again, and its sessions must not come back with it."""
    return f"{key.name}/{key.created}"


@dataclass
class Visit:
    exchange: Exchange
    services: Services
    query: dict[str, str]
    session: str = ""
    admin: bool = False
    key: str = ""  # the admin key's name; "" for the one-time link

    @classmethod
    def of(cls, exchange: Exchange) -> "Visit":
        return cls(exchange, exchange.services, fields_of(exchange.scope["query_string"]))

    @property
    def _cookie_name(self) -> str:
        """Browsers share cookies between ports, and two gateways on one host mustn't sign each other out."""
        return f"rienda_{self.services.secret.derive('cookie')[:4].hex()}"

    async def identify(self) -> None:
        """By a session's cookie, else by a key in a header."""
        services, headers = self.services, self.exchange.headers
        cookies = dict(pair.strip().partition("=")[::2] for pair in headers.get("cookie", "").split(";"))
        token = cookies.get(self._cookie_name, "")
        if token and (identity := await services.store(Passes).session_key(token, services.now())) is not None:
            keys = [key for key in await services.keys.all() if identity_of(key) == identity and not key.revoked]
            if keys or not identity:
                self.session, self.admin, self.key = token, True, keys[0].name if keys else ""
                return
        if not headers.keys().isdisjoint(("authorization", "x-api-key", "x-rienda-key")):
            caller = await self.exchange.caller()
            self.admin, self.key = caller.admin, caller.key

    @property
    def form_token(self) -> str:
        """What only a page of this session can know."""
        return hmac.new(self.services.secret.derive("forms"), self.session.encode(), "sha256").hexdigest()

    async def form(self) -> dict[str, str]:
        """The posted fields, if one of our own pages posted them."""
        headers = self.exchange.headers
        if site := headers.get("sec-fetch-site"):
            ours = site == "same-origin"
        else:
            ours = "origin" not in headers or urlsplit(headers["origin"]).netloc == headers.get("host")
        if len(body := await self.exchange.body()) > MAX_FORM_BYTES:
            raise Refusal(413, "request_too_large", f"A form is at most {MAX_FORM_BYTES:,} bytes.")
        fields = fields_of(body)
        if not ours or (
            self.session and not hmac.compare_digest(fields.get("token", "").encode(), self.form_token.encode())
        ):
            raise Refusal(403, "cross_site", "This request did not come from the dashboard. Reload it and try again.")
        return fields

    def choice(self, name: str, choices: Collection[Word], default: str) -> Word:
        for choice in choices:
            if choice == self.query.get(name, default):
                return choice
        raise bad_request(f"`{name}` must be one of {', '.join(choices)}.")

    def number(self, name: str, default: int) -> int:
        text = self.query.get(name, str(default))
        if not (text.isdecimal() and len(text) <= 19 and int(text) < 2**63):
            raise bad_request(f"`{name}` must be a whole number.")
        return int(text)

    async def run(self, fields: dict[str, str]) -> Run:
        """A link without a key finds the run too, if only one key has that name."""
        runs = await self.services.runs.named(fields.get("id", ""))
        found = [run for run in runs if run.owner == fields.get("key", "")] or ([] if "key" in fields else runs)
        if len(found) != 1:
            raise Refusal(404, "run_not_found", "There is no such run. Search for it among the runs.")
        return found[0]

    async def respond(self, body: bytes, kind: str, status: int = 200, **headers: str) -> None:
        own = {name.replace("_", "-"): value for name, value in headers.items()}
        await Outlet(self.exchange).whole(status, body, HEADERS | {"content-type": kind} | own)

    async def redirect(self, location: str, session: str | None = None) -> None:
        """With `session`, sets the cookie, or clears it if that is empty."""
        headers = {"location": location}
        if session is not None:
            sent = self.exchange.headers
            secure = sent.get("origin", "").startswith("https:") or sent.get("x-forwarded-proto") == "https"
            life = VALID_FOR_S["session"] if session else 0
            cookie = f"{self._cookie_name}={session}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax"
            headers["set_cookie"] = cookie + "; Secure" * secure
        await self.respond(b"", "text/plain", 303, **headers)
