"""The memory that each open stream takes on one worker: open_streams.py [--streams 2000]."""

import argparse
import asyncio
import resource
import sys
import tempfile
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from contenders import Server, free_port, rienda, started
from instant_provider import ENDING, FRAMES

TARGET_KB = 150
OPENING_AT_ONCE = 100


async def measure(gateway: Server, port: int, count: int) -> float:
    """Every stream has had 200 pieces of its answer, and waits for its ending."""
    all_open, may_end, opened = asyncio.Event(), asyncio.Event(), 0
    opening = asyncio.Semaphore(OPENING_AT_ONCE)

    async def answer(request: web.Request) -> web.StreamResponse:
        response, is_warm_up = web.StreamResponse(), b"warm up" in await request.read()
        await response.prepare(request)
        await response.write(b"".join(FRAMES))
        if not is_warm_up:
            await may_end.wait()
        await response.write_eof(ENDING)
        return response

    async def ask(text: str) -> None:
        nonlocal opened
        body = {"model": "m", "stream": True, "max_tokens": 1000, "messages": [{"role": "user", "content": text}]}
        await opening.acquire()
        async with session.post("/v1/chat/completions", json=body) as response:
            response.raise_for_status()
            await response.content.readuntil(b"word199")
            opening.release()
            if text != "warm up" and (opened := opened + 1) == count:
                all_open.set()
            assert (await response.content.read()).endswith(b"[DONE]\n\n")

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", answer)])
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=count).start()
    async with (
        aiohttp.ClientSession(gateway.url, connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as group,
    ):
        await ask("warm up")
        before = gateway.resident_mb()
        for number in range(count):
            group.create_task(ask(f"Write to user{number}@example.com about the order. " + "It came late. " * 140))
        await all_open.wait()
        during = gateway.resident_mb()
        may_end.set()
    await runner.cleanup()
    print(f"{before:.0f} MB before, {during:.0f} MB with {count:,} streams open, all of which then ended well.")
    return (during - before) * 1000 / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    count, port = parser.parse_args().streams, free_port()
    with tempfile.TemporaryDirectory() as name:
        with started(rienda(Path(name), "streams", f"http://127.0.0.1:{port}"), Path(name)) as gateway:
            resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count + 256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            each = uvloop.run(measure(gateway, port, count))
        print(f"{each:.0f} KB a stream; the target is {TARGET_KB}.")
    sys.exit(each > TARGET_KB)


if __name__ == "__main__":
    main()
