"""Predicts many small batches as a few large ones, where rows do not affect each other.

The model is traced once more for this, with the batch's size left open and under the recorder, so
that neither its Python nor its graph can depend on that size unseen.
"""

import contextlib
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from ....shared.store import Stored, digest
from ...assumptions.exclusions import run_excluded
from ...assumptions.precision import allowed_by
from ...compat import core, keras_parts
from ...compat.tensors import tensor_of
from ...events import log
from ...graph import rows
from ...graph.editable import Graph
from ...graph.traced import Traced
from ...selection import audit, keys, policy
from ...selection.verify import Wrong, compare_results
from ...state import exact_results, here, runtime
from ...targets.hooked import call_trace
from ...tracer.exclusive import only_tracer
from ...tracer.python.record import Reached
from ...tracer.refusals import Refused
from ...tracer.tracing import recorded_trace

# Primes, as `graph.rows` needs. Larger chunks would only leave the cache.
_SIZES = (2039, 1021, 509, 251, 127)
# For all the tensors of one chunk together.
_MOST_BYTES = 64e6
_FEWEST_BATCHES_IN_A_CHUNK = 4
# The report times one in so many of a call's batches under plain Keras.
_SHARE_TIMED, _MOST_BATCHES_TIMED = 3, 640
_MISMATCHES = "verdicts"


def _bytes_for_each_row(graph: Graph, count: int) -> float:
    shapes = [
        x.shape for node in graph.nodes.values() for x in node.tensors if x.shape.is_fully_defined()
    ]
    return 4 * sum(x.num_elements() for x in shapes if x.num_elements() % count == 0) / count


