"""The CPU that masking takes, beside Presidio's, and what a 5 MB prompt does to other callers.

python benchmarks/masking_speed.py FOLDER

The folder is as for masking_quality.py, and its rows also have `lang`. Presidio needs the `presidio` extra and the
spaCy models en_core_web_lg, es_core_news_md and ko_core_news_lg.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp
import contenders
from gateway import HEADERS, cpu_ms
from masking_quality import read_sets
from workloads import AGENT_STEPS, CODE, PROSE, excerpt, tool_result

from rienda.policy.pii import Pii
from rienda.privacy.detector import Detector
from rienda.privacy.masker import Masker

MODELS = {"en": "en_core_web_lg", "es": "es_core_news_md", "ko": "ko_core_news_lg"}
BYTES_PER_SET = 20_000


def stock_presidio() -> Callable[[str, str], object]:
    import tldextract
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=())  # its own copy of the list, not the network's
    pipelines = SpacyNlpEngine([{"lang_code": language, "model_name": name} for language, name in MODELS.items()])
    return AnalyzerEngine(nlp_engine=pipelines, supported_languages=list(MODELS)).analyze


def cpu_s(work: Callable[[str, str], object], rows: list[dict]) -> float:
    began = time.process_time()
    for row in rows:
        work(row["text"], row["lang"] if row["lang"] in MODELS else "en")
    return time.process_time() - began


def new_text(folder: Path, presidio: Callable[[str, str], object]) -> None:
    detector = Detector(Pii().chosen())

    def rienda(text: str, language: str) -> str:
        return Masker(detector, b"key").text(text)

    totals = [0.0, 0.0, 0.0]
    print("| KB per CPU second | Rienda | Presidio | ratio |\n| --- | --- | --- | --- |")
    for name, rows in read_sets(folder).items():
        rows = list({row["text"]: row for row in rows}.values())  # a repeated text would be remembered
        cpu_s(rienda, rows[:2]), cpu_s(presidio, rows[:2])
        count = 1 + BYTES_PER_SET * len(rows) // sum(len(row["text"].encode()) for row in rows)
        sample = rows[2 : 2 + count]
        figures = (
            sum(len(row["text"].encode()) for row in sample) / 1000,
            cpu_s(rienda, sample),
            cpu_s(presidio, sample),
        )
        totals = [total + each for total, each in zip(totals, figures, strict=True)]
        show(name, *figures)
    show("all", *totals)


def show(name: str, kilobytes: float, ours: float, theirs: float) -> None:
    print(f"| {name} | {kilobytes / ours:.0f} | {kilobytes / theirs:.1f} | {theirs / ours:.1f} |")


def presidio_on_a_history(presidio: Callable[[str, str], object]) -> float:
    """Milliseconds for the messages of the agent workload's mean request. Presidio remembers nothing."""
    chance = random.Random(0)
    texts = [PROSE[:1500], excerpt(chance, PROSE, 300), *[tool_result(chance) for _ in range(AGENT_STEPS // 2)]]
    return 1000 * cpu_s(presidio, [{"text": text, "lang": "en"} for text in texts])


async def beside_a_large_prompt(url: str) -> None:
    async with aiohttp.ClientSession(headers=HEADERS) as session:

        async def seconds_for(text: str) -> float:
            body = json.dumps({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]})
            began = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", data=body) as response:
                assert response.status == 200, await response.text()
            return time.perf_counter() - began

        chance, waits = random.Random(0), []
        pieces = [f"{excerpt(chance, chance.choice([PROSE, CODE]), 5000)} ana{n}@example.com " for n in range(1000)]
        large = asyncio.create_task(seconds_for("".join(pieces)))
        while not large.done():
            waits.append(1000 * await seconds_for(excerpt(chance, PROSE, 950)))
            await asyncio.sleep(0.02)
    middle, worst = statistics.median(waits), max(waits)
    print(
        f"A 5 MB prompt took {large.result():.1f} s. Meanwhile 1 KB chats took {middle:.0f} ms, at worst {worst:.0f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    presidio = stock_presidio()
    new_text(parser.parse_args().folder, presidio)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            contenders.started(contenders.instant_provider(), folder) as provider,
            contenders.started(contenders.rienda(folder, "defaults", provider.url), folder) as server,
        ):
            asyncio.run(cpu_ms(server, "agent", 2, -1, 20))
            ours, theirs = asyncio.run(cpu_ms(server, "agent", 8, 0, AGENT_STEPS)), presidio_on_a_history(presidio)
            print(
                f"An agent's request: the whole gateway {ours:.2f} ms, Presidio {theirs:.0f} ms ({theirs / ours:.0f}x)."
            )
            print(f"Resident: {server.resident_mb():.0f} MB.")
            asyncio.run(beside_a_large_prompt(server.url))
            print(f"Resident after it: {server.resident_mb():.0f} MB.")


if __name__ == "__main__":
    main()
