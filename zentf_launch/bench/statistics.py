"""What paired samples say. Only ratios within a round count, because the machine's speed drifts."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Two processes of one program differ by this much for their whole lives, through memory layout.
SMALLEST_EFFECT = 1.05
# Fewer rounds cannot give a 95% interval for a median.
FEWEST_ROUNDS = 6


class SpeedUp(NamedTuple):
    """Above 1 is faster."""

    ratio: float
    low: float
    high: float
    rounds: int

    @property
    def verdict(self) -> str:
        if self.rounds >= FEWEST_ROUNDS and self.low > 1 and self.ratio >= SMALLEST_EFFECT:
            return "faster"
        if self.rounds >= FEWEST_ROUNDS and self.high < 1 and self.ratio <= 1 / SMALLEST_EFFECT:
            return "slower"
        return "no clear difference"


def of_ratios(ratios: Sequence[float]) -> SpeedUp:
    """The median, with the sign test's 95% interval, which assumes no distribution."""
    ordered, rounds = sorted(ratios), len(ratios)
    outside = 0
    while 2 * sum(math.comb(rounds, i) for i in range(outside + 2)) <= 0.05 * 2**rounds:
        outside += 1
    return SpeedUp(statistics.median(ordered), ordered[outside], ordered[-1 - outside], rounds)


def compare(baseline: Sequence[float], contender: Sequence[float]) -> SpeedUp:
    """One time for each round."""
    return of_ratios([theirs / ours for theirs, ours in zip(baseline, contender, strict=False)])


def percentile(samples: Sequence[float], percent: float) -> float:
    return sorted(samples)[max(0, math.ceil(len(samples) * percent / 100) - 1)]
