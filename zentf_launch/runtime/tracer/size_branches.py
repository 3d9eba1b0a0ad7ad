"""Lets a trace for open sizes pass an `if` that compares its arguments' sizes.

The trace takes the way that the observed call took, and suits only sizes that would take it too.
"""

import contextlib
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch, registry

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{"Greater": operator.gt, "GreaterEqual": operator.ge, "Equal": operator.eq},
    **{"Less": operator.lt, "LessEqual": operator.le, "NotEqual": operator.ne},
    **{"AddV2": operator.add, "Sub": operator.sub, "Mul": operator.mul},
}


def _original(tensor: Any) -> Any:
    """Before any copy, and before a `tf.cond` or a loop captured it."""
    if tensor.op.type == "Identity":
        return _original(tensor.op.inputs[0])
    outer = (x for x, inner in getattr(tensor.graph, "captures", ()) if inner is tensor)
    return next(map(_original, filter(tf.is_symbolic_tensor, outer)), tensor)


def _value(tensor: Any, shapes: dict[int, Any]) -> Any:
    """Raises `LookupError` unless whole constants and these shapes, by id, decide it."""
    op = _original(tensor).op
    if tensor.dtype not in (tf.bool, tf.int32, tf.int64):
        raise LookupError
    if op.type == "Const":
        return tf.get_static_value(op.outputs[0]).tolist()
    if op.type == "Shape":
        return shapes[id(_original(op.inputs[0]))]
    if op.type == "StridedSlice" and (tensor.shape.rank, op.inputs[0].shape.rank) == (0, 1):
        sizes, (index, *others) = (_value(each, shapes) for each in op.inputs[:2])
        if not others:
            return sizes[index]
    if tensor.shape.rank != 0:
        raise LookupError
    return _OPERATORS[op.type](*(_value(each, shapes) for each in op.inputs))


class SizeBranches:
    """The conditions that one trace has met, and the way that it took at each."""

    def __init__(self, placeholders: Sequence[Any]) -> None:
        self._placeholders = list(map(_original, placeholders))
        self.taken: list[tuple[Any, bool]] = []

    def _way(self, condition: Any, arguments: Sequence[Any]) -> bool:
        pairs = zip(self._placeholders, arguments, strict=True)
        return bool(_value(condition, {id(own): given.shape for own, given in pairs}))

    def following(self, arguments: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        """In this thread. Any other condition raises TensorFlow's own error."""
        thread = threading.get_ident()

        def deciding(refuse: Callable[[Any], bool]) -> Callable[[Any], bool]:
            def truth(condition: Any) -> bool:
                with contextlib.suppress(LookupError):
                    if threading.get_ident() == thread and condition.shape.rank == 0:
                        self.taken.append((condition, way := self._way(condition, arguments)))
                        return way
                return refuse(condition)

            return truth

        return registry.during("size branches", [Patch(tf.Tensor, "__bool__", deciding)])

    def suit(self, arguments: Sequence[Any]) -> bool:
        return all(self._way(condition, arguments) == way for condition, way in self.taken)
