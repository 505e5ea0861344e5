"""What the gateway benchmark sends. Each workload is one client, which asks until its share of requests is used."""

import json
import random
from collections.abc import Awaitable, Callable
from pathlib import Path
from pydoc_data.topics import topics

import msgspec

Post = Callable[[bytes], Awaitable[bytes]]

AGENT_STEPS = 100  # a history grows from 5 KB to about 120 KB, so the mean request is about 62 KB

# Text that every machine has, and that nothing here was tuned on: Python's manual, and its standard library.
PROSE = " ".join(" ".join(topics.values()).split())
CODE = "".join(path.read_text("utf-8") for path in sorted(Path(random.__file__).parent.glob("[a-f]*.py")))
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "What to read."}}}
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": PROSE[n * 200 :][:200], "parameters": SCHEMA}}
    for n in range(10)
]


def excerpt(chance: random.Random, source: str, size: int) -> str:
    start = chance.randrange(len(source) - size)
    return source[start : start + size]


def tool_result(chance: random.Random) -> str:
    if (source := chance.choice([PROSE, CODE, None])) is not None:
        return excerpt(chance, source, 850)
    orders = [
        {
            "order": chance.randrange(10**7),
            "status": chance.choice(["paid", "sent"]),
            "total": chance.randrange(10**4) / 100,
        }
        for _ in range(14)
    ]
    return json.dumps(orders)


def question(chance: random.Random, prefix: str = "", **fields: object) -> bytes:
    messages = [{"role": "user", "content": prefix + excerpt(chance, PROSE, 950)}]
    return msgspec.json.encode({"model": "m", "messages": messages, **fields})


async def small(post: Post, chance: random.Random, requests: int) -> None:
    for _ in range(requests):
        await post(question(chance))


async def stream(post: Post, chance: random.Random, requests: int) -> None:
    for _ in range(requests):
        assert b"word199" in await post(question(chance, stream=True))


async def paced(post: Post, chance: random.Random, requests: int) -> None:
    for _ in range(requests):
        assert b"word49" in await post(question(chance, "[paced] ", stream=True))


async def agent(post: Post, chance: random.Random, requests: int) -> None:
    """A real tool loop: each request is the one before, the model's call, and a new result."""
    messages: list[object] = []
    for step in range(requests):
        if not step % AGENT_STEPS:
            messages = [
                {"role": "system", "content": PROSE[:1500]},
                {"role": "user", "content": excerpt(chance, PROSE, 300)},
            ]
        answer = await post(msgspec.json.encode({"model": "m", "messages": messages, "tools": TOOLS}))
        (call,) = msgspec.json.decode(answer)["choices"][0]["message"]["tool_calls"]
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": tool_result(chance)})


# Name: (client, requests for each client in one round).
WORKLOADS = {"small": (small, 200), "agent": (agent, AGENT_STEPS), "stream": (stream, 50), "paced": (paced, 2)}
