"""Before a Redis gets the ledger: that it keeps what it is given, and which secret is in use."""

import asyncio
import os
from contextlib import suppress
from typing import NoReturn

from rienda.core.errors import Refusal
from rienda.core.hashing import Secret
from rienda.policy import Policy
from rienda.store import folder
from rienda.store.redis.link import Address, Link
from rienda.store.redis.names import SECRET
from rienda.store.redis.state import link_for

OLDEST_VERSION = 7


def _fail(policy: Policy, problem: str) -> NoReturn:
    policy.fail(("stores", "state"), problem)


async def _info(link: Link, node: Address) -> dict[str, str]:
    lines = (await link.ask("INFO", node=node)).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def _faults(info: dict[str, str]) -> list[str]:
    faults = []
    if int(info["redis_version"].split(".")[0]) < OLDEST_VERSION:
        faults.append(f"It is version {info['redis_version']}: upgrade it to {OLDEST_VERSION} or later.")
    if info["role"] != "master":
        faults.append("It is a replica: name its primary.")
    if (eviction := info["maxmemory_policy"]) != "noeviction":
        faults.append(f"It may evict keys ({eviction}): set `maxmemory-policy noeviction`.")
    if info["aof_enabled"] != "1" and info["connected_slaves"] == "0":
        faults.append("It has neither an append-only file nor a replica: set `appendonly yes`, or add a replica.")
    return faults


async def inspect(policy: Policy, link: Link) -> list[Address]:
    """Refuses a Redis that can't be reached, or that could lose the ledger. Returns its primaries."""
    vectors = policy.stores.vectors or "qdrant+local"
    for name, model in policy.models.items():
        if model.cache == "semantic" and vectors.startswith("qdrant+local"):
            problem = "is `semantic`, and with `stores.state` replicas must share its vectors too."
            policy.fail(("models", name, "cache"), f"{problem} Set `stores.vectors` to a server; this Redis will do.")
    try:
        nodes = [link.home]
        if (await _info(link, link.home)).get("cluster_enabled") == "1":
            ranges = await link.ask("CLUSTER", "SLOTS", node=link.home)
            nodes = sorted({((each[2][0] or b"").decode() or link.home[0], each[2][1]) for each in ranges})
        for host, port in nodes:
            if faults := _faults(await _info(link, (host, port))):
                _fail(policy, f"names a Redis ({host}:{port}) that could lose the ledger. {' '.join(faults)}")
    except Refusal as outage:
        cause = outage.message.partition("Redis: ")[2]
        _fail(policy, f"names a Redis ({link.home[0]}:{link.home[1]}) that can't be used: {cause}")
    return nodes


async def agree_on_secret(policy: Policy, link: Link, own: str) -> Secret:
    """The first replica's secret is everyone's. From $RIENDA_SECRET, Redis gets only a proof of it."""

    def proof(text: str) -> str:
        return f"proof:{folder.secret_from(text).derive('replicas').hex()}"

    is_given = bool(os.environ.get("RIENDA_SECRET"))
    offer = proof(own) if is_given else f"text:{own}"
    agreed = (await link.ask("GET", SECRET) or await link.ask("SET", SECRET, offer, "NX", "GET") or b"").decode()
    if agreed.startswith("text:") and not is_given:
        return folder.secret_from(agreed.removeprefix("text:"))
    if agreed not in ("", proof(own), f"text:{own}"):
        fix = "Unset $RIENDA_SECRET here" if agreed.startswith("text:") else "Give this one their $RIENDA_SECRET"
        _fail(policy, f"names a Redis whose replicas have another secret. {fix}.")
    return folder.secret_from(own)


def check(policy: Policy) -> list[str]:
    async def look() -> list[str]:
        link = link_for(policy)
        try:
            nodes = await inspect(policy, link)
            lines = [f"State: shared through Redis at {', '.join(f'{host}:{port}' for host, port in nodes)}."]
            with suppress(Refusal):  # a hosted one may not say
                if any([b"always" not in await link.ask("CONFIG", "GET", "appendfsync", node=each) for each in nodes]):
                    lines.append("State: a crash of Redis can lose its last 2 s of spending. Set `appendfsync always`.")
            return lines
        finally:
            link.close()

    return asyncio.run(look())
