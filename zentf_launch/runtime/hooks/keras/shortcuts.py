"""What makes a model quicker to watch and to trace, for as long as that lasts."""

import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_replacing = threading.Lock()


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


@contextlib.contextmanager
def dense_as_one_product() -> Iterator[None]:
    """In this graph alone. Keras 2's Dense makes 30 ops on a sequence, most of a transformer."""
    graph, tensordot = tf.compat.v1.get_default_graph(), tf.compat.v2.tensordot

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

    if not _replacing.acquire(blocking=False):
        yield
        return
    try:
        tf.compat.v2.tensordot = shorter
        yield
    finally:
        tf.compat.v2.tensordot = tensordot
        _replacing.release()
