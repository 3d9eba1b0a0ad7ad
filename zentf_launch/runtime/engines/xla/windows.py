"""The sliding windows of a pool or a convolution, as slices of an image."""

import itertools
import math
from typing import Any, NamedTuple

import tensorflow as tf


def sizes_of(x: Any) -> list[Any]:
    """Python's integers where they are known, as arithmetic on tensors is slow to trace."""
    known = x.shape.with_rank(4)
    return [tf.shape(x)[at] if size is None else size for at, size in enumerate(known)]


def _at_least_zero(size: Any) -> Any:
    return max(size, 0) if isinstance(size, int) else tf.maximum(size, 0)


class Axis(NamedTuple):
    """How a window slides along one axis."""

    window: int
    stride: int
    size: Any
    is_padded: bool

    @property
    def outputs(self) -> Any:
        return (self.size - (1 if self.is_padded else self.window)) // self.stride + 1

    @property
    def strides_in_window(self) -> int:
        return math.ceil(self.window / self.stride)

    @property
    def strides(self) -> Any:
        """The number of strides that all windows span together."""
        return self.outputs + self.strides_in_window - 1

    @property
    def before(self) -> Any:
        overhang = (self.outputs - 1) * self.stride + self.window - self.size
        return _at_least_zero(overhang) // 2


def shifted(x: Any, by: list[Any], sizes: list[Any], filler: float) -> Any:
    """Moved down and right, then filled or cut to this height and width."""
    present = sizes_of(x)[1:3]
    ends = [_at_least_zero(sizes[at] - by[at] - present[at]) for at in (0, 1)]
    x = tf.pad(x, [[0, 0], [by[0], ends[0]], [by[1], ends[1]], [0, 0]], constant_values=filler)
    return x[:, : sizes[0], : sizes[1]]


def places(x: Any, axes: list[Axis], filler: float) -> list[Any]:
    """For each place in a window, row by row, what all windows hold there."""
    (h, w), (batch, _, _, channels) = axes, sizes_of(x)
    x = shifted(x, [h.before, w.before], [axis.strides * axis.stride for axis in axes], filler)
    x = tf.reshape(x, [batch, h.strides, h.stride, w.strides, w.stride, channels])
    rows, columns = ([divmod(at, axis.stride) for at in range(axis.window)] for axis in axes)
    return [
        x[:, p : p + h.outputs, a, q : q + w.outputs, b]
        for (p, a), (q, b) in itertools.product(rows, columns)
    ]
