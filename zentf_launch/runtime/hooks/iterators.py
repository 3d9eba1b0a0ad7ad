"""Frees tf.data iterators on another thread, as freeing one can stall the program.

An iterator waits for its autotuning thread to end. That thread often misses the signal, and sleeps
on for as long as the iterator has lived, up to a minute. So an epoch can take twice its time.
"""

import _thread
import atexit
import ctypes
import functools
import itertools
import re
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from ...patching import Patch
from .. import compat, exits
from ..config import Config
from ..graph import effects
from ..interrupts import contained, raise_if_interrupt
from ..state import runtime

# A younger iterator cannot stall for longer than this.
_YOUNGEST = 0.05
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0
# The end of these pipelines runs the program's Python, or finishes files, so it must be awaited.
_AWAITED_OPS = re.compile("PyFunc|Generator|Cache|Snapshot|Save|Load|DataService|Write|Print")
_AWAITED_KINDS = re.compile("Variant|Snapshot|Save|Load|DataService")
# The handles of the iterators that are alive, with when each was made.
_alive: dict[int, tuple[Any, float]] = {}
# Those of the iterators that are gone, until they have been freed.
_orphans: dict[int, list[Any]] = {}
_keys = itertools.count()


def _stages(last: Any) -> Iterator[Any]:
    pending, seen = [last], {id(last)}
    while pending:
        yield (stage := pending.pop())
        pending += (new := [each for each in compat.sources_of(stage)() if id(each) not in seen])
        seen.update(map(id, new))


def _ends_unseen(stage: Any) -> bool:
    kind = type(stage)
    if not kind.__module__.startswith("tensorflow.") or _AWAITED_KINDS.search(kind.__name__):
        return False
    if "Cache" in kind.__name__ and compat.cache_file_of(stage).numpy():
        return False
    functions = (compat.atomic_of(x.function) for x in compat.functions_in(stage)())
    return not any(map(_AWAITED_OPS.search, effects.op_types(functions)))


def _free(key: int) -> None:
    """A traced function may hold the handle for longer than the iterator, so this waits to be last.

    TensorFlow lets go of Python's lock while it frees a handle.
    """
    pause, unshared = _SHORTEST_PAUSE, [object()]
    while sys.getrefcount(_orphans[key][0]) > sys.getrefcount(unshared[0]):
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    with exits.parked_at_shutdown():
        _orphans[key].clear()
    del _orphans[key]


def _release(key: int) -> None:
    handle, made = _alive.pop(key, (None, 0))
    if handle is not None and time.perf_counter() - made > _YOUNGEST and not runtime.forked:
        _orphans[key] = [handle]
        try:
            _thread.start_new_thread(_free, (key,))
        except RuntimeError as error:  # The process may start no more threads.
            raise_if_interrupt(error)
            del _orphans[key]


def _leave_to_the_system() -> None:
    """Those that are still alive at exit are never freed, as that could stall too."""
    now = time.perf_counter()
    old = [handle for handle, made in list(_alive.values()) if now - made > _YOUNGEST]
    _alive.clear()
    if (old or _orphans) and not runtime.forked:
        old += [handle for held in list(_orphans.values()) for handle in held[:]]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([old, compat.context.context()]))
        exits.abandon_threads()


def _noting(create: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(create)
    def create_and_note(iterator: Any, dataset: Any) -> None:
        create(iterator, dataset)
        with contained():
            if tf.executing_eagerly() and all(map(_ends_unseen, _stages(dataset))):
                key, handle = next(_keys), compat.resource_of(iterator)
                _alive[key] = handle, time.perf_counter()
                weakref.finalize(iterator, _release, key).atexit = False

    return create_and_note


def patches(config: Config) -> list[Patch]:
    compat.require("sources_of", "functions_in", "cache_file_of", "resource_of")
    atexit.unregister(_leave_to_the_system)
    atexit.register(_leave_to_the_system)
    return [Patch(compat.OwnedIterator, compat.CREATE_ITERATOR, _noting)] * exits.ARE_POSSIBLE
