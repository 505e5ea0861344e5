"""A client that points at a Rienda gateway. The gateway guards its calls, and the SDK keeps the run's limits in step.

With one ledger between them there is nothing to do but name the run. With two, each side's cost limit is the run's
own less what the other has spent.
"""

import asyncio
import logging
import re
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import aiohttp
import httpx2
import msgspec
from msgspec.structs import replace
from yarl import URL

from rienda.core.call import Caller
from rienda.core.memo import Memo
from rienda.core.outlet import Sink
from rienda.gateway.own_run import Asked, Left, Told, ledger_of
from rienda.policy.models import BUILT_IN
from rienda.providers.proxy import proxy_for
from rienda.services import Services
from rienda.store.keys import PREFIX

if TYPE_CHECKING:
    from rienda.sdk.runs import Run

ASK_S = 5
REMEMBERED_S, UNREACHABLE_S = 3600, 5

_GATEWAY_URL = re.compile(r"(.*?)(/runs/[^/]+)?/v1").fullmatch
_HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "content-encoding"}

log = logging.getLogger("rienda")


class Gateways:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._providers = {
            each.base_url.rstrip("/") for each in (*BUILT_IN.values(), *services.policy.providers.values())
        }
        self._known: Memo[str, tuple[float, bool]] = Memo(256)
        self._proxy_for = lru_cache(256)(proxy_for)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=ASK_S),
        )
        services.closing.push_async_callback(self._session.close)

    def _request(
        self, method: str, url: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        address, proxy = URL(url, encoded=True), self._proxy_for(url)
        return self._session.request(
            method, address, data=body or None, headers=headers, allow_redirects=False, proxy=proxy
        )

    async def is_gateway(self, base_url: str) -> bool:
        """An address that is no known provider's is asked, with no credentials."""
        if base_url in self._providers or not (root := _root(base_url)):
            return False
        if not (known := self._known.get(root)) or known[0] < monotonic():
            known = monotonic() + UNREACHABLE_S, False
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(ASK_S), self._request("GET", f"{root}/health") as health:
                    is_ours = b'"service":"rienda"' in await health.content.read(1024)
                    known = monotonic() + (REMEMBERED_S if health.status < 502 else UNREACHABLE_S), is_ours
            self._known.put(root, known)
        return known[1]

    async def relay(
        self, base_url: str, request: httpx2.Request, caller: Caller, run: "Run | None", sink: Sink
    ) -> None:
        headers = {name: value for name, value in request.headers.items() if name not in _HOP_BY_HOP}
        if run:
            headers |= _naming(caller, headers)
        try:
            if run:
                await self._keep_in_step(base_url, headers, run)
            try:
                await self._pass_on(request, headers, sink)
            finally:
                if run and _root(base_url) not in run.shares_ledger_with:
                    await _to_its_end(self._try_to_keep_in_step(base_url, headers, run))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise httpx2.NetworkError(f"The gateway at {request.url.netloc.decode()} failed: {error}") from error
        await sink.write(b"", True)

    async def _pass_on(self, request: httpx2.Request, headers: dict[str, str], sink: Sink) -> None:
        async with self._request(request.method, str(request.url), request.content, headers) as response:
            kept = {name: value for name, value in response.headers.items() if name.lower() not in _HOP_BY_HOP}
            await sink.start(response.status, kept)
            async for data in response.content.iter_any():
                await sink.write(data, False)

    async def _try_to_keep_in_step(self, base_url: str, headers: dict[str, str], run: "Run") -> None:
        try:
            await self._keep_in_step(base_url, headers, run)
        except (aiohttp.ClientError, TimeoutError) as error:  # the next call catches up, or is refused
            log.warning("Could not read what run %s has spent at the gateway: %s", run.id, error)

    async def _keep_in_step(self, base_url: str, headers: dict[str, str], run: "Run") -> None:
        """Tells the gateway what is left, and books what it has spent, unless its ledger is ours."""
        runs, root = run.lineage(), _root(base_url)
        if root in run.shares_ledger_with:
            return
        left = {each.id: await self._left(each, root) for each in runs}
        asked = msgspec.json.encode(Asked(ledger_of(self._services, run.ref.owner), left))
        async with asyncio.timeout(2 * ASK_S), self._request("POST", f"{base_url}/run", asked, headers) as response:
            if response.status in (401, 403):  # so will the call itself be, in its own protocol's words
                return
            response.raise_for_status()
            told = msgspec.json.decode(await response.read(), type=Told)
        if told.same_ledger:
            run.shares_ledger_with.add(root)
            return
        for each in runs:
            each.spent_elsewhere[root] = max(told.spent.get(each.id, 0), each.spent_elsewhere.get(root, 0))
            if each.limits.cost is not None:
                cost = max(each.limits.cost - sum(each.spent_elsewhere.values()), 0)
                await self._services.ledger.open(replace(each.ref, limits=replace(each.limits, cost=cost)))

    async def _left(self, run: "Run", root: str) -> Left:
        account, own = await run.account(), run.limits
        left = Left(tool_calls=own.tool_calls, steps=own.steps)
        if own.cost is not None:
            spent = account.spent + account.held + sum(run.spent_elsewhere.values()) - run.spent_elsewhere.get(root, 0)
            left.cost = max(own.cost - spent, 0)
        if own.deadline_ms is not None:
            used_s = self._services.now() - account.started - account.extra_seconds
            left.ms = max(own.deadline_ms - round(used_s * 1000), 0)
        return left


def _root(base_url: str) -> str:
    """The gateway's own address, or nothing if this can't be a gateway's base URL."""
    parts = _GATEWAY_URL(base_url)
    return parts[1] if parts else ""


async def _to_its_end(work: Coroutine[Any, Any, None]) -> None:
    """A client hangs up as soon as it has read a stream's last event, and then asks what the run has cost."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        await task


def _naming(caller: Caller, headers: dict[str, str]) -> dict[str, str]:
    """A run that the client names itself becomes a sub-agent. Only a Rienda key can speak for an end user."""
    own, *above = dict.fromkeys(filter(None, [headers.get("x-rienda-run"), caller.run_id, *caller.parents]))
    naming = {"x-rienda-run": own, "x-rienda-parent-run": ",".join(above)}
    if caller.user and any(PREFIX in headers.get(name, "") for name in ("authorization", "x-api-key", "x-rienda-key")):
        naming |= {
            "x-rienda-user": quote(caller.user),
            "x-rienda-department": quote(caller.department),
            "x-rienda-clearance": str(caller.clearance or ""),
        }
    return {name: value for name, value in naming.items() if value}
