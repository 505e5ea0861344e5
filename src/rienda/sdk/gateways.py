"""A client that points at a Rienda gateway. The gateway guards its calls, and the SDK keeps the run's limits in step.

With one ledger between them there is nothing to do but name the run. With two, each side's cost limit is the run's
own less what the other has spent.
"""

import asyncio
import logging
import re
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING
from urllib.parse import quote

import aiohttp
import httpx2
import msgspec
from yarl import URL

from rienda.core.call import Caller
from rienda.core.memo import Memo
from rienda.gateway.exchange import Send
from rienda.gateway.own_run import Asked, Left, Told, ledger_of
from rienda.policy.models import BUILT_IN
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
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=ASK_S),
            trust_env=True,
        )
        services.closing.push_async_callback(self._session.close)

    async def is_gateway(self, base_url: str) -> bool:
        """An address that is no known provider's is asked, with no credentials."""
        if base_url in self._providers or not (parts := _GATEWAY_URL(base_url)):
            return False
        root = parts[1]
        if not (known := self._known.get(root)) or known[0] < monotonic():
            known = monotonic() + UNREACHABLE_S, False
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(ASK_S), self._session.get(f"{root}/health", allow_redirects=False) as health:
                    is_ours = b'"service":"rienda"' in await health.content.read(1024)
                    known = monotonic() + (REMEMBERED_S if health.status < 502 else UNREACHABLE_S), is_ours
            self._known.put(root, known)
        return known[1]

    async def relay(
        self,
        base_url: str,
        request: httpx2.Request,
        caller: Caller,
        run: "Run | None",
        send: Send,
        hung_up: asyncio.Event,
    ) -> None:
        headers = {name: value for name, value in request.headers.items() if name not in _HOP_BY_HOP}
        if run:
            headers |= _naming(caller, headers)
        try:
            apart = run and not await self._in_step(base_url, headers, run)
            passing = asyncio.create_task(self._pass_on(request, headers, send))
            watcher = asyncio.create_task(hung_up.wait())
            watcher.add_done_callback(lambda _: passing.cancel())
            try:
                await asyncio.wait([passing])
            finally:
                watcher.cancel()
            if run and apart:
                try:
                    await self._in_step(base_url, headers, run)
                except (aiohttp.ClientError, TimeoutError) as error:  # the next call catches up, or is refused
                    log.warning("Could not read what run %s has spent at the gateway: %s", run.id, error)
            if not passing.cancelled():
                passing.result()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise httpx2.NetworkError(f"The gateway at {request.url.netloc.decode()} failed: {error}") from error

    async def _pass_on(self, request: httpx2.Request, headers: dict[str, str], send: Send) -> None:
        url = URL(str(request.url), encoded=True)
        async with self._session.request(
            request.method, url, data=request.content or None, headers=headers, allow_redirects=False
        ) as response:
            kept = [pair for pair in response.raw_headers if pair[0].lower().decode() not in _HOP_BY_HOP]
            await send({"status": response.status, "headers": kept})
            async for data in response.content.iter_any():
                await send({"body": data})

    async def _in_step(self, base_url: str, headers: dict[str, str], run: "Run") -> bool:
        """Tells the gateway what is left, and books what it has spent. Returns whether its ledger is ours."""
        runs, root = run.lineage(), base_url.partition("/runs/")[0].removesuffix("/v1")
        if root in run.shares_ledger_with:
            return True
        asked = Asked(
            ledger_of(self._services, run.ref.owner), {each.id: await self._left(each, root) for each in runs}
        )
        async with (
            asyncio.timeout(2 * ASK_S),
            self._session.post(
                f"{base_url}/run", data=msgspec.json.encode(asked), headers=headers, allow_redirects=False
            ) as response,
        ):
            if response.status in (401, 403):  # so will the call itself be, in its own protocol's words
                return True
            response.raise_for_status()
            told = msgspec.json.decode(await response.read(), type=Told)
        if told.same_ledger:
            run.shares_ledger_with.add(root)
        for each in () if told.same_ledger else runs:
            each.spent_elsewhere[root] = max(told.spent.get(each.id, 0), each.spent_elsewhere.get(root, 0))
            if each.limits.cost is not None:
                own = msgspec.structs.replace(
                    each.limits, cost=max(each.limits.cost - sum(each.spent_elsewhere.values()), 0)
                )
                await self._services.ledger.open(msgspec.structs.replace(each.ref, limits=own))
        return told.same_ledger

    async def _left(self, run: "Run", root: str) -> Left:
        account, own = await run.account(), run.limits
        left = Left(tool_calls=own.tool_calls, steps=own.steps)
        if own.cost is not None:
            spent = account.spent + account.held + sum(run.spent_elsewhere.values()) - run.spent_elsewhere.get(root, 0)
            left.cost = max(own.cost - spent, 0)
        if own.deadline_ms is not None:
            left.ms = max(
                own.deadline_ms - round((self._services.now() - account.started - account.extra_seconds) * 1000), 0
            )
        return left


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
