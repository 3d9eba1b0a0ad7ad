"""Predicts many small batches as a few large ones, where rows do not affect each other."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..capture.purity import is_pure_by_reading
from ..capture.shortcuts import dense_as_one_matmul, tracing
from ..events import log
from ..graph import effects, rows
from ..graph.editable import Graph
from ..precision import allowed_by
from ..selection import policy
from ..selection.hooked import call_trace
from ..selection.verify import compare_results
from ..state import exact_results, runtime
from ..tensors import tensor_of

# Primes, as `graph.rows` needs. Larger chunks would only leave the cache.
_SIZES = (2039, 1021, 509, 251, 127)
# For all the tensors of one chunk together.
_MOST_BYTES = 64e6
_FEWEST_BATCHES_IN_A_CHUNK = 4


def _bytes_for_each_row(graph: Graph, count: int) -> float:
    shapes = [
        x.shape for node in graph.nodes.values() for x in node.tensors if x.shape.is_fully_defined()
    ]
    return 4 * sum(x.num_elements() for x in shapes if x.num_elements() % count == 0) / count


class Chunked:
    """One model's step for inputs of one kind, traced for a large batch once that pays."""

    def __init__(self) -> None:
        self._batches, self._is_tried, self.size = 0, False, 0
        self._trace: Any = None

    def _traced(self, model: Any, x: Any, size: int) -> tuple[Any, Graph]:
        def predict_step(x: Any) -> Any:
            with dense_as_one_matmul():
                return model.predict_step((x,))

        specs = tf.nest.map_structure(
            lambda each: tf.TensorSpec((size, *each.shape[1:]), each.dtype), x
        )
        step = tf.function(tf.autograph.experimental.do_not_convert(predict_step), autograph=False)
        with tracing:
            trace = step.get_concrete_function(specs)
        graph = Graph.of_function(compat.atomic_of(trace))
        graph.prune()
        return trace, graph

    def _prepare(self, model: Any, x: Any, count: int, batch: int) -> None:
        sizes = [size for size in _SIZES if _FEWEST_BATCHES_IN_A_CHUNK * batch <= size <= count]
        layers = len(list(compat.layers_of(model)))
        if not (sizes and policy.chunking_pays(self._batches, layers, runtime.config.patience)):
            return
        self._is_tried = True
        # Its Python runs once more than Keras would run it.
        if not (runtime.config.trace_models == "all" or is_pure_by_reading(model)):
            return
        trace, graph = self._traced(model, x, sizes[0])
        room = min(_MOST_BYTES, *runtime.memory.room().spare)
        fitting = [size for size in sizes if size * _bytes_for_each_row(graph, sizes[0]) <= room]
        if fitting and effects.is_pure(graph.op_types()) and rows.are_independent(graph, sizes[0]):
            if fitting[0] != sizes[0]:
                trace, graph = self._traced(model, x, fitting[0])
            if rows.are_independent(graph, fitting[0]):
                self._trace, self.size = trace, fitting[0]
                log.add("rewritten", model.name, f"predict takes {self.size} rows at once")

    def is_ready(self, model: Any, x: Any, count: int, batch: int) -> bool:
        self._batches += count // batch
        if not self._is_tried:
            self._prepare(model, x, count, batch)
        return bool(self._trace) and 2 * count >= self.size

    def run(self, x: Any, count: int, first: Any, advance: Callable[[int], None]) -> Any:
        """`first` is what Keras predicted for the first batch. `advance` hears of the rows done."""
        arrays, results = tf.nest.flatten(x), list[Any]()
        for start in range(0, count, self.size):
            # The last chunk is filled up with its last row.
            taken = np.arange(start, start + self.size).clip(max=count - 1)
            is_full = start + self.size <= count
            chunk = [
                tensor_of(x[start : start + self.size] if is_full else x[taken]) for x in arrays
            ]
            with contextlib.nullcontext() if results else exact_results():
                tensors = tf.nest.flatten(call_trace(self._trace, chunk, list))
            outputs = list(map(compat.array_of, tensors))
            if not results:
                self._check(outputs, tf.nest.flatten(first))
                results = [np.empty((count, *x.shape[1:]), x.dtype) for x in outputs]
            for whole, part in zip(results, outputs, strict=True):
                whole[start : start + self.size] = part[: count - start]
            advance(min(start + self.size, count))
        return tf.nest.pack_sequence_as(first, results)

    def _check(self, outputs: list[Any], wanted: list[Any]) -> None:
        """Python may have built the batch's size into the graph, or changed since Keras traced."""
        trace, self._trace = self._trace, None
        found = [tensor_of(x[: len(y)]) for x, y in zip(outputs, wanted, strict=True)]
        compare_results(found, list(map(tensor_of, wanted)), allowed_by(runtime.config)[0])
        self._trace = trace


# By Keras's own predict function, which `compile` and a change of the layers replace.
_known: "weakref.WeakKeyDictionary[Any, dict[Any, Chunked]]" = weakref.WeakKeyDictionary()


def chunked_for(predict_function: Any, x: Any) -> Chunked:
    kind = repr(tf.nest.map_structure(lambda each: (each.shape[1:], each.dtype), x))
    known = _known.setdefault(predict_function, {})
    return known.get(kind) or known.setdefault(kind, Chunked())