def _spread_rows(count: int, batch: int, turn: int) -> Any:
    """One batch of rows from all over the data, and other ones at each turn."""
    return (np.arange(batch) * (count // batch) + turn % (count // batch)).clip(max=count - 1)


class Chunked:
    """One model's step for inputs of one kind, traced for large batches once that pays."""

    def __init__(self, kind: str) -> None:
        self._kind, self._batches, self._is_tried, self.size = kind, 0, False, 0
        self._trace: Any = None
        self._name = self._subject = ""
        self._calls = 0
        # What plain Keras takes for one batch, and for each further one.
        self._plain: tuple[float, float] | None = None

    def _with_open_rows(self, model: Any, x: Any) -> Any:
        def predict_step(x: Any) -> Any:
            return model.predict_step((x,))

        specs = tf.nest.map_structure(lambda y: tf.TensorSpec((None, *y.shape[1:]), y.dtype), x)
        try:
            with core.record.stop_recording():
                return recorded_trace(predict_step, [specs], model, Reached()).function
        except Refused as refused:
            log.add("refused", model.name, f"predict keeps its batches, as {refused}")
            return None

    def _size_that_fits(self, trace: Any, inputs: int, sizes: list[int]) -> int | None:
        graph = Traced.of_function(core.atomic_of(trace), bypass_plugin=False).graph()
        shapes = {x: (sizes[0], *graph.spec((x, 0)).shape[1:]) for x in graph.args[:inputs]}
        if (sized := rows.batched(graph, shapes, sizes[0], has_open_rows=True)) is None:
            return None
        room = min(_MOST_BYTES, *runtime.memory.room().spare)
        fitting = (size for size in sizes if size * _bytes_for_each_row(sized, sizes[0]) <= room)
        return next(fitting, None)

    def _prepare(self, model: Any, x: Any, count: int, batch: int) -> None:
        sizes = [size for size in _SIZES if _FEWEST_BATCHES_IN_A_CHUNK * batch <= size <= count]
        layers = len(list(keras_parts.layers_of(model)))
        pays = sizes and policy.chunking_pays(self._batches, layers, runtime.config.patience)
        with only_tracer() as may_trace:
            if not (pays and may_trace):
                return
            self._is_tried, self._name = True, model.name
            weights = [tuple(each.shape) for each in keras_parts.weights_of(model)]
            self._subject = digest(repr(("chunks", type(model).__qualname__, weights, self._kind)))
            has_mismatched = runtime.store.knows(_MISMATCHES, self._subject) and runtime.store.get(
                _MISMATCHES, self._subject, self._key()
            )
            trace = None if has_mismatched else self._with_open_rows(model, x)
        if trace and (size := self._size_that_fits(trace, len(tf.nest.flatten(x)), sizes)):
            self._trace, self.size = trace, size
            log.add("rewritten", model.name, f"predict takes {self.size} rows at once")

    @staticmethod
    def _key() -> dict[str, str]:
        return {"program": keys.program(), **keys.context()}

    def is_ready(self, model: Any, x: Any, count: int, batch: int) -> bool:
        self._batches += count // batch
        if not self._is_tried:
            self._prepare(model, x, count, batch)
        return bool(self._trace) and 2 * count >= self.size

    def run(
        self,
        x: Any,
        count: int,
        batch: int,
        predict: Callable[[Any], Any],
        advance: Callable[[int], None],
    ) -> Any:
        """`predict` is Keras's own, for one batch. `advance` hears of the rows that are done.

        Each call is audited: Keras predicts one batch of its rows, which then lead the first chunk.
        """
        self._calls += 1
        compared = _spread_rows(count, batch, self._calls - 1)
        with exact_results():
            wanted = predict(tf.nest.map_structure(lambda each: each[compared], x))
        arrays, results = tf.nest.flatten(x), list[Any]()
        for start in range(-batch, count, self.size):
            first, end = max(start, 0), start + self.size
            # The last chunk is filled up with its last row.
            taken = np.arange(start, end).clip(max=count - 1)
            taken[: first - start] = compared[: first - start]
            is_slice = start >= 0 and end <= count
            chunk = [tensor_of(x[start:end] if is_slice else x[taken]) for x in arrays]
            with contextlib.nullcontext() if results else exact_results():
                tensors = tf.nest.flatten(call_trace(self._trace, chunk, list))
            outputs = list(map(core.array_of, tensors))
            if not results:
                self.audit(outputs, tf.nest.flatten(wanted))
                results = [np.empty((count, *x.shape[1:]), x.dtype) for x in outputs]
            for whole, part in zip(results, outputs, strict=True):
                whole[first:end] = part[first - start : count - start]
            advance(min(end, count))
        for whole, part in zip(results, tf.nest.flatten(wanted), strict=True):
            whole[compared] = part
        return tf.nest.pack_sequence_as(wanted, results)

    def plain_seconds(self, x: Any, count: int, batch: int, predict: Callable[[Any], Any]) -> float:
        """For the report: what plain Keras would take, from its time for a few batches."""

        def timed(batches: int) -> float:
            first, start = tf.nest.map_structure(lambda y: y[: batches * batch], x), perf_counter()
            run_excluded(predict, first)
            return perf_counter() - start

        if not self._plain:
            few = max(min(count // batch // _SHARE_TIMED, _MOST_BATCHES_TIMED), 2)
            one, more = min(timed(1), timed(1)), timed(1 + few)
            self._plain = one, max(more - one, 0) / few
        return self._plain[0] + self._plain[1] * (count / batch - 1)

    def audit(self, outputs: list[Any], wanted: list[Any], *, is_whole: bool = False) -> None:
        """Raises `Wrong`. A first call differs if the Python has changed since Keras traced it."""
        trace, self._trace = self._trace, None
        found = [tensor_of(x[: len(y)]) for x, y in zip(outputs, wanted, strict=True)]
        precision = allowed_by(runtime.config)[0]
        try:
            error = compare_results(found, list(map(tensor_of, wanted)), precision)
            audit.count(error, precision.tolerance, here.site)
        except Wrong as wrong:
            if self._calls > 1 or is_whole:
                audit.count(wrong.error, precision.tolerance, here.site, wrong)
                audit.warn(self._name, "`predict` in large batches", wrong, "It is dropped")
                runtime.store.put(_MISMATCHES, self._subject, Stored(self._key(), "mismatched"))
            raise
        self._trace = trace


# By Keras's own predict function, which `compile` and a change of the layers replace.
_known: "weakref.WeakKeyDictionary[Any, dict[Any, Chunked]]" = weakref.WeakKeyDictionary()


def chunked_for(predict_function: Any, x: Any) -> Chunked:
    kind = repr(tf.nest.map_structure(lambda each: (each.shape[1:], each.dtype), x))
    known = _known.setdefault(predict_function, {})
    return known.get(kind) or known.setdefault(kind, Chunked(kind))
