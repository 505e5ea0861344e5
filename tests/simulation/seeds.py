"""Runs the simulator: python -m tests.simulation.seeds FIRST COUNT [--redis]."""

import argparse
import shutil
import sys
from collections import Counter
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from rienda.store.database import Database
from tests.scale.redis_server import DURABLE, RedisServer
from tests.simulation.on_redis import RedisWorld
from tests.simulation.world import World

IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


@cache
def _migrated():
    """A data folder to copy, since making the tables takes longer than a seed."""
    folder = TemporaryDirectory(dir=IN_MEMORY)
    Database(Path(folder.name, "rienda.db"))._connection.close()
    return folder


def simulate(seed, world=World):
    with TemporaryDirectory(dir=IN_MEMORY) as folder:
        shutil.copytree(_migrated().name, folder, dirs_exist_ok=True)
        return world(seed, folder).run()


def survey(seeds, world=World):
    """What happened in all, and the broken promise of each seed that had one."""
    seen, broken = Counter(), {}
    for seed in seeds:
        try:
            seen += simulate(seed, world)
        except AssertionError as error:
            broken[seed] = str(error)
    return seen, broken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--redis", action="store_true", help="keep the state on a redis-server of its own")
    first, count, on_redis = vars(parser.parse_args()).values()
    with TemporaryDirectory() as scratch, RedisServer(Path(scratch), *DURABLE) if on_redis else nullcontext() as redis:
        seen, broken = survey(range(first, first + count), partial(RedisWorld, redis=redis) if redis else World)
    for name, times in sorted(seen.items()):
        print(f"{times:>16,} {name}")
    for seed, promise in broken.items():
        print(f"seed {seed}: {promise}")
    print(f"{len(broken)} of {count:,} seeds broke a promise, in {process_time():.0f} s of CPU")
    sys.exit(bool(broken))
