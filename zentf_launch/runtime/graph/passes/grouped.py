"""Takes grouped convolutions out of XLA, to which Keras gives each one by itself.

Keras does that because TensorFlow's own kernels can neither fuse nor differentiate them. XLA's are
up to a hundred times slower than the depthwise or ordinary convolutions that they amount to, and a
compiled call keeps the whole model from OpenVINO.
"""

from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ...compat import core
from .. import analysis
from ..editable import CALLS, Graph, Node, must_compile

_OPS = ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
_AROUND = analysis.names("Placeholder Const NoOp ReadVariableOp SpaceToBatchND BatchToSpaceND")
_PLUMBING = _AROUND | analysis.MOVES | analysis.SHAPE_READERS
_MOST_GROUPS = 64
# Outside XLA a grouped gradient is an error, which must stay one. So what came out of it is marked.
_WAS_COMPILED = "_zentf_was_compiled"


class _Convolution(NamedTuple):
    """The forward op, which its gradients share. The kernel is height, width, inputs, outputs."""

    image: Any
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str

    @property
    def groups(self) -> int:
        return int(self.image[3] // self.kernel[2])

    @property
    def is_depthwise(self) -> bool:
        """TensorFlow's kernel wants one stride, which a single row can take in both directions."""
        return self.kernel[2] == 1 and (self.image[1] == 1 or self.strides[1] == self.strides[2])


def _convolution(op: Any) -> _Convolution | None:
    """None unless it is grouped, and the trace has shown that its operands fit."""
    operands = [*op.inputs, *op.outputs]
    image, kernel = (operands[at].shape for at in analysis.CONVOLVED[op.type][:2])
    padding = op.get_attr("padding").decode()
    is_usual = op.get_attr("data_format") == b"NHWC" and set(op.get_attr("dilations")) == {1}
    if not (is_usual and op.get_attr("T") == tf.float32 and padding != "EXPLICIT"):
        return None
    if image.rank != 4 or not image[3] or not kernel.num_elements() or 0 in image:
        return None
    if padding == "VALID" and any((image[at + 1] or 0) < kernel[at] for at in (0, 1)):
        return None
    found = _Convolution(image, tuple(kernel), tuple(op.get_attr("strides")), padding)
    return (
        found if found.groups > 1 and (found.is_depthwise or found.groups <= _MOST_GROUPS) else None
    )


def _is_only_grouped(graph: Graph, call: Node) -> bool:
    function = graph.functions.get(call.attr("f").func.name)
    if function is None or not (must_compile(function) or call.attr("_XlaMustCompile").b):
        return False
    ops = [op for op in function.graph.get_operations() if op.type not in _PLUMBING]
    return bool(ops) and all(op.type in _OPS and _convolution(op) for op in ops)


def inline(graph: Graph) -> None:
    """TensorFlow's kernels can run the result only after `lower`."""
    calls = [node for node in graph.find(*CALLS) if _is_only_grouped(graph, node)]
    for node in graph.inline(calls):
        if node.op in _OPS:
            node.proto.attr[_WAS_COMPILED].b = True
    if calls:
        graph.prune()


def _convolved(convolution: _Convolution, image: Any, result: Any) -> Any:
    """For an empty batch, oneDNN's kernels give a result in the shape of their input."""
    if convolution.image[0] is not None or not core.is_onednn_enabled():
        return result
    batch, *sides, _ = tf.unstack(tf.shape(image))
    lost = [size - 1 if convolution.padding == "VALID" else 0 for size in convolution.kernel[:2]]
    axes = zip(sides, lost, convolution.strides[1:3], strict=True)
    sides = [(side - margin + step - 1) // step for side, margin, step in axes]
    shaped = tf.reshape(result, [batch, *sides, convolution.kernel[3]])
    shaped.set_shape(result.shape)
    return shaped


def _depthwise(op: str, convolution: _Convolution, a: Any, b: Any, *dy: Any) -> Any:
    height, width, _, outputs = convolution.kernel
    kernel = [height, width, convolution.groups, outputs // convolution.groups]
    stride = convolution.strides[2]
    attrs = {"strides": [1, stride, stride, 1], "padding": convolution.padding}
    if op == "Conv2D":
        result = tf.raw_ops.DepthwiseConv2dNative(input=a, filter=tf.reshape(b, kernel), **attrs)
        return _convolved(convolution, a, result)
    if op == "Conv2DBackpropInput":
        gradient = tf.nn.depthwise_conv2d_backprop_input(a, tf.reshape(b, kernel), *dy, **attrs)
        gradient.set_shape(convolution.image)
        return gradient
    gradient = tf.nn.depthwise_conv2d_backprop_filter(a, kernel, *dy, **attrs)
    # For an empty batch, that kernel leaves its result unwritten.
    return tf.reshape(tf.where(tf.size(a) > 0, gradient, 0.0), convolution.kernel)


def _by_groups(op: str, convolution: _Convolution, a: Any, b: Any, *dy: Any) -> Any:
    height, width, inputs, outputs = convolution.kernel
    split = partial(tf.split, num_or_size_splits=convolution.groups, axis=3)
    attrs = {"strides": convolution.strides, "padding": convolution.padding}
    if op == "Conv2D":
        pairs = zip(split(a), split(b), strict=True)
        parts = [tf.raw_ops.Conv2D(input=x, filter=w, **attrs) for x, w in pairs]
        return _convolved(convolution, a, tf.concat(parts, 3))
    if op == "Conv2DBackpropInput":
        backward = partial(
            tf.raw_ops.Conv2DBackpropInput, input_sizes=tf.concat([a[:3], [inputs]], 0)
        )
        pairs = zip(split(b), split(*dy), strict=True)
        parts = [backward(filter=w, out_backprop=y, **attrs) for w, y in pairs]
        for each in parts:
            each.set_shape([*convolution.image[:3], inputs])
    else:
        kernel = tf.constant([height, width, inputs, outputs // convolution.groups])
        backward = partial(tf.raw_ops.Conv2DBackpropFilter, filter_sizes=kernel)
        pairs = zip(split(a), split(*dy), strict=True)
        parts = [backward(input=x, out_backprop=y, **attrs) for x, y in pairs]
    return tf.concat(parts, 3)


def lower(graph: Graph) -> list[str]:
    done = []
    for node in graph.find(*_OPS):
        if node.attr(_WAS_COMPILED).b and (found := _convolution(node.tensors[0].op)):
            build = partial(_depthwise if found.is_depthwise else _by_groups, node.op, found)
            result = graph.expand(node, (node.op, found), build, node.inputs)
            done.append(f"grouped {node.op} without XLA")
            graph.become(node, "Identity", [result], T=tf.float32)
    return done
