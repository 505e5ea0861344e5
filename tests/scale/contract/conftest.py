"""What two processes can count on: each test here runs on a shared data folder, and again on a Redis."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from rienda.policy import load_policy
from rienda.services import Services


@pytest.fixture(params=["embedded", "redis"])
def stores(request):
    return {"state": request.getfixturevalue("redis").url} if request.param == "redis" else {}


@pytest.fixture
def on_two(configure):
    """Runs `async def story(one, other)` on two processes' stores."""

    def run(story, **settings):
        async def main():
            async with AsyncExitStack() as stack:
                policies = [load_policy(configure(**settings)) for _ in range(2)]
                await story(*[await stack.enter_async_context(Services(policy)) for policy in policies])

        asyncio.run(main())

    return run
