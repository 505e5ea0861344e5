"""What a filtered search costs among 100,000 passages, what it misses, and the memory that adding takes.

    python benchmarks/knowledge_scale.py WORK --texts FILE... --questions FILE [--passages N] [--vectors URL]

Each FILE is gzipped JSON Lines with a `text` field. The store is built in WORK, and kept for the next run.

Embedding so many passages would take an hour, so they are put together from real clauses, two to a sentence, and a
sentence's vector is the sum of its clauses' real ones. Queries are embedded by the real model.
"""

import argparse
import asyncio
import gzip
import json
import random
import re
import statistics
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from rienda import embedding, knowledge
from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.knowledge import home, ranking
from rienda.knowledge.indexer import Indexer
from rienda.knowledge.intake import Intake
from rienda.knowledge.keywords import Keywords
from rienda.knowledge.library import Label, Library
from rienda.knowledge.passages import MAX_WINDOWS
from rienda.knowledge.setup import library_path
from rienda.knowledge.terms import terms
from rienda.models.embedder import LocalEmbedder
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store.vectors.fixed import to_floats

CLAUSES, SENTENCES, QUESTIONS = 12_000, 3, 200
SHARES = {Label("tiny", 0): 0.001, Label("team", 0): 0.033, Label("team", 1): 0.033, Label("team", 2): 0.033}
SHARES |= {Label("most", 0): 0.3, Label("most", 1): 0.3, Label("most", 2): 0.3}
READERS = [Label("tiny", 0), Label("team", 2), Label("most", 0), Label("most", 2)]


def texts_of(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in gzip.decompress(path.read_bytes()).splitlines()]


def clauses_of(files: list[Path]) -> list[str]:
    """Of 65 to 100 bytes, so that each sentence of two is one window."""
    words = " ".join(re.findall(r"\w+", " ".join(text for file in files for text in texts_of(file))))
    found = {each for each in re.findall(r"\b\w.{63,90}?\w\b", words) if len(each.encode()) <= 100}
    return random.Random(0).sample(sorted(found), min(CLAUSES, len(found)))


async def build(services: Services, work: Path, clauses: list[str], count: int) -> None:
    if not (saved := work / "clauses.npy").exists():
        np.save(saved, LocalEmbedder.load().embed(clauses))
    known, chance = dict(zip(clauses, np.load(saved), strict=True)), random.Random(0)

    async def sum_of_clauses(texts: list[str], *_: object) -> np.ndarray:
        sums = np.array([sum(known[clause] for clause in text.rstrip(".").split(", ")) for text in texts])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    services.shared(embedding.embedder).embed = sum_of_clauses
    with closing(Library(library_path(services.policy))) as library:
        indexer = Indexer(services, library)
        indexer.confirm_home()
        for label, share in SHARES.items():
            (folder := work / f"{label.department}{label.level}").mkdir(exist_ok=True)
            for number in range(round(count * share / 10)):
                passages = (
                    " ".join(", ".join(chance.sample(clauses, 2)) + "." for _ in range(SENTENCES)) for _ in range(10)
                )
                (folder / f"{number}.jsonl").write_text("\n".join(map(json.dumps, passages)))
            began = time.process_time()
            for _ in Intake(library, label).add(folder):
                pass
            await indexer.embed(lambda done: None)
            memory, total = psutil.Process().memory_info(), sum(each.passages for each in library.documents())
            private = (memory.rss - getattr(memory, "shared", 0)) >> 20
            print(
                f"{total:>7,} passages: {private} MB of memory, {time.process_time() - began:.1f} s to add", flush=True
            )


def exact(library: Library, keywords: Keywords, reader: Label, count: int, questions: list[str], vectors: np.ndarray):
    """For each question, the best five passages by the blend and the best five windows, scoring every one."""
    readable = library.holdings(reader)
    hits, ids, windows, scores, cosines = (
        [keywords.search(terms(each), readable, 1) for each in questions],
        [],
        [],
        [],
        [],
    )
    for start in range(0, count + 1, 5000):
        if passages := library.stored(range(start, start + 5000), reader):
            rows = np.frombuffer(b"".join(each.vectors for each in passages), np.int16).reshape(-1, vectors.shape[1])
            cosines.append(vectors @ to_floats(rows).T)
            best = cosines[-1].reshape(len(questions), -1, SENTENCES).max(axis=2)
            scores.append(
                ranking.blend(best, np.array([ranking.keyword_shares(passages, each, readable) for each in hits]))
            )
            ids += [each.id for each in passages]
            windows += [each.id * MAX_WINDOWS + n for each in passages for n in range(SENTENCES)]
    return [
        np.array(names)[np.argpartition(np.hstack(table), -5)[:, -5:]]
        for names, table in ((ids, scores), (windows, cosines))
    ]


async def measure(services: Services, questions: list[str], count: int) -> None:
    embedder, store, path = (
        services.shared(embedding.embedder),
        services.shared(home.vectors),
        library_path(services.policy),
    )
    vectors, library, keywords = (
        await embedder.embed(questions, Caller()),
        Library(path),
        Keywords(path.with_name("keywords")),
    )
    began = time.process_time()
    await knowledge.warm_up(services)
    print(f"Loading the vectors took {time.process_time() - began:.1f} s.")
    print("may read   embedding  vector search  whole search  ratio   same five as exact: windows, results")
    for reader in READERS:
        caller, times, found = Caller(department=reader.department, clearance=reader.level), [], []
        await knowledge.search(services, caller, "Warm up.")
        for question, vector in zip(questions, vectors, strict=True):
            steps = embedder.embed([question], caller), store.search(vector, 5, *reader)
            marks, outcomes = [time.process_time()], []
            for step in (*steps, knowledge.search(services, caller, question)):
                outcomes.append(await step)
                marks.append(time.process_time())
            times.append(np.diff(marks) * 1000)
            found.append([{int(each.id) for each in outcome} for outcome in (outcomes[2], outcomes[1])])
        truth = exact(library, keywords, reader, count, questions, vectors)
        results, windows = (
            statistics.mean(len(own[n] & {*right}) / 5 for own, right in zip(found, truth[n], strict=True))
            for n in (0, 1)
        )
        embed, near, whole = np.mean(times, axis=0)
        print(
            f"{library.holdings(reader).passages / count:8.1%} {embed:8.2f} ms {near:11.2f} ms {whole:10.2f} ms "
            f"{whole / embed:6.2f} {windows:28.1%} {results:8.1%}",
            flush=True,
        )


async def main(options: argparse.Namespace) -> None:
    (work := options.work.resolve()).mkdir(parents=True, exist_ok=True)
    (work / "rienda.yaml").write_text(json.dumps({"stores": {"vectors": options.vectors} if options.vectors else {}}))
    policy = load_policy(work / "rienda.yaml")
    if not library_path(policy).exists():
        async with Services(policy) as services:
            await build(services, work, clauses_of(options.texts), options.passages)
    async with open_engine(policy) as services:
        await measure(services, random.Random(0).sample(texts_of(options.questions), QUESTIONS), options.passages)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--texts", type=Path, nargs="+", required=True)
    parser.add_argument("--questions", type=Path, required=True)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--vectors", help="`stores.vectors`. A server's own CPU time is not counted")
    asyncio.run(main(parser.parse_args()))
