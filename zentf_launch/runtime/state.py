"""All that the runtime keeps for the whole process, and its fork handlers."""

import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from time import perf_counter
from typing import Any

from ..shared.store import Store
from .config import Config
from .process.build_thread import BuildThread
from .process.counting_clock import CountingClock
from .process.memory import MemoryAccount
from .process.weights import Weights


class BuildTimes:
    """Corrects each engine's estimates by the builds that this process has timed."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, float]] = {}

    def add(self, engine: str, estimated: float, measured: float) -> None:
        # Both sums start above zero, so that one tiny build cannot sway them.
        before = self._totals.get(engine, (0.25, 0.25))
        self._totals[engine] = before[0] + estimated, before[1] + measured

    def factors(self) -> dict[str, float]:
        return {name: measured / guess for name, (guess, measured) in list(self._totals.items())}


class Runtime:
    """The process's settings, its build thread, and what is known of weights, memory and builds."""

    def __init__(self) -> None:
        self.config = Config()
        self.is_on = False
        self.store = Store(None)
        # Counts each `disable()`, so that what was kept on the program's objects is not used again.
        self.generation = 0
        # Whether this is the child of a process in which TensorFlow had started its threads.
        self.forked = False
        self.build_thread, self.weights = BuildThread(), Weights()
        self.memory, self.build_times = MemoryAccount(), BuildTimes()
        # Each traced function that has been called, by name. None is one that could not be read.
        self.functions: dict[bytes, Any] = {}
        # What differs between the Keras packages that are hooked, by the name of each.
        self.keras_packages: dict[str, Any] = {}
        # Whatever decides what runs a call goes by this clock.
        self.clock: Callable[[], float] = perf_counter
        # Counts the eager ops of all threads. One in several is noted, and `look` is called for it.
        self.eager_ops: Iterator[int] = itertools.count()
        self.recent_op = 0
        self.look: Callable[[], None] = lambda: None
        self.release_steps: Callable[[], None] = lambda: None
        # What takes each hook off that is no patch.
        self.on_turning_off: dict[str, Callable[[], None]] = {}
        # Calls so far that a faster build might soon replace. A benchmark warms up while it grows.
        self.settling_calls = 0
        self.before_fork: dict[str, Callable[[], None]] = {}
        self.after_fork: dict[str, Callable[[], None]] = {}

    def turn_on(self, config: Config) -> None:
        self.config, self.is_on, self.store = config, True, Store(config.store)
        self.memory.goes_by_limits = config.repeatable
        counter = CountingClock()
        self.clock, self.eager_ops = (
            (counter, counter) if config.repeatable else (perf_counter, itertools.count())
        )

    def forget_traces(self) -> None:
        """Those of eager code, which may have taken in something that is now excluded."""
        self.generation += 1
        self.release_steps()

    def turn_off(self) -> None:
        self.is_on, self.generation = False, self.generation + 1
        self.weights.trust(False)
        while self.on_turning_off:
            self.on_turning_off.popitem()[1]()
        self.functions.clear()

    def in_parent(self) -> None:
        for step in list(self.before_fork.values()):
            step()

    def in_child(self) -> None:
        self.build_thread.forget()
        for step in list(self.after_fork.values()):
            step()


class _Thread(threading.local):
    """What the calling thread is in the middle of."""

    # The steps that the Keras loop which is running here has yet to take.
    steps_ahead = 0
    # A Keras loop with `run_eagerly` is running.
    runs_eagerly = False
    # Calls run as TensorFlow alone would run them, so that the report can time them.
    plain = False
    # They do so because the user has excluded the call that they are in.
    is_excluded = False
    # A tape is recording, or the results are for a comparison, so they must not come from int8.
    needs_exact_results = False
    # A shape gives integers, even in a program that asked for TensorFlow 1's `Dimension` objects.
    has_integer_sizes = False
    # The model whose Keras loop is running, and that loop's step: train, test or predict.
    loop: tuple[Any, str] | None = None
    # Its epochs, and the steps of each if they are known.
    loop_length: tuple[int, int | None] = 1, None
    # Its list of callbacks, unless that is of a class of the user's.
    callbacks: Any = None
    # The `Session.run` that is running is known to write nothing.
    session_only_reads = False
    # The calling layer may yet be traced as a whole, so its parts need no traces of their own.
    caller_may_be_traced = False
    # The functions of the user's that were entered through their stubs.
    running_steps: tuple[Any, ...] = ()
    # During a verification: each set of admitted sizes, with the sizes that a body has just met.
    sizes_met: list[tuple[set[Hashable], Hashable]] | None = None
    # The report's row that this time counts towards, and the outermost row around that one.
    site: Any = None
    outermost_site: Any = None
    # This time counts towards a tape's step too.
    is_taped = False


@contextlib.contextmanager
def exact_results() -> Iterator[None]:
    before, here.needs_exact_results = here.needs_exact_results, True
    try:
        yield
    finally:
        here.needs_exact_results = before


runtime, here = Runtime(), _Thread()
if hasattr(os, "register_at_fork"):
    # Python keeps a fork handler past its last collection, and all that the handler leads to.
    _before, _after = runtime.in_parent, runtime.in_child
    os.register_at_fork(before=weakref.proxy(_before), after_in_child=weakref.proxy(_after))
