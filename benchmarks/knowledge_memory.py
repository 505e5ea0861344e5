"""The memory of `rienda knowledge add`, as it goes through a large folder.

    python -m benchmarks.knowledge_memory [FILES]

Each file has 100 passages of random words. The embedder is the tests' tiny one, so that this takes minutes: a real
model adds a fixed amount.
"""

import json
import os
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.embedding.models import tiny_bert

PARTS = 8


def samples(work: Path, files: int) -> list[tuple[float, int]]:
    """(CPU seconds so far, megabytes), not counting mapped files, which the system takes back at will."""
    tiny_bert(work / "tiny")
    (work / "rienda.yaml").write_text("embedder: {folder: tiny}")
    (work / "docs").mkdir()
    chance, seen = random.Random(0), []
    words = ["".join(chance.choices("abcdefghij", k=6)) for _ in range(50_000)]
    for number in range(files):
        lines = (json.dumps(" ".join(chance.choices(words, k=30))) for _ in range(100))
        (work / f"docs/{number}.jsonl").write_text("\n".join(lines))
    add = [sys.executable, "-m", "rienda", "knowledge", "add", "docs", "--department", "all", "--security-level", "0"]
    process = psutil.Popen(add, cwd=work, env=os.environ | {"RIENDA_MODELS": str(work / "models")})
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            seen.append((sum(process.cpu_times()[:2]), (memory.rss - getattr(memory, "shared", 0)) >> 20))
        time.sleep(0.1)
    return seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        seen = samples(Path(work), int(sys.argv[1]) if sys.argv[1:] else 2000)
    peaks = [max(size for at, size in seen if at <= seen[-1][0] * part / PARTS) for part in range(1, PARTS + 1)]
    print(f"Peak MB after each of {PARTS} equal parts of the work:", *peaks)
