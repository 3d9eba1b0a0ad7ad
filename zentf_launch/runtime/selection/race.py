"""Decides between two ways of running a function, by timing calls that the program makes anyway."""

import math
import statistics
import threading
from collections.abc import Callable

from .policy import CLEAR_LEAD

_FEWEST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 2, 7, 100
_FEWEST_UNEVEN_ROUNDS, _ROUNDS_FOR_A_SMALL_GAP = 5, 4
_ENOUGH_SECONDS = 0.25
_CALLS_FOR_EACH_THREAD = 4
# In a call this long, a cold cache makes no difference.
_LONG_CALL = 0.04
# The other side's threads spin on for a while, and its weights fill the cache.
_SHORTEST_TURN, _SHORTEST_CROWDED_TURN, _MOST_CALLS_IN_A_TURN = 0.01, 0.04, 128


class Race:
    """The two sides take turns, and each pair of turns gives one ratio.

    Where short calls follow one another, a turn is several, and its quickest counts. Where
    calls overlap, a call's own time is mostly waiting, so a turn measures throughput.

    `par` is the quickest call that the champion has made. A challenger that is far under it wins
    at once, which spares the program the champion's turns.
    """

    def __init__(self, clock: Callable[[], float], needed_speed_up: float, par: float = 0) -> None:
        self._par, self._under_par = par, list[float]()
        self._clock, self._lock, self._needed = clock, threading.Lock(), needed_speed_up
        self._challenging, self._running, self._last = True, 0, clock()
        self._first: tuple[float, bool] | None = None
        self._ratios: list[float] = []
        self._seconds = 0.0
        self._shapes: set[object] = set()
        self._new_turn()

    def _new_turn(self) -> None:
        self._calls, self._busy, self._quickest = 0, 0.0, math.inf
        self._crowd = max(self._running, 1)

    def _tick(self) -> None:
        now = self._clock()
        self._busy += now - self._last if self._running else 0
        self._last = now

    def enter(self) -> bool:
        """Whether the challenger runs this call."""
        with self._lock:
            self._tick()
            self._running += 1
            self._crowd = max(self._crowd, self._running)
            return self._challenging

    def leave(self, challenged: bool, seconds: float, shapes: object, *, disturbed: bool) -> None:
        with self._lock:
            self._tick()
            self._running -= 1
            if challenged and not self._ratios and CLEAR_LEAD * seconds < self._par:
                self._under_par.append(seconds)
                # Even a long call keeps the turn, as one more like it settles the race.
                disturbed = True
            if disturbed:
                return self._new_turn()
            if challenged != self._challenging:
                # This call began in the previous turn, and has delayed the present turn's calls.
                self._calls, self._busy = 0, 0.0
                return None
            if len(self._shapes) < 2:
                self._shapes.add(shapes)
            self._calls, self._quickest = self._calls + 1, min(self._quickest, seconds)
            crowded = self._crowd > 1
            alone = 1 if seconds > _LONG_CALL else 2
            fewest = _CALLS_FOR_EACH_THREAD * self._crowd if crowded else alone
            is_warm = self._busy >= (_SHORTEST_CROWDED_TURN if crowded else _SHORTEST_TURN)
            if self._calls >= (fewest if is_warm else max(fewest, _MOST_CALLS_IN_A_TURN)):
                self._end_turn(self._busy / self._calls if crowded else self._quickest, crowded)

    def _end_turn(self, seconds: float, crowded: bool) -> None:
        self._seconds += self._busy
        if self._challenging:
            self._first = seconds, crowded
        elif self._first and self._first[1] == crowded:
            self._ratios.append(self._first[0] / max(seconds, 1e-9))
        self._challenging = not self._challenging
        self._new_turn()

    @property
    def ratios(self) -> tuple[float, ...]:
        return tuple(self._ratios)

    @property
    def speed_up(self) -> float:
        ratios = self._ratios or [min(self._under_par) / self._par]
        return 1 / max(statistics.median(ratios), 1e-9)

    def challenger_wins(self) -> bool | None:
        """None while the race goes on."""
        if len(self._under_par) >= _FEWEST_ROUNDS:
            return True
        ratios = self._ratios[:]
        if len(ratios) < (_FEWEST_UNEVEN_ROUNDS if len(self._shapes) > 1 else _FEWEST_ROUNDS):
            return None
        gap = 1.25 if len(ratios) < _ROUNDS_FOR_A_SMALL_GAP else 1.1
        plain_to_see = max(ratios) < 1 / gap or min(ratios) > gap
        usual = _USUAL_ROUNDS * len(self._shapes)
        enough = len(ratios) >= _MOST_ROUNDS or (
            len(ratios) >= usual and self._seconds > _ENOUGH_SECONDS
        )
        return self.speed_up > self._needed if plain_to_see or enough else None
