"""What each function, model, predict and fit has cost, for the report."""

import os
import threading
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from .callsite import calling_line
from .events import Kind
from .gauge import Gauge

if TYPE_CHECKING:
    from .selection.candidate import Candidate

Result = TypeVar("Result")
_MOST_NOTES, _MOST_OUTCOMES, _MOST_SITES = 12, 16, 500


class Outcome:
    """Of one traced function."""

    # Calls so far that a faster candidate might soon replace. A benchmark warms up while it grows.
    settling_calls = 0

    def __init__(self) -> None:
        self.seconds = 0.0
        self.engine, self.precision = "tensorflow", "fp32"
        self.notes: dict[str, Kind] = {}
        self.settling = self.mostly_products = False

    def add(self, candidate: "Candidate", seconds: float) -> None:
        self.seconds += seconds
        self.engine, self.precision = candidate.engine.name, candidate.engine.precision
        if self.settling:  # Each write to a class slows the next reads of its instances.
            Outcome.settling_calls += 1

    def note(self, kind: Kind, text: str) -> None:
        if len(self.notes) < _MOST_NOTES:
            self.notes[text] = kind


class _Thread(threading.local):
    site: "Site | None" = None
    # Every hook steps aside, so that the call can be timed as plain TensorFlow runs it.
    plain = False


here = _Thread()


class Site:
    """One row of the report."""

    # Whether somebody has asked for the report, and so for gains to be measured.
    measuring = False

    def __init__(self, kind: str, name: str, where: str | None) -> None:
        self.kind, self.name, self.where = kind, name, where
        self.count, self.seconds = 0, 0.0
        self.seconds_waiting = self.seconds_tracing = 0.0
        # Of a trace that plain TensorFlow would have made a second time.
        self.seconds_spared = 0.0
        self.traces = 0
        # The steps that the Keras loop which is running here has yet to take.
        self.steps_ahead = 0
        self.outcomes: list[Outcome] = []
        # Why its Python is not traced, and the step that would change that.
        self.reason = self.advice = ""
        # False where a plain call would draw from another random stream.
        self.comparable = True
        self.gauge, self._first_seconds = Gauge(), 0.0
        # Of a fit: the shapes and the start of the step that is running.
        self._step: tuple[Hashable, float] | None = None
        self._has_steps = False

    def attach(self, outcome: Outcome) -> None:
        if outcome not in self.outcomes:
            longest = sorted(self.outcomes, key=lambda each: -each.seconds)
            self.outcomes = [*longest[:_MOST_OUTCOMES], outcome]

    def run(self, call: Callable[..., Result], *args: Any, shapes: Hashable = None) -> Result:
        """Only calls with equal `shapes` are compared, and none without."""
        outer, was_plain = here.site, here.plain
        gauged = shapes is not None and self.count and self.comparable and not was_plain
        plain = here.plain = was_plain or bool(gauged and self.gauge.wants_plain)
        here.site, start = self, perf_counter()
        try:
            result = call(*args)
        finally:
            seconds = perf_counter() - start
            here.site, here.plain, self._step = outer, was_plain, None
            self.count += 1
            self.seconds += seconds
        if self.count.bit_count() == 1:
            # The first call is often a warm-up, on a line of its own.
            self.where = calling_line()
            self._first_seconds = self._first_seconds or seconds
        if gauged:
            self.gauge.add(shapes, seconds, plain)
            if plain:
                # It passes the selection by, and must not look like its end.
                Outcome.settling_calls += 1
        return result

    def end_step(self, *, counts: bool = True) -> None:
        if self._step:
            if counts:
                self.gauge.add(self._step[0], perf_counter() - self._step[1], here.plain)
            self._step, here.plain = None, False

    def next_step_is_plain(self) -> bool:
        return self._has_steps and self.comparable and self.gauge.wants_plain

    def begin_step(self, shapes: Hashable) -> None:
        """A fit is one long call, so its steps are compared, each with its input and callbacks."""
        if self._has_steps and self.comparable:
            here.plain, self._step = self.gauge.wants_plain, (shapes, perf_counter())
        self._has_steps = True

    def speed_up(self) -> float | None:
        """What was not compared, such as the first call, counts on both sides."""
        ours, plain = self.gauge.compared()
        rest = self._first_seconds
        if self._has_steps:
            rest = self.seconds - self.gauge.plain_seconds - ours
        plain += self.seconds_spared
        return (rest + plain) / (rest + ours) if ours and rest >= 0 else None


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
