"""What each function, model, predict and fit has cost, for the report."""

import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from .callsite import calling_line
from .events import Kind

if TYPE_CHECKING:
    from .selection.candidate import Candidate

Result = TypeVar("Result")
_MOST_NOTES, _MOST_OUTCOMES, _MOST_SITES = 12, 16, 500
# The first plain call of each few only warms up. Together they take a hundredth of the time.
_PLAIN_CALLS, _SECONDS_FOR_EACH_PLAIN_SECOND = 3, 100


class Outcome:
    """Of one traced function."""

    # Calls so far that a faster candidate might soon replace. A benchmark warms up while it grows.
    settling_calls = 0

    def __init__(self) -> None:
        self.seconds = 0.0
        # What the races say that the kept engines have saved.
        self.saved = 0.0
        self.engine, self.precision = "tensorflow", "fp32"
        self.notes: dict[str, Kind] = {}
        self.settling = self.mostly_products = False

    def add(self, candidate: "Candidate", seconds: float) -> None:
        self.seconds += seconds
        self.saved += seconds * ((candidate.speed_up or 1) - 1)
        self.engine, self.precision = candidate.engine.name, candidate.engine.precision
        Outcome.settling_calls += self.settling

    def note(self, kind: Kind, text: str) -> None:
        if len(self.notes) < _MOST_NOTES:
            self.notes[text] = kind


class _Thread(threading.local):
    site: "Site | None" = None
    # Every hook steps aside, so that the call can be timed as plain TensorFlow runs it.
    plain = False


here = _Thread()


class _Gauge:
    """Measures a gain, by now and then letting a few of the program's calls run plain."""

    def __init__(self) -> None:
        self._left, self._due = 0, 0.0
        self._times: dict[Hashable, tuple[deque[float], deque[float]]] = {}
        self._latest: Hashable = None

    def runs_plain(self, seconds_so_far: float) -> bool:
        if self._left <= 0 and seconds_so_far >= self._due:
            self._left, self._due = _PLAIN_CALLS, seconds_so_far
        return self._left > 0

    def add(self, shapes: Hashable, seconds: float, plain: bool) -> None:
        if plain:
            self._left -= 1
            self._due += seconds * _SECONDS_FOR_EACH_PLAIN_SECOND
            if self._left < _PLAIN_CALLS - 1:
                both = self._times.setdefault(shapes, (deque(maxlen=8), deque(maxlen=31)))
                both[0].append(seconds)
        elif shapes in self._times:
            self._times[shapes][1].append(seconds)
            self._latest = shapes

    def speed_up(self) -> float | None:
        plain, ours = map(list, self._times.get(self._latest, ((), ())))
        latest = ours[len(ours) // 2 :]
        return statistics.median(plain) / statistics.median(latest) if len(latest) > 1 else None


class Site:
    """One row of the report."""

    # Whether somebody has asked for the report, and so for gains to be measured.
    measuring = False

    def __init__(self, kind: str, name: str, where: str | None) -> None:
        self.kind, self.name, self.where = kind, name, where
        self.count, self.seconds = 0, 0.0
        self.seconds_waiting = self.seconds_tracing = 0.0
        self.traces = 0
        # The steps that the Keras loop which is running here has yet to take.
        self.steps_ahead = 0
        self.outcomes: list[Outcome] = []
        # Why its Python is not traced, and the step that would change that.
        self.reason = self.advice = ""
        # False where a plain call would draw from another random stream.
        self.comparable = True
        self._gauge = _Gauge()

    def attach(self, outcome: Outcome) -> None:
        if outcome not in self.outcomes:
            longest = sorted(self.outcomes, key=lambda each: -each.seconds)
            self.outcomes = [*longest[:_MOST_OUTCOMES], outcome]

    def run(self, call: Callable[..., Result], *args: Any, shapes: Hashable = None) -> Result:
        """Only calls with equal `shapes` are compared, and none without."""
        outer, was_plain = here.site, here.plain
        gauged = shapes is not None and self.count and self.comparable and not was_plain
        plain = here.plain = was_plain or bool(gauged and self._gauge.runs_plain(self.seconds))
        here.site, start = self, perf_counter()
        try:
            result = call(*args)
        finally:
            seconds = perf_counter() - start
            here.site, here.plain = outer, was_plain
            self.count += 1
            self.seconds += seconds
        if self.count.bit_count() == 1:
            # The first call is often a warm-up, on a line of its own.
            self.where = calling_line()
        if gauged:
            self._gauge.add(shapes, seconds, plain)
            # A plain call passes the selection by, and must not look like its end.
            Outcome.settling_calls += plain
        return result

    def speed_up(self) -> float | None:
        if self.kind != "fit":
            return self._gauge.speed_up()
        saved = sum(each.saved for each in self.outcomes)
        return 1 + saved / self.seconds if saved and self.seconds else None


sites: dict[tuple[str, str, str | None], Site] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=sites.clear)


def site(kind: str, name: str) -> Site:
    """For the line of the program that is calling."""
    key = kind, name, calling_line()
    if key not in sites and len(sites) >= _MOST_SITES:
        sites.pop(min(list(sites.items()), key=lambda item: item[1].seconds)[0], None)
    return sites.get(key) or sites.setdefault(key, Site(*key))


def steps_ahead() -> int:
    return here.site.steps_ahead if here.site else 0


def waiting(read: Callable[..., Result], *args: Any) -> Result:
    """Runs a read from an input pipeline."""
    start = perf_counter()
    try:
        return read(*args)
    finally:
        if here.site:
            here.site.seconds_waiting += perf_counter() - start
