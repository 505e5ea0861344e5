"""What the cases send. All of the text is Python's manual and standard library, which nothing here was tuned on."""

import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import msgspec
from workloads import PROSE, TOOLS, excerpt, tool_result

from doors import RIENDA, Bench, Client, Send, Side, once

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
PRICE = {"input": 0.15, "output": 0.6}
PLAIN = {"pii": {"enabled": False}}
NO_NAMES = {"pii": {"entities": {"PERSON": False}}}
SMALL, LARGE = 1000, 200_000
SIZES = {"1 KB": SMALL, "200 KB": LARGE}
AGENT_STEPS = 100
DOCUMENTS = 40

SENTENCES = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]+(?: [a-z]+,?){6,15}\.", PROSE)))
SHORT_AND_LONG = {
    "a sentence": lambda chance: chance.choice(SENTENCES),
    "2 KB": lambda chance: excerpt(chance, PROSE, 2000),
}
_FUNCTIONS = [tool["function"] for tool in TOOLS]
_TOOLS = {
    "chat": TOOLS,
    "responses": [{"type": "function", **each} for each in _FUNCTIONS],
    "messages": [
        {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
        for each in _FUNCTIONS
    ],
}


def user(text: str) -> dict:
    return {"role": "user", "content": text}


def request(protocol: str, history: list[dict], **fields: object) -> dict:
    if protocol == "responses":
        return {"model": "m", "input": history} | fields
    return {"model": "m", "messages": history, "max_tokens": 1000} | fields


def _step(protocol: str, answer: dict, result: str) -> list[dict]:
    """The model's tool call and its result, as the next request has them."""
    if protocol == "chat":
        message = answer["choices"][0]["message"]
        return [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}]
    if protocol == "responses":
        (call,) = answer["output"]
        return [call, {"type": "function_call_output", "call_id": call["call_id"], "output": result}]
    block = {"type": "tool_result", "tool_use_id": answer["content"][0]["id"], "content": result}
    return [{"role": "assistant", "content": answer["content"]}, {"role": "user", "content": [block]}]


def question(size: int, protocol: str = "chat", expect: dict | None = None, **fields: object) -> Client:
    """New text every time."""

    async def client(send: Send, chance: random.Random) -> None:
        for _ in range(10 if size == SMALL else 1):
            body = request(protocol, [user(excerpt(chance, PROSE, size))], **fields)
            answer = await send(PATHS[protocol], body, expect=expect)
            assert b"word199" in answer or not fields.get("stream")

    return client


def agent(protocol: str = "chat") -> Client:
    """A tool loop, whose history grows from 5 KB to about 120 KB."""

    async def client(send: Send, chance: random.Random) -> None:
        history = [user(excerpt(chance, PROSE, 1800))]
        for _ in range(AGENT_STEPS):
            answer = await send(PATHS[protocol], request(protocol, history, tools=_TOOLS[protocol]))
            history += _step(protocol, msgspec.json.decode(answer), tool_result(chance))

    return client


def embedding(bench: Bench, text: Callable[[random.Random], str]) -> Side:
    from rienda.models.embedder import LocalEmbedder

    model = bench.keep("embedder", LocalEmbedder.load)
    return Side(once(lambda: model.embed([text(bench.chance)])), "the embedding alone")


def write_documents(folder: Path, count: int, chance: random.Random) -> list[str]:
    texts = [excerpt(chance, PROSE, 2000) for _ in range(count)]
    folder.mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"{number}.txt").write_text(text, "utf-8")
    return texts


def reader_key(bench: Bench) -> str:
    """Adds documents under the default settings, and gives a key that may read them."""

    def add() -> str:
        write_documents(folder := bench.folder / "documents", DOCUMENTS, bench.chance)
        common = ["--department", "all", "--config", bench.config(), "--json"]
        subprocess.check_output([*RIENDA, "knowledge", "add", folder, "--security-level", "0", *common])
        made = subprocess.check_output([*RIENDA, "keys", "create", "reader", "--clearance", "0", *common])
        return msgspec.json.decode(made)["key"]

    return bench.keep("reader", add)
