"""Runs the simulator: python -m tests.simulation.seeds FIRST COUNT."""

import shutil
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from rienda.store.database import Database
from tests.simulation.world import World

IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


@cache
def _migrated():
    """A data folder to copy, since making the tables takes longer than a seed."""
    folder = TemporaryDirectory(dir=IN_MEMORY)
    Database(Path(folder.name, "rienda.db"))._connection.close()
    return folder


def simulate(seed):
    with TemporaryDirectory(dir=IN_MEMORY) as folder:
        shutil.copytree(_migrated().name, folder, dirs_exist_ok=True)
        return World(seed, folder).run()


def survey(seeds):
    """What happened in all, and the broken promise of each seed that had one."""
    seen, broken = Counter(), {}
    for seed in seeds:
        try:
            seen += simulate(seed)
        except AssertionError as error:
            broken[seed] = str(error)
    return seen, broken


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seen, broken = survey(range(first, first + count))
    for name, times in sorted(seen.items()):
        print(f"{times:>16,} {name}")
    for seed, promise in broken.items():
        print(f"seed {seed}: {promise}")
    print(f"{len(broken)} of {count:,} seeds broke a promise, in {process_time():.0f} s of CPU")
    sys.exit(bool(broken))
