"""Pauses Python's garbage collector while TensorFlow or Keras is imported.

The import makes about a million objects that live until the end, and the collector would walk them
again and again. The import hook loads this before TensorFlow, so it imports little.
"""

import contextlib
import gc
import threading
import time
from collections.abc import Iterator


class Pauses:
    """For the report: the time of the imports for which the collector was paused."""

    seconds = 0.0


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Unless the collector is off already, or there are other threads that could tell."""
    if not (gc.isenabled() and gc.get_threshold()[0]) or threading.active_count() > 1:
        yield
        return
    gc.disable()
    start = time.perf_counter()
    try:
        yield
    finally:
        gc.enable()
        Pauses.seconds += time.perf_counter() - start
    # Both ways age the new objects, so that no young collection meets them. Thawing takes no walk,
    # but would also undo a freeze of the program's.
    if gc.get_freeze_count():
        gc.collect()
    else:
        gc.freeze()
        gc.unfreeze()
