"""Gives a training step's convolutions and pools to oneDNN, where TensorFlow would use Eigen.

TensorFlow holds both libraries. Eigen's gradients are two to four times slower than oneDNN's.
"""

from functools import cache
from typing import Any

import tensorflow as tf

from ...compat import core
from ..analysis import CONVOLVED, is_gradient
from ..editable import Graph, Node

_LONGEST_WINDOW = 7
# No comparison comes before the first step, so only the releases that were tested are trusted.
IS_TESTED = tf.__version__.startswith(("2.21.", "2.22."))
BY_NAME = {"_kernel": "MklNameChangeOp"}


@cache
def has_kernel(op: str) -> bool:
    return bool(core.registered_kernels(op).kernel)


def _is_usual(node: Node) -> bool:
    is_plain = node.attr("data_format").s != b"NCHW" and set(node.attr("dilations").list.i) <= {1}
    strides = node.attr("strides").list.i
    is_spatial = len(strides) == 4 and strides[0] == strides[3] == 1 and strides[1] == strides[2]
    return is_plain and is_spatial and node.attr("padding").s != b"EXPLICIT"


def _suits(graph: Graph, node: Node) -> bool:
    """oneDNN checks few of its operands, so the trace must have shown that they fit."""
    specs = [graph.spec(ref) for ref in (*node.inputs, (node.name, 0))]
    image, kernel, result = shapes = [specs[at].shape for at in CONVOLVED[node.op]]
    if specs[-1].dtype != tf.float32 or any(x.rank != 4 or 0 in x for x in shapes):
        return False
    if not all(x.is_fully_defined() for x in (image[1:], kernel, result[1:])):
        return False
    if image[3] != kernel[2] or ("Depthwise" in node.op and kernel[3] != 1):
        return False
    # Longer windows, and those that overhang the image, take a kernel that is slower than Eigen's.
    if any(kernel[at] > min(image[at + 1], _LONGEST_WINDOW) for at in (0, 1)):
        return False
    # The gradient of a kernel that skips pixels is wrong for some sizes.
    if "Filter" in node.op and min(kernel[:2]) < node.attr("strides").list.i[1]:
        return False
    if "Backprop" in node.op:
        return is_gradient(node) and image[0] == result[0]
    # From TensorFlow 2.22, one image alone goes to oneDNN's reference code, 500 times slower.
    return bool((image[0] or 0) > 1)


def _is_plain_pool(graph: Graph, node: Node) -> bool:
    """Whether the windows lie inside the image, and the batch is known not to be empty.

    oneDNN crashes on an empty batch.
    """
    image, window = graph.spec(node.inputs[0]), node.attr("ksize").list.i
    if image.dtype != tf.float32 or image.shape.rank != 4 or 0 in image.shape:
        return False
    if not (is_gradient(node) and image.shape.is_fully_defined() and window[::3] == [1, 1]):
        return False
    axes = list(zip(image.shape[1:3], window[1:3], node.attr("strides").list.i[1:3], strict=True))
    is_valid = node.attr("padding").s == b"VALID"
    return all(size >= k and (is_valid or (k == step and not size % k)) for size, k, step in axes)


def _has_nan(x: Any) -> Any:
    """Also if it holds both infinities, which costs only speed."""
    return tf.math.is_nan(tf.reduce_sum(x))


def _reroute_pool(graph: Graph, node: Node) -> None:
    """oneDNN's gradient reads where each maximum was, which only its own forward op records.

    It passes over a NaN that Eigen would choose, so an image that holds one still goes to Eigen.
    """
    attrs = {name: node.attr(name) for name in ("T", "ksize", "strides", "padding")}
    image, result, dy = node.inputs
    has_nan = graph.expand(node, _has_nan, _has_nan, [image])
    switch, _ = graph.add(node, "Switch", [image, has_nan], T=attrs["T"])
    by_eigen = graph.add(node, node.op, [(switch, 1), result, dy], **attrs)
    attrs |= {**BY_NAME, "workspace_enabled": True}
    pooled = graph.add(node, "_MklNativeMaxPool", [(switch, 0)], **attrs)
    inputs = [(switch, 0), pooled, dy, (pooled[0], 1)]
    by_onednn = graph.add(node, "_MklNativeMaxPoolGrad", inputs, **attrs)
    merged = graph.add(node, "Merge", [by_onednn, by_eigen], T=attrs["T"], N=2)
    graph.become(node, "Identity", [merged], T=attrs["T"])


def reroute(graph: Graph) -> list[str]:
    found = [x for x in graph.find(*CONVOLVED, "MaxPoolGrad") if x.tensors]
    done = []
    for node in found if IS_TESTED and any(map(is_gradient, found)) else ():
        if not (_is_usual(node) and has_kernel(kernel := f"_MklNative{(op := node.op)}")):
            continue
        if op == "MaxPoolGrad" and _is_plain_pool(graph, node):
            _reroute_pool(graph, node)
        elif op in CONVOLVED and _suits(graph, node):
            attrs = {name: node.attr(name) for name in ("T", "strides", "padding")}
            graph.become(node, kernel, node.inputs, **attrs, **BY_NAME)
        else:
            continue
        done.append(f"{op} by oneDNN")
    return done
