"""What is known about one function: how it has been called, and what became of each build."""

import math
from typing import Literal, NamedTuple

from ..assumptions.precision import Precision
from ..assumptions.sizes import Pattern, Sizes, widened
from ..engines.contract import ALONE, Offer, Sharing

# Ever-changing sizes must not fill the memory.
_MOST_SIZES = 2048
_CALLS_OF_A_CROWD = 3


class Recipe(NamedTuple):
    """One way to build a function."""

    engine: str
    precision: Precision
    sizes: Pattern = None
    sharing: Sharing = ALONE

    def __str__(self) -> str:
        name = self.engine + (f" in {self.precision.name}" if self.precision.is_lowered else "")
        return name if self.sharing == ALONE else f"{name} with {self.sharing}"

    def follows(self, offer: Offer) -> bool:
        ours = self.engine, self.precision, self.sharing
        return ours == (offer.engine, offer.precision, offer.sharing)


Outcome = Literal[
    "kept", "lost", "wrong", "mismatched", "refused", "failed", "expired", "postponed", "remembered"
]


class Verdict(NamedTuple):
    """The latest finding on a recipe.

    A "wrong" one failed its verification, and a "mismatched" one an audit, which ends all tries of
    its engine. A "remembered" one was kept by an earlier run.
    """

    recipe: Recipe
    outcome: Outcome
    why: str = ""
    # The function's run time, and its number of calls, when it was reached.
    at: float = 0.0
    at_call: int = 0
    # The challenger's time over the champion's, in each round of the race.
    ratios: tuple[float, ...] = ()
    # Over the function's default, once a race has been won. A rebuild then needs no race.
    speed_up: float | None = None
    build_seconds: float | None = None
    # What this and the recipe's earlier verdicts have made of its engine's chance.
    odds: float = 1.0

    @property
    def is_final(self) -> bool:
        return self.outcome not in ("expired", "postponed", "remembered")


class Tally:
    """A number of calls, and their time."""

    __slots__ = ("calls", "seconds")

    def __init__(self) -> None:
        self.calls, self.seconds = 0, 0.0


class History:
    """The calls so far. Threads add to it without a lock, as a lost count only delays a build."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.quickest = 0, 0.0, math.inf
        self.first_seconds, self.quickest_unaided = 0.0, math.inf
        self.by_sizes: dict[Sizes, Tally] = {}
        self.latest: Sizes = ()
        # The narrowest pattern that fits the sizes of all calls.
        self.envelope: Pattern = None
        # The calls that no kept build ran, since a build was last kept or dropped.
        self.unserved = Tally()
        # The same, since the first call.
        self.unaided = Tally()
        # For an offer that freezes weights, the run time at which they were last seen to change.
        self.stable_since: dict[Offer, float] = {}
        # The calls that overlapped, the most callers at once, and the index of the last overlap.
        self.overlapping, self.most_callers, self._last_overlap = Tally(), 1, -_CALLS_OF_A_CROWD

    @property
    def is_crowded(self) -> bool:
        """Whether calls have overlapped just now, and so the next is likely to."""
        return self.calls - self._last_overlap < _CALLS_OF_A_CROWD

    def note_overlap(self, callers: int) -> None:
        self.most_callers, self._last_overlap = max(self.most_callers, callers), self.calls

    def add(self, sizes: Sizes, seconds: float, is_served: bool) -> None:
        if (tally := self.by_sizes.get(sizes)) is None:
            self.envelope = widened(self.envelope, sizes) if self.calls else sizes
            if len(self.by_sizes) >= _MOST_SIZES:
                ranked = sorted(self.by_sizes.copy().items(), key=lambda item: -item[1].seconds)
                self.by_sizes = dict(ranked[: _MOST_SIZES // 2])
            tally = self.by_sizes[sizes] = Tally()
        if not self.calls:
            # The first call is mostly set-up, which no build would save.
            self.first_seconds, seconds = seconds, 0
        else:
            self.quickest = min(self.quickest, seconds)
            self.quickest_unaided = min(self.quickest_unaided, math.inf if is_served else seconds)
        self.latest = sizes
        self.calls += 1
        self.seconds += seconds
        tally.calls += 1
        tally.seconds += seconds
        if self.is_crowded:
            self.overlapping.calls += 1
            self.overlapping.seconds += seconds
        if not is_served:
            for tally in (self.unserved, self.unaided):
                tally.calls += 1
                tally.seconds += seconds
