"""What each function, model, predict and fit has cost, for the report."""

import collections
from collections.abc import Callable, Hashable
from time import perf_counter
from types import CodeType
from typing import Any, TypeVar

from ..compat import core
from ..events import Kind, log
from ..process.ownership import Line, calling_line
from ..state import here, runtime
from .gauge import Gauge

Result = TypeVar("Result")
# The kind and the name of a dataset's row.
DATASET = "dataset"
_MOST_NOTES, _MOST_STANDINGS, _MOST_SITES = 12, 16, 500
# The engine that a row names is the one that has answered most of about this many last calls.
_RECENT_CALLS = 8
# Under this name, an iterator's handle has the row of its dataset.
_SOURCE = "zentf_source"


class Standing:
    """What became of one traced function: who answers its calls, and what was noted on the way."""

    def __init__(self, subject: str = "") -> None:
        self._subject, self.seconds = subject, 0.0
        self.engine, self.precision = "tensorflow", "fp32"
        self.notes: dict[str, Kind] = {}
        self.mostly_matmuls = False
        # Whether a stored verdict was used.
        self.cached = False
        # Gives what is known so far of the int8 build that was last kept.
        self.int8: Callable[[], dict[str, Any]] | None = None
        # For each engine in a lower precision, the calls that it has answered; and all calls.
        self._lowered, self._calls = collections.Counter[tuple[str, str]](), 0
        self._recipe, self._lead, self._gain = None, 0, (0.0, 0.0, 1.0)

    def add(self, runner: Any, seconds: float) -> None:
        """`runner` is the one that gave the answer."""
        self.seconds, self._calls, recipe = self.seconds + seconds, self._calls + 1, runner.recipe
        if recipe.precision.name != "fp32":
            self._lowered[recipe.engine, recipe.precision.name] += 1
        if recipe is self._recipe:
            self._lead += self._lead < _RECENT_CALLS
        elif self._lead > 0:
            self._lead -= 1
        else:
            self._recipe = recipe
            self.engine = recipe.engine.split()[0]
            self.precision = recipe.precision.name.split()[0]

    def engine_and_precision(self) -> tuple[str, str]:
        """The latest, unless a lower precision gave most of the answers."""
        for (engine, precision), calls in self._lowered.most_common(1):
            if self.precision == "fp32" and 2 * calls > self._calls:
                return engine.split()[0], precision.split()[0]
        return self.engine, self.precision

    def start_afresh(self, speed_up: float | None = None) -> None:
        """`speed_up` is that of the build which answers from now on, if a race has shown it."""
        self._lead, self._gain = 0, (self.seconds_saved(), self.seconds, speed_up or 1.0)

    def seconds_saved(self) -> float:
        earlier, since, speed_up = self._gain
        return earlier + (self.seconds - since) * (speed_up - 1)

    def note(self, kind: Kind, text: str) -> None:
        log.add(kind, self._subject, text)
        if len(self.notes) < _MOST_NOTES:
            self.notes[text] = kind


def may_sample() -> bool:
    """Plain calls come by the clock and round in their own way. A build would slow them down."""
    is_exact = runtime.config.repeatable or runtime.config.audit == "all" or core.is_deterministic()
    return not (is_exact or runtime.build_thread.busy)


