"""Max pooling and its gradient as slices, which XLA fuses. Its own take most of a CNN's step."""

import itertools
import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...graph.editable import Graph, Node
from .windows import Axis, places, shifted, sizes_of

# Each place in a window becomes a few ops to compile.
_LARGEST_WINDOW = 16


class _Pool(NamedTuple):
    """A max pool's geometry."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    is_padded: bool

    def _axes(self, x: Any) -> list[Axis]:
        sizes = sizes_of(x)
        return [Axis(self.window[a], self.strides[a], sizes[a], self.is_padded) for a in (1, 2)]

    def maximum(self, x: Any) -> Any:
        return reduce(tf.maximum, places(x, self._axes(x), -math.inf))

    def gradient(self, x: Any, unused: Any, dy: Any) -> Any:
        """Of equal values the first gets it all, as in TensorFlow."""
        h, w = axes = self._axes(x)
        values, (batch, _, _, channels) = places(x, axes, -math.inf), sizes_of(x)
        top, winner = reduce(tf.maximum, values), tf.zeros_like(dy, tf.float32)
        for at in reversed(range(len(values))):
            winner = tf.where(tf.equal(values[at], top), float(at), winner)
        numbers = np.full([axis.strides_in_window * axis.stride for axis in (h, w)], -1, "float32")
        numbers[: h.window, : w.window] = np.arange(len(values)).reshape(h.window, w.window)
        shape = [batch, h.outputs * h.stride, w.outputs * w.stride, channels]
        sizes, shares = [h.before + h.size, w.before + w.size], []
        for i, j in itertools.product(range(0, h.window, h.stride), range(0, w.window, w.stride)):
            block = numbers[i : i + h.stride, None, j : j + w.stride, None]
            won = tf.equal(winner[:, :, None, :, None], block)
            share = tf.reshape(
                tf.where(won, dy[:, :, None, :, None], tf.zeros((), dy.dtype)), shape
            )
            shares.append(shifted(share, [i, j], sizes, 0.0))
        return reduce(tf.add, shares)[:, h.before :, w.before :]


def is_sliced(node: Node) -> bool:
    if node.op not in ("MaxPool", "MaxPoolGrad") or node.attr("padding").s == b"EXPLICIT":
        return False
    window, strides = node.attr("ksize").list.i, node.attr("strides").list.i
    is_spatial = {window[0], window[3], strides[0], strides[3]} == {1}
    return is_spatial and math.prod(window) <= _LARGEST_WINDOW


def slice_up(graph: Graph, node: Node) -> None:
    window, strides = (tuple(node.attr(name).list.i) for name in ("ksize", "strides"))
    pool = _Pool(window, strides, node.attr("padding").s == b"SAME")
    build = pool.maximum if node.op == "MaxPool" else pool.gradient
    result = graph.expand(node, (node.op, pool), build, node.inputs)
    graph.become(node, "Identity", [result], T=node.attr("T"))
