"""Spares Python's garbage collector the walks that would find next to nothing.

Importing TensorFlow makes half a million objects that live until the end, and other imports and the
first traces make as many again. A full collection walks them all, and comes whenever their number
has grown by a quarter. The import hook loads this before TensorFlow, so it imports little.
"""

import contextlib
import gc
import operator
import sys
import threading
import time
from collections.abc import Iterator

# A full collection is put off once it is this many younger ones away.
_MARGIN = 2
# So many times at most, and only until Python has made so many full ones after all.
_MOST_DELAYS, _MOST_FULL_COLLECTIONS = 32, 2
# Garbage that waits may raise the process's memory by this factor.
_MOST_GROWTH = 1.25
# Where so many modules were imported meanwhile, the growth is theirs.
_MANY_MODULES = 50


class Pauses:
    """For the report: the time of the imports for which the collector was paused."""

    seconds = 0.0


def _age_all() -> None:
    """Makes every object old and resets the collector's counts, without a walk.

    No bytecode runs between the two calls, so no signal or thread can find anything frozen.
    """
    any(map(operator.methodcaller("__call__"), (gc.freeze, gc.unfreeze)))


def _resident_pages() -> int:
    """Zero where that is not known. The peak would not do, as a process inherits its parent's."""
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1])
    return 0


def _full_collections() -> int:
    return int(gc.get_stats()[2]["collections"])


class _Delays:
    """Puts off full collections while a program starts up. Young ones go on as usual."""

    def __init__(self) -> None:
        self._left = 0
        self._thresholds: tuple[int, ...] = ()
        self._collections_at_start = 0
        # Memory may grow from `_pages`, which is read again after a collection or many imports.
        self._collections = self._modules = self._pages = 0
        self._refused_at: int | None = None

    def start(self) -> None:
        if not self._thresholds:
            self._left, self._thresholds = _MOST_DELAYS, gc.get_threshold()
            self._collections_at_start = self._collections = _full_collections()
        self._modules, self._pages = len(sys.modules), _resident_pages()

    def consider(self) -> None:
        """Call this wherever long-lived objects are made."""
        if not self._left or (count := gc.get_count()[2]) < self._thresholds[2] - _MARGIN:
            return
        # Reading the memory takes a moment, so it is read once between two younger collections.
        if count == self._refused_at:
            return
        collections, modules, pages = _full_collections(), len(sys.modules), _resident_pages()
        if collections > self._collections or modules > self._modules + _MANY_MODULES:
            self._collections, self._modules, self._pages = collections, modules, pages
        is_tuned = gc.get_threshold() != self._thresholds or gc.get_freeze_count()
        if is_tuned or collections - self._collections_at_start >= _MOST_FULL_COLLECTIONS:
            self._left = 0
        elif 0 < pages <= _MOST_GROWTH * self._pages and gc.isenabled():
            self._left, self._refused_at = self._left - 1, None
            gc.collect(1)
            _age_all()
        else:
            self._refused_at = count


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
        Pauses.seconds += time.perf_counter() - start
        # Both ways age the new objects, so that no young collection meets them. Thawing takes no
        # walk, but would also undo a freeze of the program's.
        if gc.get_freeze_count():
            gc.collect()
        else:
            _age_all()
            delays.start()
    finally:
        gc.enable()
