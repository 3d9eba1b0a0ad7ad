"""Recognises an Einsum that is one matrix product between reshapes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from .shapes import Product, dims, volume


class Contraction(NamedTuple):
    """The operands' free axes come first, or last, and their `depth` other axes are summed."""

    depth: int
    transpose_a: bool
    transpose_b: bool
    # The output holds the second operand's free axes first.
    exchanged: bool

    def _halves(self, sizes: list[Any], summed_first: bool) -> tuple[list[Any], list[Any]]:
        at = self.depth if summed_first else len(sizes) - self.depth
        return sizes[:at], sizes[at:]

    def _ordered(self, a: Any, b: Any) -> list[tuple[Any, bool]]:
        operands = [(a, self.transpose_a), (b, not self.transpose_b)]
        return operands[::-1] if self.exchanged else operands

    def flat_specs(self, a: Any, b: Any) -> Product:
        (a, a_first), (b, b_first) = operands = self._ordered(a, b)
        shapes = [
            list(map(volume, self._halves(x.shape.as_list(), first))) for x, first in operands
        ]
        return Product(
            tf.TensorSpec(shapes[0], a.dtype),
            tf.TensorSpec(shapes[1], b.dtype),
            a_first,
            not b_first,
        )

    def compute(self, a: Any, b: Any, multiply: Callable[[Product], Any]) -> Any:
        operands, flat, free = self._ordered(a, b), [], []
        for x, summed_first in operands:
            halves = self._halves(dims(x), summed_first)
            flat.append(tf.reshape(x, list(map(volume, halves))))
            free += halves[summed_first]
        return tf.reshape(
            multiply(Product(flat[0], flat[1], operands[0][1], not operands[1][1])), free
        )


def contraction(equation: str, a: Any, b: Any) -> Contraction | None:
    inputs, _, output = equation.partition("->")
    left, _, right = inputs.partition(",")
    if a.shape.rank is None or b.shape.rank is None or "..." in right:
        return None
    # Digits stand for the axes of an ellipsis.
    spelled = "0123456789"[: max(0, a.shape.rank - len(left) + 3)]
    left, output = left.replace("...", spelled), output.replace("...", spelled)
    if [len(set(left)), len(set(right))] != [len(left), len(right)] or len(left) != a.shape.rank:
        return None
    summed = "".join(axis for axis in left if axis in right)
    at_ends = all(x.startswith(summed) or x.endswith(summed) for x in (left, right))
    if not summed or not at_ends or len(right) != b.shape.rank:
        return None
    pairs = [(a.shape[left.index(axis)], b.shape[right.index(axis)]) for axis in summed]
    # Flattening several axes would hide a mismatch that TensorFlow reports.
    if len(summed) > 1 and any(x is None or x != y for x, y in pairs):
        return None
    free_a, free_b = left.replace(summed, ""), right.replace(summed, "")
    if output not in (free_a + free_b, free_b + free_a):
        return None
    return Contraction(
        len(summed),
        not left.endswith(summed),
        not right.startswith(summed),
        output != free_a + free_b,
    )
