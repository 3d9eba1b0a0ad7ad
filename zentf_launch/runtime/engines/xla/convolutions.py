"""The gradients of a convolution's weights, as matmuls.

XLA's own are a convolution with a window as large as the image, and a sum that is not vectorised.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from ...graph.editable import Graph, Node
from .windows import Axis, places, sizes_of

# Patches with this many values make a fast matmul. Longer ones would only take more memory.
_ENOUGH_COLUMNS = 96
# Each place in a kernel becomes a few ops to compile.
_LARGEST_KERNEL = 25


class _Convolution(NamedTuple):
    """A convolution's geometry."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    is_padded: bool

    def filter_gradient(self, x: Any, unused: Any, dy: Any) -> Any:
        sizes, (channels, filters) = sizes_of(x), self.kernel[2:]
        axes = [Axis(self.kernel[a - 1], self.strides[a], sizes[a], self.is_padded) for a in (1, 2)]
        views, together = places(x, axes, 0.0), -(-_ENOUGH_COLUMNS // channels)
        dy, parts = tf.reshape(dy, [-1, filters]), []
        for at in range(0, len(views), together):
            group = views[at : at + together]
            patches = tf.reshape(tf.concat(group, 3), [-1, len(group) * channels])
            parts.append(tf.matmul(patches, dy, transpose_a=True))
        return tf.reshape(tf.concat(parts, 0), self.kernel)


def _bias_gradient(dy: Any) -> Any:
    rows = tf.reshape(dy, [-1, sizes_of(dy)[3]])
    # With one row of ones, XLA would make a sum of it again.
    return tf.matmul(tf.ones([2, tf.shape(rows)[0]], dy.dtype), rows)[0]


def is_multiplied(graph: Graph, node: Node) -> bool:
    if node.op == "BiasAddGrad":
        return bool(graph.spec(node.inputs[0]).shape.rank == 4)
    if node.op != "Conv2DBackpropFilter" or node.attr("padding").s == b"EXPLICIT":
        return False
    kernel, image = graph.spec((node.name, 0)).shape, graph.spec(node.inputs[0]).shape
    is_ungrouped = kernel.is_fully_defined() and image[-1:] == kernel[2:3]
    return bool(is_ungrouped and kernel[0] * kernel[1] <= _LARGEST_KERNEL)


def multiply(graph: Graph, node: Node) -> None:
    if node.op == "BiasAddGrad":
        result = graph.expand(node, _bias_gradient, _bias_gradient, node.inputs)
    else:
        kernel, strides = tuple(node.tensors[0].shape), tuple(node.attr("strides").list.i)
        found = _Convolution(kernel, strides, node.attr("padding").s == b"SAME")
        result = graph.expand(node, (node.op, found), found.filter_gradient, node.inputs)
    graph.become(node, "Identity", [result], T=node.attr("T"))
