"""Who is calling, and in which run. All of it comes from headers and the URL, never from a body."""

import re
from urllib.parse import unquote, urlsplit

from rienda.core.call import Caller
from rienda.core.errors import Refusal, bad_request
from rienda.core.rates import per_minute
from rienda.store.keys import PREFIX, Key, Keys

MAX_PARENTS = 64
MAX_USER_LENGTH = 256

_RUN_ID = re.compile(r"[^\x00-\x1f\x7f/,]{1,200}").fullmatch
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE).fullmatch
_DELEGATED = ("x-rienda-user", "x-rienda-department", "x-rienda-clearance")


def run_id(text: str) -> str:
    if not _RUN_ID(text):
        raise bad_request("A run's name is 1 to 200 characters, with no slash, comma or control character.")
    return text


class Doorkeeper:
    def __init__(self, keys: Keys, needs_key: bool, loopback: bool, confined_to: Caller | None = None) -> None:
        """With `confined_to`, every call is that caller's, in its run or in a sub-agent's of it."""
        self._keys, self._loopback, self.confined_to = keys, loopback, confined_to
        self.needs_key = needs_key

    def check_origin(self, headers: dict[str, str]) -> None:
        """Where no key is needed, a web page that the user has open must not be able to spend their money."""
        if self.needs_key:
            return
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if self._loopback and not _LOOPBACK_HOST(host):
            message = "Without `auth: keys`, Rienda answers only to localhost, and this request's Host is another."
            raise Refusal(403, "foreign_host", message)
        if origin is not None and urlsplit(origin).netloc.lower() != host.lower():
            raise Refusal(
                403, "foreign_origin", "Without `auth: keys`, Rienda refuses requests from other sites' pages."
            )

    async def admit(self, headers: dict[str, str], url_run: str = "") -> Caller:
        passed = headers.copy()
        token = _take_key(passed)
        key = await self._keys.find(token) if token else None
        if token and not key:
            raise Refusal(401, "invalid_api_key", "This Rienda key is unknown or revoked.")
        if not key and self.needs_key:
            message = "This gateway needs a Rienda key (rk-…), as a Bearer token, in x-api-key or in x-rienda-key."
            raise Refusal(401, "invalid_api_key", message)
        caller = Caller(headers=passed)
        if key:
            caller.key, caller.department, caller.clearance = key.name, key.department, key.clearance
            caller.admin, caller.daily_cost = key.admin, key.daily_cost
            caller.per_minute = per_minute(key.requests_per_minute, key.tokens_per_minute)
        if not headers.keys().isdisjoint(_DELEGATED):
            _act_for_user(caller, key, headers)
        self._name_run(caller, headers, url_run)
        return caller

    def _name_run(self, caller: Caller, headers: dict[str, str], url_run: str) -> None:
        """A run named in a header is a sub-agent of the URL's, so an agent can't name its way out of a budget."""
        own, parents = headers.get("x-rienda-run", "").strip() or url_run, headers.get("x-rienda-parent-run")
        above = [name.strip() for name in parents.split(",")] if parents else []
        if not own and (session := headers.get("x-claude-code-session-id") or headers.get("session-id")):
            caller.session = run_id(session)
            if agent := headers.get("x-claude-code-agent-id"):
                caller.session, above = run_id(f"{session}.{agent}"), [session, *above]
        if outer := self.confined_to:
            caller.key, caller.daily_cost, caller.upstreams, caller.admin = (
                outer.key,
                outer.daily_cost,
                outer.upstreams,
                False,
            )
            own, above = own or outer.run_id, [*above, url_run, outer.run_id]
        if own or above:
            if len(above) > MAX_PARENTS:
                raise bad_request(f"x-rienda-parent-run names more than {MAX_PARENTS} runs.")
            caller.run_id = own and run_id(own)
            caller.parents = tuple([run_id(name) for name in dict.fromkeys([*above, url_run]) if name and name != own])


def _take_key(headers: dict[str, str]) -> str:
    """The Rienda key, which is taken out of every header that has it, so that it never goes upstream."""
    token = headers.pop("x-rienda-key", "").strip()
    for name in ("authorization", "x-api-key", "api-key"):
        if (value := headers.get(name)) and (value := value.rpartition(" ")[2]).startswith(PREFIX):
            token = token or value
            del headers[name]
    return token


def _act_for_user(caller: Caller, key: Key | None, headers: dict[str, str]) -> None:
    if not key or not key.delegate:
        raise Refusal(
            403, "not_a_delegate", "Only a key made with --delegate may name an end user, department or clearance."
        )
    user, department, clearance = (unquote(headers.get(name, "")).strip() for name in _DELEGATED)
    if len(user) > MAX_USER_LENGTH or len(department) > MAX_USER_LENGTH:
        raise bad_request(f"x-rienda-user and x-rienda-department are at most {MAX_USER_LENGTH} characters.")
    if clearance and not re.fullmatch(r"[0-9]{1,9}", clearance):
        raise bad_request("x-rienda-clearance must be a whole number, from 0.")
    act_for(caller, key, user, department, int(clearance or 0))


def act_for(caller: Caller, key: Key | Caller, user: str, department: str, clearance: int) -> None:
    """The end user gets what is stated and no more, and never more than the key has."""
    if department and key.department and department.casefold() != key.department.casefold():
        raise Refusal(403, "beyond_key", f"This key acts only for the department {key.department}.")
    caller.user, caller.department, caller.admin = user, key.department or department, False
    caller.clearance = None if key.clearance is None else min(clearance, key.clearance)
