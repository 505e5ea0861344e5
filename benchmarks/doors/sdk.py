"""The SDK, in this process: beside the official client on its own, and beside LangChain's bare tools."""

import itertools

import openai
from langchain_core.tools import tool as langchain_tool
from workloads import PROSE, excerpt

import rienda
from doors import Bench, Side, case
from doors.inputs import LARGE, NO_NAMES, SHORT_AND_LONG, SMALL, embedding, reader_key, user

CALLS = {"1 KB": (SMALL, False), "200 KB": (LARGE, False), "stream": (SMALL, True)}
ARGUMENTS = {"a word": 5, "100 KB": 100_000}
BURST = 20


def blocking(job, name="", **run) -> Side:
    """A burst of jobs, in a run if one is described."""

    def burst() -> int:
        for _ in range(BURST):
            job()
        return BURST

    def in_run() -> int:
        with rienda.run(**run):
            return burst()

    return Side(in_run if run else burst, name)


def awaited(bench: Bench, job, name="", **run) -> Side:
    async def burst() -> int:
        for _ in range(BURST):
            await job()
        return BURST

    async def in_run() -> int:
        async with rienda.run(**run):
            return await burst()

    return Side(lambda: bench.run(in_run() if run else burst()), name)


def fields(bench: Bench, size: int, stream: bool) -> dict:
    return {"model": "m", "messages": [user(excerpt(bench.chance, PROSE, size))], "stream": stream}


@case("sync SDK", "model call, names off", CALLS)
def model_call(bench, given):
    def asking(**options):
        create = openai.OpenAI(base_url=f"{bench.provider.url}/v1", api_key="none", **options).chat.completions.create
        return lambda: list(create(**fields(bench, *given)))

    ours = blocking(asking(http_client=rienda.http_client()), config=bench.config(**NO_NAMES))
    return ours, blocking(asking(), "OpenAI's client alone")


@case("async SDK", "model call, names off", CALLS)
def async_model_call(bench, given):
    def asking(**options):
        client = openai.AsyncOpenAI(base_url=f"{bench.provider.url}/v1", api_key="none", **options)
        bench.stack.callback(lambda: bench.run(client.close()))

        async def ask():
            answer = await client.chat.completions.create(**fields(bench, *given))
            return [chunk async for chunk in answer] if given[1] else answer

        return ask

    config = bench.config(**NO_NAMES)
    ours = awaited(bench, asking(http_client=rienda.async_http_client()), config=config)
    return ours, awaited(bench, asking(), "OpenAI's client alone")


def note(text: str, number: int) -> None:
    """Does nothing."""


async def async_note(text: str, number: int) -> None:
    """Does nothing."""


@case("sync SDK", "tool with side effects", ARGUMENTS, aim={"a word": 0.5})
def tool(bench, given):
    guarded, bare, text, numbers = rienda.tool(note), langchain_tool(note), PROSE[:given], itertools.count()
    ours = blocking(lambda: guarded(text, next(numbers)), config=bench.config())
    return ours, blocking(lambda: bare.invoke({"text": text, "number": next(numbers)}), "LangChain's invoke")


@case("async SDK", "tool with side effects", ARGUMENTS, aim={"a word": 0.5})
def async_tool(bench, given):
    guarded, bare, text, numbers = rienda.tool(async_note), langchain_tool(async_note), PROSE[:given], itertools.count()
    ours = awaited(bench, lambda: guarded(text, next(numbers)), config=bench.config())
    return ours, awaited(bench, lambda: bare.ainvoke({"text": text, "number": next(numbers)}), "LangChain's ainvoke")


@case("sync SDK", "search, 40 documents", SHORT_AND_LONG, aim=2)
def search(bench, given):
    ours = blocking(lambda: rienda.search(given(bench.chance))[0], config=bench.config(), key=reader_key(bench))
    return ours, embedding(bench, given)


@case("async SDK", "search, 40 documents", SHORT_AND_LONG, aim=2)
def async_search(bench, given):
    run = {"config": bench.config(), "key": reader_key(bench)}
    return awaited(bench, lambda: rienda.async_search(given(bench.chance)), **run), embedding(bench, given)