class Site:
    """One row of the report."""

    # Whether somebody has asked for the report, and so for gains to be measured.
    measuring = False

    def __init__(self, kind: str, name: str, line: Line | None) -> None:
        self.kind, self.name, self.line = kind, name, line
        self.count, self.seconds = 0, 0.0
        # The time inside no other row, and the part of that outside a tape's step too.
        self.seconds_outermost = self.seconds_alone = 0.0
        self.seconds_waiting = self.seconds_tracing = 0.0
        # The time of the traces and input pipelines that only plain TensorFlow would have made.
        self.seconds_spared = 0.0
        # What was saved by calls whose plain time is an estimate, and the time of making those.
        self._estimated = self.seconds_estimating = 0.0
        self.traces, self.cached = 0, False
        # Its audits, their largest error and its limit, and what the first failure showed.
        self.audits, self.largest_error, self.limit, self.failed_audit = 0, 0.0, 0.0, ""
        # The row of the dataset that it has last waited for.
        self.source: Site | None = None
        self.standings: list[Standing] = []
        # Why its Python is not traced, and the step that would change that.
        self.reason = self.advice = ""
        # For a function that was refused: its code, and the time of eager ops under it since.
        self.refused_code: CodeType | None = None
        self.seconds_untraced = 0.0
        # False where a plain call would draw from another random stream.
        self.comparable = True
        self.gauge, self._first_seconds = Gauge(), 0.0
        # Of a loop that is compared by steps: the shapes and the start of the step that is running.
        self._step: tuple[Hashable, float] | None = None
        self.has_steps = False
        # The first step of a call may be that of a new model, and so include its trace.
        self._is_past_first_step = False

    def attach(self, standing: Standing) -> None:
        if standing not in self.standings:
            longest = sorted(self.standings, key=lambda each: -each.seconds)
            self.standings = [*longest[:_MOST_STANDINGS], standing]

    def note_untraced(self, code: CodeType, seconds: float) -> None:
        self.refused_code = code
        self.seconds_untraced += seconds

    @property
    def where(self) -> str | None:
        return self.line.where if self.line else None

    def _wants_plain(self) -> bool:
        return self.gauge.wants_plain and self.comparable and not self._estimated and may_sample()

    def run(self, call: Callable[..., Result], *args: Any, shapes: Hashable = None) -> Result:
        """Only calls with equal `shapes` are compared, and none without."""
        outer, was_plain = here.site, here.plain
        gauged = shapes is not None and self.count and self.comparable and not self.has_steps
        plain = here.plain = was_plain or bool(gauged and self._wants_plain())
        here.outermost_site = here.outermost_site if outer else self
        here.site, self._is_past_first_step, start = self, False, perf_counter()
        try:
            result = call(*args)
        finally:
            seconds = perf_counter() - start
            here.site, here.plain, self._step = outer, was_plain, None
            self.count += 1
            self.seconds += seconds
            if outer is None:
                self.seconds_outermost += seconds
                self.seconds_alone += 0 if here.is_taped else seconds
        if self.count.bit_count() == 1:
            # The first call is often a warm-up, on a line of its own.
            self.line = calling_line()
            self._first_seconds = self._first_seconds or seconds
        if gauged:
            self.gauge.add(shapes, seconds, plain)
            if plain:
                # No controller sees a plain call, and a benchmark must go on warming up.
                runtime.settling_calls += 1
        return result

    def end_step(self, *, counts: bool = True) -> None:
        if self._step:
            if counts:
                self.gauge.add(self._step[0], perf_counter() - self._step[1], here.plain)
            self._step, here.plain = None, here.is_excluded

    def next_step_is_plain(self) -> bool:
        return self._is_past_first_step and self._wants_plain()

    def begin_step(self, shapes: Hashable) -> None:
        """A long loop is one call, so its steps are compared, each with its input and callbacks."""
        if self._is_past_first_step and self.comparable and not here.is_excluded:
            here.plain, self._step = self._wants_plain(), (shapes, perf_counter())
        self.has_steps = self._is_past_first_step = True

    def note_estimate(self, seconds: float, plain_seconds: float, overhead: float) -> None:
        """Of a call that is too long to run plain. Making the estimate took `overhead`."""
        self._estimated += plain_seconds - seconds
        self.seconds_estimating += overhead

    def seconds_saved(self) -> float:
        """Where no plain call was timed, the races still show what the engines saved."""
        if self._estimated:
            return self._estimated
        if self.gauge.has_plain_calls():
            return self.gauge.seconds_saved() + self.seconds_spared
        return sum(each.seconds_saved() for each in self.standings)

    def speed_up(self) -> float | None:
        """What was not compared, such as the first call, counts on both sides."""
        if self._estimated:
            return 1 + self._estimated / (self.seconds - self.seconds_estimating)
        ours, plain = self.gauge.compared()
        rest = self._first_seconds
        if self.has_steps:
            rest = self.seconds - self.gauge.plain_seconds - ours
        plain += self.seconds_spared
        return (rest + plain) / (rest + ours) if ours and rest >= 0 else None


sites: dict[tuple[str, str, Line | None], Site] = {}
runtime.after_fork["report"] = sites.clear


def site(kind: str, name: str) -> Site:
    """For the line of the program that is calling."""
    key = kind, name, calling_line()
    if key not in sites and len(sites) >= _MOST_SITES:
        sites.pop(min(list(sites.items()), key=lambda item: item[1].seconds)[0], None)
    return sites.get(key) or sites.setdefault(key, Site(*key))


def waiting_for(source: Site | None, read: Callable[..., Result], *args: Any) -> Result:
    """Runs a read from an input pipeline, whose row is `source` if it has one."""
    start = perf_counter()
    try:
        return read(*args)
    finally:
        seconds = perf_counter() - start
        if source:
            source.count, source.seconds = source.count + 1, source.seconds + seconds
        if here.site:
            here.site.seconds_waiting += seconds
            here.site.source = source or here.site.source


def waiting(read: Callable[..., Result], *args: Any) -> Result:
    """The same, for a call that has an iterator's handle among its arguments."""
    given = (x for arg in args for x in (arg if type(arg) in (list, tuple) else (arg,)))
    sources = (vars(x).get(_SOURCE) for x in given if type(x) is core.EagerTensor)
    return waiting_for(next(filter(None, sources), None), read, *args)


def note_iterator(iterator: Any, source: Site) -> None:
    setattr(core.resource_of(iterator), _SOURCE, source)
