"""How often the gate calls noise a regression, and how often it finds a real one.

python benchmarks/evals.py
"""

import random

from rienda.evals.statistics import paired

TRIALS = 4000
FLAKY_SHARE = 0.2  # of cases, which pass half the time; the others always pass


def simulate(cases: int, broken: float) -> tuple[float, float]:
    """How often the paired interval, and how often any fall in the pass rate, says "regression"."""
    chance, by_interval, by_fall = random.Random(cases), 0, 0
    for _ in range(TRIALS):
        odds = [0.5 if chance.random() < FLAKY_SHARE else 1 for _ in range(cases)]
        changes = [(chance.random() < each and chance.random() >= broken) - (chance.random() < each) for each in odds]
        by_interval += paired(changes).high < 0
        by_fall += sum(changes) < 0
    return by_interval / TRIALS, by_fall / TRIALS


if __name__ == "__main__":
    print("Cases  No change (any fall)  10% of cases broken  30% broken")
    for size in (20, 50, 200, 500):
        (noise, naive), (some, _), (many, _) = (simulate(size, broken) for broken in (0, 0.1, 0.3))
        print(f"{size:5}  {noise:9.1%} ({naive:.1%})  {some:22.1%}  {many:10.1%}")
