"""A map's function for whole batches, and its comparison with the program's own."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..assumptions.precision import FP32
from ..compat import core, data
from ..graph.editable import Graph
from ..graph.emit import NamedFunction
from ..selection import policy
from ..selection.verify import compare_results
from ..state import runtime
from .refusals import Stays
from .vectorising import Column, Vectoriser

# A batch's ops round as an element's do, but for the order of a sum.
_AS_ELEMENTS = FP32._replace(tolerance=2e-5)
LIMIT = _AS_ELEMENTS.tolerance


def _run(function: Any, tensors: Sequence[Any]) -> list[Any]:
    """Past the hook, as no engine could pay for a build of it."""
    bypass = runtime.config.plugin_active
    name, outputs = core.atomic_of(function).name, len(function.outputs)
    run = NamedFunction(name, outputs, set(), bypass_plugin=bypass)
    return run([*tensors, *function.captured_inputs])


def require_light(bytes_of_an_element: int) -> None:
    if not policy.is_light(bytes_of_an_element):
        raise Stays("makes elements so large that one at a time is as quick")


class BatchedMap:
    """It and `trace` raise `Stays`."""

    def __init__(self, stage: Any) -> None:
        (self._own,) = data.functions_of(stage)
        self._are_batched = list[bool]()
        self.vectoriser = Vectoriser(Graph.of_function(core.atomic_of(self._own)))
        self.vectoriser.require_rules(len(self._own.inputs) - len(self._own.captured_inputs))

    def trace(self, like: Sequence[Column]) -> None:
        """For columns like these."""
        vectoriser = self.vectoriser
        given, captures = [each.is_batched for each in like], self._own.captured_inputs

        def batched_map(*tensors: Any) -> list[Any]:
            shared = [Column(core.default_graph().capture(each), False) for each in captures]
            outputs = vectoriser([*map(Column, tensors, given), *shared])
            self._are_batched[:] = [each.is_batched for each in outputs]
            return [each.tensor for each in outputs]

        shapes = (((None, *x.shape[1:]) if is_batched else x.shape) for x, is_batched in like)
        specs = (tf.TensorSpec(x, y.tensor.dtype) for x, y in zip(shapes, like, strict=True))
        self._function = tf.function(batched_map, autograph=False).get_concrete_function(*specs)
        require_light(vectoriser.largest)

    def __call__(self, columns: Sequence[Column]) -> list[Column]:
        tensors, function = [each.tensor for each in columns], self._function
        outputs = _run(function, tensors) if tf.executing_eagerly() else function(*tensors)
        return list(map(Column, outputs, self._are_batched))

    def error_on(self, columns: Sequence[Column], rows: int) -> float:
        """Against the program's own function on each row. Raises `Wrong`, or an op's error."""
        found, largest = self(columns), 0.0
        for at in range(rows):
            given, ours = (
                [x[at] if is_batched else x for x, is_batched in each] for each in (columns, found)
            )
            largest = max(largest, compare_results(ours, _run(self._own, given), _AS_ELEMENTS))
        return largest
