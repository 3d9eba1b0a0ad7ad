"""Coordinate descent: one parameter at a time, keeping each change that helps.

The trials number the sum of the choices, where trying every combination takes their product.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..bench.statistics import SpeedUp, of_ratios

# What differs from the default. The default itself is empty.
Settings = dict[str, Any]
# Each takes the best settings so far and gives the alternatives to try for one parameter.
Dimension = Callable[[Settings], Sequence[Settings]]
_CONFIRMATION_ROUNDS = 8
# Less than what is stored: a small lead, such as another backend's, can open up larger ones.
_WORTH_FOLLOWING = 1.02
# The share of the budget that the search may use. The rest is for confirming the winner.
_SEARCH_SHARE = 0.6


class Trial(NamedTuple):
    """How one set of settings did."""

    settings: Settings
    # ok, wrong, crash or timeout.
    status: str
    # Against the default: above 1 is better.
    gain: float | None = None
    detail: str = ""


class Objective(Protocol):
    """Whatever can measure settings against the default."""

    def trial(self, settings: Settings, best: float) -> Trial:
        """May stop early once the settings are clearly behind a gain of `best`."""

    def pairs(self, settings: Settings) -> Iterator[float]:
        """Gains over the default in fresh, paired runs. Ends if the settings fail."""


@dataclass
class Search:
    """One search, within a budget of seconds."""

    budget: float
    finished: Callable[[Trial], None] = lambda trial: None
    # From an interrupted search; they are not run again.
    known: Sequence[Trial] = ()
    clock: Callable[[], float] = time.monotonic
    trials: list[Trial] = field(default_factory=list)
    cut_short: bool = False

    def __post_init__(self) -> None:
        self._start = self.clock()

    def _try(self, objective: Objective, settings: Settings, best: float) -> Trial | None:
        trial = next((each for each in self.known if each.settings == settings), None)
        if trial is None:
            if self.clock() - self._start > _SEARCH_SHARE * self.budget:
                self.cut_short = True
                return None
            trial = objective.trial(settings, best)
            self.finished(trial)
        self.trials.append(trial)
        return trial

    def best(self, objective: Objective, dimensions: Sequence[Dimension]) -> Settings:
        settings: Settings = {}
        gain = 1.0
        for dimension in dimensions:
            base, bar = settings, gain * _WORTH_FOLLOWING
            for change in dimension(base):
                trial = self._try(objective, base | change, gain)
                if trial and trial.gain and trial.gain > bar:
                    settings, gain, bar = trial.settings, trial.gain, trial.gain
        return settings

    def confirm(self, objective: Objective, settings: Settings) -> SpeedUp | None:
        """Fresh runs, because the best of many noisy trials always looks better than it is."""
        gains: list[float] = []
        for gain in objective.pairs(settings):
            gains.append(gain)
            # Of up to eight pairs, the sign test lets none be lost.
            if gain <= 1 or len(gains) >= _CONFIRMATION_ROUNDS:
                return of_ratios(gains)
            if self.clock() - self._start > self.budget:
                self.cut_short = of_ratios(gains).verdict != "faster" or self.cut_short
                return of_ratios(gains)
        return None


def describe(settings: Mapping[str, Any]) -> str:
    words = (
        f"{len(value)} kernel rule(s)" if name == "rules" else f"{name}={str(value).lower()}"
        for name, value in settings.items()
    )
    return " ".join(words) or "default"
