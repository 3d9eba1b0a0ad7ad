"""Spares Python's garbage collector the walks that would find next to nothing.

Importing TensorFlow makes half a million objects that live until the end, and other imports and the
first traces make as many again. A full collection walks them all, and comes whenever their number
has grown by a quarter. The import hook loads this before TensorFlow, so it imports little.
"""

import contextlib
import gc
import operator
import os
import threading
import time
from collections.abc import Iterator

# A full collection is put off once it is this many younger ones away.
_MARGIN = 2
# So many times at most, and only until Python has made so many full ones after all.
_MOST_DELAYS, _MOST_FULL_COLLECTIONS = 32, 2
# Garbage that waits may raise the process's peak memory by this factor.
_MOST_GROWTH = 1.25


class Pauses:
    """For the report: the time of the imports for which the collector was paused."""

    seconds = 0.0


def _age_all() -> None:
    """Makes every object old and resets the collector's counts, without a walk.

    No bytecode runs between the two calls, so no signal or thread can find anything frozen.
    """
    any(map(operator.methodcaller("__call__"), (gc.freeze, gc.unfreeze)))


def _peak_memory() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _full_collections() -> int:
    return int(gc.get_stats()[2]["collections"])


class _Delays:
    """Puts off full collections while a program starts up. Young ones go on as usual."""

    def __init__(self) -> None:
        self._left = 0
        self._thresholds: tuple[int, ...] = ()
        # The number of full collections at the start and at the last look, and the peak since then.
        self._first = self._seen = self._peak = 0

    def start(self) -> None:
        if os.name != "posix":
            return
        if not self._thresholds:
            self._left, self._thresholds = _MOST_DELAYS, gc.get_threshold()
            self._first = self._seen = _full_collections()
        self._peak = _peak_memory()

    def consider(self, *, is_import: bool = False) -> None:
        """Call this wherever long-lived objects are made. What imports take is no garbage."""
        if not self._left or gc.get_count()[2] < self._thresholds[2] - _MARGIN:
            return
        seen, peak = _full_collections(), _peak_memory()
        if is_import or seen != self._seen:
            self._seen, self._peak = seen, peak
        if peak > _MOST_GROWTH * self._peak or not gc.isenabled():
            return
        is_tuned = gc.get_threshold() != self._thresholds or gc.get_freeze_count()
        if is_tuned or seen - self._first >= _MOST_FULL_COLLECTIONS:
            self._left = 0
            return
        self._left -= 1
        gc.collect(1)
        _age_all()


delays = _Delays()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector, unless it is off already, or other threads could tell."""
    if not (gc.isenabled() and gc.get_threshold()[0]) or threading.active_count() > 1:
        yield
        return
    gc.disable()
    start = time.perf_counter()
    try:
        yield
        # Both ways age the new objects, so that no young collection meets them. Thawing takes no
        # walk, but would also undo a freeze of the program's.
        if gc.get_freeze_count():
            gc.collect()
        else:
            _age_all()
            delays.start()
    finally:
        gc.enable()
        Pauses.seconds += time.perf_counter() - start
