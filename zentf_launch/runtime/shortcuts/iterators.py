"""Spares the program a stall when it frees a tf.data iterator, where it cannot tell.

An iterator first stops its pipeline, and then waits for its autotuning thread. That thread often
misses the signal, and sleeps on for as long as the iterator has lived, up to a minute. So another
thread frees the iterator, and the program waits only for as long as that usually takes. This is
done only for a pipeline that writes nothing and keeps nothing for the next iterator.
"""

import atexit
import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core, data
from ..compat.lookup import require
from ..config import Config
from ..graph import effects
from ..graph.analysis import names
from ..process.build_thread import wait_for
from ..process.interrupts import contained
from ..state import runtime

# The program waits this long. An iterator that is younger cannot stall for longer.
_USUAL_SECONDS = 0.02
# The stages whose end leaves no trace.
_STATELESS_STAGES = names("""
    TensorSlice Tensor Range Batch PaddedBatch Unbatch Map Filter Zip
    Concatenate Repeat Take Skip Shard Shuffle Prefetch Options NormalizeToDense Restructured""")
# When each iterator that may be freed in this way was made.
_made: "weakref.WeakKeyDictionary[Any, float]" = weakref.WeakKeyDictionary()
_freeing: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


def _ends_unseen(stage: Any) -> bool:
    functions = map(core.atomic_of, data.functions_of(stage))
    is_known = data.kind_of(stage) in _STATELESS_STAGES
    return is_known and effects.is_pure(effects.op_types(functions))


def _noting(create: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(create)
    def create_and_note(iterator: Any, dataset: Any) -> None:
        create(iterator, dataset)
        with contained():
            if tf.executing_eagerly() and all(map(_ends_unseen, data.stages_of(dataset))):
                _made[iterator] = time.perf_counter()

    return create_and_note


def _free(iterator: Any) -> None:
    """TensorFlow lets go of Python's lock while it frees the handle."""
    is_old = time.perf_counter() - _made.get(iterator, float("inf")) > _USUAL_SECONDS
    if is_old and not (runtime.forked or runtime.build_thread.is_ending or sys.is_finalizing()):
        held = [vars(iterator).pop(core.ITERATOR_HANDLE)]
        _freeing.add(thread := threading.Thread(None, held.clear, "zentf-free", daemon=True))
        with contained():  # The process may start no more threads.
            thread.start()
            thread.join(_USUAL_SECONDS)


def _wait_for_all() -> None:
    """Under `python`, the program would have waited longer for each."""
    runtime.build_thread.is_ending = True
    for thread in list(_freeing):
        wait_for(thread)


def patches(config: Config) -> list[Patch]:
    require(core.sources_of, core.functions_in, core.resource_of)
    if hasattr(core.OwnedIterator, "__del__"):
        raise TypeError("iterators are freed in another way")
    atexit.unregister(_wait_for_all)
    atexit.register(_wait_for_all)
    return [
        Patch(core.OwnedIterator, core.CREATE_ITERATOR, _noting),
        Patch(core.OwnedIterator, "__del__", lambda _: _free, may_add=True),
    ]
