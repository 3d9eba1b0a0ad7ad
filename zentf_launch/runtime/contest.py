"""Decides between two programs by timing the calls that the user's program makes anyway."""

import statistics
from typing import Generic, TypeVar

Runner = TypeVar("Runner")
# A challenger must be this much faster, so that noise alone does not crown it.
_MARGIN = 0.97
_FEWEST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 2, 7, 100
_ENOUGH_SECONDS = 0.25


class Contest(Generic[Runner]):
    """Rounds of four calls, two each. The faster of two hides a cold cache or a first use."""

    def __init__(self, champion: Runner, challenger: Runner) -> None:
        self.champion, self.challenger = champion, challenger
        self._times: dict[bool, list[float]] = {False: [], True: []}
        self._ratios: list[float] = []
        self._seconds = 0.0

    def next(self) -> Runner:
        return self.challenger if len(self._times[True]) < 2 else self.champion

    def record(self, runner: Runner, seconds: float) -> None:
        self._times[runner is self.challenger].append(seconds)
        if min(map(len, self._times.values())) >= 2:
            theirs, ours = min(self._times[True]), min(self._times[False])
            self._ratios.append(theirs / max(ours, 1e-9))
            self._seconds += 2 * (theirs + ours)
            self._times = {False: [], True: []}

    @property
    def speed_up(self) -> float:
        return 1 / statistics.median(self._ratios)

    def winner(self) -> Runner | None:
        rounds = len(self._ratios)
        if rounds < _FEWEST_ROUNDS:
            return None
        plain_to_see = max(self._ratios) < 0.8 or min(self._ratios) > 1.25
        enough = rounds >= _MOST_ROUNDS or (
            rounds >= _USUAL_ROUNDS and self._seconds > _ENOUGH_SECONDS
        )
        if not (plain_to_see or enough):
            return None
        return self.challenger if statistics.median(self._ratios) < _MARGIN else self.champion
