"""Gives the tracer the process to itself: one thread at a time, no debugger and no collector."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

from ..process import initial_values

# Tracing patches the whole process for a moment, so one thread traces at a time.
tracing = threading.Lock()
# A profiler only counts what runs. Any other tool of `sys.monitoring` waits for the user's lines.
_MONITORS = (0, 1, 3, 4) if sys.version_info >= (3, 12) else ()


def is_debugged() -> bool:
    tools = map(sys.monitoring.get_tool, _MONITORS) if _MONITORS else ()  # type: ignore[attr-defined,unused-ignore]
    return bool(sys.gettrace() or any(tools))


@contextlib.contextmanager
def only_tracer() -> Iterator[bool]:
    """Whether this thread may record. It never waits, as the recorded call may wait for it."""
    is_free = not is_debugged() and tracing.acquire(blocking=False)
    try:
        if is_free:
            # A record would take the computing of one for a write by the program.
            initial_values.fill_all()
        yield is_free
    finally:
        if is_free:
            tracing.release()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A full collection takes a quarter of a second, and runs callbacks and finalisers."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
