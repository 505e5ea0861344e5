"""The router's quality on sets of {prompt, weak_ok, strong_ok}, and the making of the shipped one.

    python benchmarks/router.py FILE... [--unseen FILE...] [--ship]

Each FILE is cut into its odd and even rows, and each half is scored by a router trained on the other. Each is also
scored by one trained on the other files. The shipped router scores the --unseen files; --ship first trains it anew on
all the FILEs.
"""

import argparse
import time
from pathlib import Path

import msgspec
import numpy as np

from rienda.models.embedder import LocalEmbedder
from rienda.routing.examples import read_examples
from rienda.routing.router import DEFAULT, Router
from rienda.routing.shape import shorten
from rienda.routing.training import curve, train


def load(model, path):
    examples = read_examples(path)
    prompts = np.array([example.prompt for example in examples], object)
    weak, strong = np.array([(example.weak_ok, example.strong_ok) for example in examples], float).T
    return prompts, model.embed(list(map(shorten, prompts))), weak, strong


def fit(model, *sets):
    prompts, vectors, weak, strong = map(np.concatenate, zip(*sets, strict=True))
    return train(model.name, prompts, vectors, strong - weak)[0]


def report(label, *trials):
    """Each trial is a router and the set that it scores."""
    curves = [curve(router.scores(prompts, vectors), *outcomes) for router, (prompts, vectors, *outcomes) in trials]
    apgr, share = np.mean([(each.apgr, each.share_for_95) for each in curves], axis=0)
    print(f"{label}: APGR {apgr:.3f}; at 95% of the strong model's quality, {1 - share:.0%} of its calls are saved")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--unseen", nargs="+", type=Path, default=[])
    parser.add_argument("--ship", action="store_true")
    options, model, sets = parser.parse_args(), LocalEmbedder.load(), {}
    for path in options.files:
        started = time.process_time()
        fit(model, whole := sets.setdefault(path.name, load(model, path)))
        print(f"{path.name}: {len(whole[0]):,} examples take {time.process_time() - started:.0f} s of CPU to learn")
        even, odd = ([part[start::2] for part in whole] for start in (0, 1))
        report(f"{path.name}, trained on its other half", (fit(model, even), odd), (fit(model, odd), even))
    for name, whole in sets.items():
        if others := [other for other in sets.values() if other is not whole]:
            report(f"{name}, trained on the other files", (fit(model, *others), whole))
    if options.ship:
        fit(model, *sets.values()).save(DEFAULT)
    shipped = msgspec.json.decode(DEFAULT.read_bytes(), type=Router)
    for path in options.unseen:
        report(f"{path.name}, by the shipped router", (shipped, load(model, path)))


if __name__ == "__main__":
    main()
