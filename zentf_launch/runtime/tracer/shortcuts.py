"""What makes a model quicker to watch and to trace, for as long as that lasts."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch, registry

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


def dense_as_one_matmul() -> contextlib.AbstractContextManager[None]:
    """In this graph alone. Keras 2's Dense makes 30 ops on a sequence, most of a transformer."""
    graph = tf.compat.v1.get_default_graph()

    def shortened(tensordot: Callable[..., Any]) -> Callable[..., Any]:
        def shorter(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
            is_dense = (
                tf.compat.v1.get_default_graph() is graph
                and isinstance(a, tf.Tensor)
                and isinstance(b, tf.Variable)
                and b.shape.rank == 2
                and type(axes) is list
                and axes == [[(a.shape.rank or 0) - 1], [0]]
                and a.shape.rank > 1
            )
            return tf.matmul(a, b) if is_dense else tensordot(a, b, axes, name)

        return shorter

    return registry.during("tracing", [Patch(tf.compat.v2, "tensordot", shortened)])
