"""Edits after which XLA computes what TensorFlow's kernels do."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...graph import analysis
from ...graph.editable import Graph, Node, Ref
from ...graph.effects import CONTROL_FLOW
from ...graph.rewriting import edit_callees
from . import convolutions, philox, pooling
from .invariants import Invariants


def _opaque(x: Any) -> Any:
    """Equal to x, but XLA cannot fuse or reorder arithmetic across it."""
    return tf.where(tf.math.is_nan(x), tf.constant(float("nan"), x.dtype), x)


def _hidden_divisor(x: Any, y: Any) -> Any:
    """XLA would multiply by the reciprocal of a constant."""
    return tf.where(tf.math.is_nan(x), -y, y)


def _mean(node: Node) -> Callable[[Any, Any], Any]:
    keepdims = node.attr("keep_dims").b

    def divided_sum(x: Any, axes: Any) -> Any:
        total = tf.reduce_sum(x, axes, keepdims)
        count = tf.cast(tf.size(x) // tf.maximum(tf.size(total), 1), x.dtype)
        return total / _hidden_divisor(total, count)

    return divided_sum


def _keeping_nan(result: Any, *operands: Any) -> Any:
    for x in operands:
        result = tf.where(tf.math.is_nan(x), x, result)
    return result


# XLA's maximum and minimum lose a NaN. Op: how many of its operands can bring one.
_LOSE_NAN = {"Maximum": 2, "Minimum": 2, "Relu": 1, "Relu6": 1, "ClipByValue": 1}


# XLA would merge these with the next op, as in log(exp(x)) = x, and so skip an overflow.
_MERGED_BY_ALGEBRA = frozenset({"Exp", "Pow", "Sqrt", "Rsqrt"})


def _unless_zero(dy: Any, gradient: Any) -> Any:
    return tf.where(tf.equal(dy, 0), tf.zeros_like(dy), gradient)


_SELU_SCALE, _SELU_SCALED_ALPHA = 1.0507009873554805, 1.7580993408473766
# XLA's own differ from TensorFlow's at zero, at an infinity or on a NaN.
_GRADIENTS: dict[str, Callable[[Any, Any], Any]] = {
    "ReluGrad": lambda dy, x: _opaque(tf.cast(x > 0, dy.dtype)) * dy,
    "Relu6Grad": lambda dy, x: _opaque(tf.cast((x > 0) & (x < 6), dy.dtype)) * dy,
    "EluGrad": lambda dy, y: tf.where(y < 0, (y + 1) * dy, dy),
    "SeluGrad": lambda dy, y: tf.where(y >= 0, dy * _SELU_SCALE, dy * (y + _SELU_SCALED_ALPHA)),
    "SqrtGrad": lambda y, dy: _unless_zero(dy, 0.5 * dy / y),
    "RsqrtGrad": lambda y, dy: _unless_zero(dy, -0.5 * (dy * y) * (y * y)),
    "ReciprocalGrad": lambda y, dy: _unless_zero(dy, -dy * _opaque(y * y)),
}


def _follow(graph: Graph, node: Node, build: Callable[..., Any], *others: Ref) -> None:
    """Passes the node's result through `build` before any consumer gets it."""
    inner = graph.add_like(node, node.tensors[0], node.op, node.inputs, **node.proto.attr)
    result = graph.expand(node, build, build, [inner, *others])
    graph.become(node, "Identity", [result], T=graph.dtype(inner))


def _is_constant(graph: Graph, ref: Ref) -> bool:
    return graph.ancestors([ref[0]]).isdisjoint(graph.args)


def _pin_rounding(graph: Graph, node: Node, *, is_eager: bool) -> None:
    if node.op == "Mean":
        result = graph.expand(node, ("mean", node.attr("keep_dims").b), _mean(node), node.inputs)
        graph.become(node, "Identity", [result], T=node.attr("T"))
        return
    if node.op == "RealDiv" and _is_constant(graph, node.inputs[1]) and not is_eager:
        # TensorFlow's own optimiser does the same to a tf.function.
        reciprocal = graph.expand(node, "reciprocal", tf.math.reciprocal, node.inputs[1:])
        graph.become(node, "Mul", [node.inputs[0], reciprocal], T=node.attr("T"))
    elif node.op in ("RealDiv", "DivNoNan"):
        node.inputs[1] = graph.expand(node, _hidden_divisor, _hidden_divisor, node.inputs)
    _follow(graph, node, _opaque)


def repair(graph: Graph, invariants: Invariants, *, is_eager: bool) -> bool:
    """Outputs count as sensitive: whatever runs next may turn on their last bit.

    `is_eager` says that the graph stands in for eager ops, on which no algebra is ever done.
    """
    changed = invariants.apply(graph)
    nodes = list(graph.nodes.values())
    sensitive = [*analysis.step_inputs(graph), *analysis.edge_inputs(graph)]
    sensitive += [
        ref for node in graph.find(*CONTROL_FLOW, "ArgMax", "ArgMin") for ref in node.inputs
    ]
    exact = analysis.feeding(graph, [*sensitive, *graph.outputs])
    repair_callee = functools.partial(repair, invariants=invariants, is_eager=is_eager)
    changed |= bool(edit_callees(graph, nodes, repair_callee))
    for node in nodes:
        is_float = bool(node.tensors) and node.tensors[0].dtype.is_floating
        if node.op in analysis.ARITHMETIC and (node.name in exact or (is_eager and is_float)):
            _pin_rounding(graph, node, is_eager=is_eager)
        elif node.op in _MERGED_BY_ALGEBRA and is_float:
            _follow(graph, node, _opaque)
        elif (
            node.op == "Cast"
            and graph.dtype(node.inputs[0]).is_bool
            and node.tensors[0].dtype.is_floating
        ):
            # XLA would turn a matmul with this mask into a selection, and 0 * NaN into 0.
            _follow(graph, node, _opaque)
        elif philox.is_reproduced(graph, node):
            philox.reproduce(graph, node)
        elif pooling.is_sliced(node):
            pooling.slice_up(graph, node)
        elif convolutions.is_multiplied(graph, node):
            convolutions.multiply(graph, node)
        elif node.op in _GRADIENTS:
            result = graph.expand(node, node.op, _GRADIENTS[node.op], node.inputs)
            graph.become(node, "Identity", [result], T=node.attr("T"))
        elif node.op in _LOSE_NAN and node.tensors[0].dtype.is_floating:
            _follow(graph, node, _keeping_nan, *node.inputs[: _LOSE_NAN[node.op]])
        else:
            continue
        changed = True
    return changed
