"""Percentiles of any number of durations, in a fixed amount of memory."""

import math
from collections import Counter
from dataclasses import dataclass, field

_STEPS = 100  # for each factor of e, so a percentile is right to within 1%
_SHORTEST = 1e-6
_SAMPLES_BEYOND = 5  # a percentile with fewer samples above it is mostly luck


@dataclass
class Times:
    counts: Counter[int] = field(default_factory=Counter)

    def add(self, seconds: float) -> None:
        self.counts[round(math.log(seconds + _SHORTEST) * _STEPS)] += 1

    def percentile(self, percent: int) -> float | None:
        """In seconds. None without enough samples to mean it: 10 for p50, 100 for p95 and 500 for p99."""
        is_meant = self.counts.total() * (100 - percent) >= _SAMPLES_BEYOND * 100
        return self.estimate(percent) if is_meant else None

    def estimate(self, percent: int) -> float | None:
        """The same from however few samples."""
        rank = math.ceil(self.counts.total() * percent / 100)
        for step in sorted(self.counts):
            rank -= self.counts[step]
            if rank <= 0:
                return math.exp(step / _STEPS)
        return None
