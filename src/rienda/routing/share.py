"""Turns scores into choices, so that the strong model gets its share whatever the traffic's scores are."""

from bisect import bisect_left, bisect_right, insort
from collections import deque

WINDOW = 500
CORRECTION = 0.02  # how far the bar moves for each run that the strong model is owed
MOST_OWED = 15


class Share:
    """Picks the top `share` of recent scores. A running debt makes up for drift, ties and escalations."""

    def __init__(self, share: float, usual: list[float]) -> None:
        """`usual` scores stand in for the traffic's until it has its own."""
        self._share, self._owed = share, 0.0
        self._recent, self._sorted = deque(usual), sorted(usual)
        self._stand_ins = len(usual)

    def wants_strong(self, score: float) -> bool:
        if len(self._recent) >= WINDOW or self._stand_ins:
            self._stand_ins = max(self._stand_ins - 1, 0)
            del self._sorted[bisect_left(self._sorted, self._recent.popleft())]
        self._recent.append(score)
        insort(self._sorted, score)
        count = len(self._sorted)
        above, tied = count - bisect_right(self._sorted, score), count - bisect_left(self._sorted, score)
        bar = (self._share + CORRECTION * self._owed) * count
        # Among equal scores that straddle the bar, the debt alone decides.
        strong = self._owed + self._share >= 0.5 if above < bar < tied else tied <= bar
        self._owe(self._share - strong)
        return strong

    def escalated(self) -> None:
        self._owe(-1)

    def _owe(self, runs: float) -> None:
        self._owed = min(max(self._owed + runs, -MOST_OWED), MOST_OWED)
