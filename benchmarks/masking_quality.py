"""How well `rienda mask` does on labelled text, with the default settings.

python benchmarks/masking_quality.py FOLDER

Each *.jsonl.gz in the folder is a set of rows {text, spans: [{start, end, type}]}. A set without spans is clean text.
"""

import argparse
import gzip
import ipaddress
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rienda.policy.pii import BUILT_IN


def read_sets(folder: Path) -> dict[str, list[dict]]:
    return {
        path.name.split(".")[0]: [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        for path in sorted(folder.glob("*.jsonl.gz"))
    }


def masked(rows: list[dict]) -> list[list[dict]]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "rienda.yaml").write_text("data_dir: data")
        feed = "".join(json.dumps({"text": row["text"]}) + "\n" for row in rows).encode()
        output = subprocess.check_output([sys.executable, "-m", "rienda", "mask", "--jsonl"], input=feed, cwd=scratch)
    return [json.loads(line)["spans"] for line in output.splitlines()]


def covered(spans: list[dict]) -> set[int]:
    return {place for span in spans for place in range(span["start"], span["end"])}


def is_identifier(text: str, span: dict) -> bool:
    if span["type"] == "IP_ADDRESS":
        return ipaddress.ip_address(text[span["start"] : span["end"]]).is_global
    return span["type"] in BUILT_IN


def judge(rows: list[dict], guesses: list[list[dict]]) -> dict[str, float]:
    """A name counts if a mask overlaps it; an identifier, only if every letter and digit of it is hidden."""
    if not any(row["spans"] for row in rows):
        return {"false masks per 100 KB": 1e5 * sum(map(len, guesses)) / sum(len(row["text"].encode()) for row in rows)}
    recalled, right, hidden = [], [], []
    for row, guess in zip(rows, guesses, strict=True):
        text, labelled, masks = row["text"], covered(row["spans"]), covered(guess)
        right += [bool(covered([span]) & labelled) for span in guess if span["type"] == "PERSON"]
        for span in row["spans"]:
            letters = {place for place in covered([span]) if text[place].isalnum()}
            if span["type"] == "PERSON":
                recalled.append(bool(letters & masks))
            elif is_identifier(text, span):
                hidden.append(letters <= masks)
    recall, precision = 100 * statistics.mean(recalled), 100 * statistics.mean(right or [0])
    figures = {"name F1": statistics.harmonic_mean([recall, precision]), "name recall": recall}
    return figures | ({"identifiers hidden": 100 * statistics.mean(hidden)} if hidden else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    scores = []
    for name, rows in read_sets(parser.parse_args().folder).items():
        figures = judge(rows, masked(rows))
        scores += [figures["name F1"]] if "name F1" in figures else []
        print(f"{name:14}", "   ".join(f"{label} {value:.1f}" for label, value in figures.items()))
    print(f"mean name F1 {statistics.mean(scores):.1f}")


if __name__ == "__main__":
    main()
