"""The CPU time of each feature through each door, beside a peer or a baseline, as a Markdown table. Worst ratio first.

    python benchmarks/everything.py [WORD...] [--smg ENV/bin/smg]

With WORDs, it takes only the rows whose door, feature and input have them all, as in `everything.py sdk stream`.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from doors import CASES, Bench, cache, cli, compare, dashboard, gateway, mcp, sdk  # noqa: F401  each adds its cases


def shown(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--smg", help="the smg program. Without it, the protocols stand beside the provider alone")
    parser.add_argument("--receipts", type=int, default=200_000, help="in the large ledger; 5,000,000 take 3 GB")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of each side's turn")
    options = parser.parse_args()
    cases = [case for case in CASES if all(word.lower() in case.title.lower() for word in options.words)]
    if not cases:
        sys.exit("No row has all those words. The rows are:\n" + "\n".join(case.title for case in CASES))

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from bytecode
    rows = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        bench = Bench(Path(folder), stack, options.smg, options.receipts)
        for case in cases:
            ours, baseline = case.sides(bench)
            our_ms, baseline_ms = compare([ours, baseline], options.seconds)
            ratio = our_ms / baseline_ms
            cells = case.title, shown(our_ms), baseline.name, shown(baseline_ms), f"{ratio:.2f}", f"{case.aim or ''}"
            rows.append((ratio, f"| {' | '.join(cells)} |"))
            print(rows[-1][1], file=sys.stderr)
    print("| door | feature | input | CPU ms | beside | its CPU ms | ratio | aim |")
    print("| --- | --- | --- | ---: | --- | ---: | ---: | ---: |")
    print("\n".join(row for _, row in sorted(rows, reverse=True)))


if __name__ == "__main__":
    main()
