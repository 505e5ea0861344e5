"""How often a search finds the passage that answers a question.

    python benchmarks/knowledge_recall.py FOLDER

FOLDER has passages_LANGUAGE.jsonl.gz, with rows {id, text}, and questions_LANGUAGE.jsonl.gz, with rows {text, passage}.
Every language's questions are asked of every language's passages. The ranking was chosen on the questions about the
first half of XQuAD's passages, so those about the second half are reported apart.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import rienda
from rienda.knowledge import ranking

WEIGHTS = {"blend": ranking.KEYWORD_WEIGHT, "dense": 0, "keywords": 1}


def rows_by_language(folder: Path, kind: str) -> dict[str, list[dict[str, str]]]:
    return {
        path.name.split(".")[0].removeprefix(f"{kind}_"): [
            *map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
        ]
        for path in sorted(folder.glob(f"{kind}_*.jsonl.gz"))
    }


def recall(found: list[tuple[str, list[str]]]) -> str:
    return " / ".join(f"{100 * sum(right in ids[:k] for right, ids in found) / len(found):.1f}" for k in (1, 5))


def measure(
    language: str, passages: list[dict[str, str]], questions: dict[str, list[dict[str, str]]], work: Path
) -> None:
    (work / "rienda.yaml").write_text("knowledge: {review_below: 0}")
    (work / "docs").mkdir()
    for passage in passages:
        (work / f"docs/{passage['id']}.txt").write_text(passage["text"], "utf-8")
    add = [sys.executable, "-m", "rienda", "knowledge", "add", "docs", "--department", "all", "--security-level", "0"]
    subprocess.run(add, cwd=work, check=True, stdout=subprocess.DEVNULL)
    held_out = {passage["id"] for passage in passages[len(passages) // 2 :]}
    with rienda.run(config=work / "rienda.yaml", department="all", clearance=0):
        for asked_in, rows in questions.items():
            for name, ranking.KEYWORD_WEIGHT in WEIGHTS.items():
                found = [
                    (row["passage"], [Path(each.source).stem for each in rienda.search(row["text"])]) for row in rows
                ]
                apart = [each for each in found if each[0] in held_out]
                figures = f"all {len(found)}: {recall(found)}   held-out {len(apart)}: {recall(apart)}"
                print(f"{asked_in} on {language}  {name:9} {figures}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print("Recall at 1 / at 5, in percent")
    for language, passages in rows_by_language(Path(sys.argv[1]), "passages").items():
        with tempfile.TemporaryDirectory() as work:
            measure(language, passages, rows_by_language(Path(sys.argv[1]), "questions"), Path(work))
