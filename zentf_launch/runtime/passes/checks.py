"""Keeps TensorFlow's errors under XLA.

XLA clamps a bad index, drops an assertion and can lose a NaN in a maximum. A compiled function
therefore also returns whether every such check held. If not, it leaves its variables as they were,
and the caller runs the uncompiled function, which fails or answers as it always did.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import tensorflow as tf

from ..graph import Graph, Node, Ref


def _within(indices: Any, limit: Any) -> Any:
    return tf.reduce_all((indices >= 0) & (indices < tf.cast(limit, indices.dtype)))


def _nd_within(params: Any, indices: Any) -> Any:
    return _within(indices, tf.shape(params)[: tf.shape(indices)[-1]])


# Op: (the inputs that its check takes, the check).
_CHECKS: dict[str, tuple[Sequence[int], Callable[..., Any]]] = {
    "GatherV2": ((0, 1, 2), lambda params, at, axis: _within(at, tf.shape(params)[axis])),
    "ResourceGather": ((0, 1), lambda v, at: _within(at, tf.raw_ops.VariableShape(input=v)[0])),
    "GatherNd": ((0, 1), _nd_within),
    "TensorScatterUpdate": ((0, 1), _nd_within),
    "TensorScatterAdd": ((0, 1), _nd_within),
    "SparseSoftmaxCrossEntropyWithLogits": ((0, 1), lambda x, at: _within(at, tf.shape(x)[-1])),
    "UnsortedSegmentSum": ((1, 2), _within),
    "Assert": ((0,), tf.reduce_all),
}
NAN_SENSITIVE = ("Max", "Min", "ArgMax", "ArgMin")
CHECKED = frozenset(_CHECKS)


def is_row_lookup(graph: Graph, node: Node) -> bool:
    """`x[i]`, the one slice whose size does not depend on the index."""
    masks = (node.attr(f"{name}_mask").i for name in ("shrink_axis", "ellipsis", "new_axis"))
    return (
        node.op == "StridedSlice"
        and tuple(masks) == (1, 0, 0)
        and graph.spec(node.inputs[1]).shape == [1]
    )


def is_assertion(node: Node) -> bool:
    """The branch that tf.debugging puts around an Assert. It returns its condition."""
    return (
        node.op == "If" and "AssertGuard" in node.name.rpartition("/")[2] and len(node.tensors) == 1
    )


def _check(graph: Graph, node: Node, varying: set[str]) -> Ref | None:
    key, inputs = node.op, node.inputs
    if node.op in _CHECKS or is_assertion(node):
        positions, check = _CHECKS.get(node.op, _CHECKS["Assert"])
        result = graph.expand(node, key, check, [inputs[at] for at in positions])
        if node.op == "Assert":
            graph.become(node, "NoOp", [])
        elif is_assertion(node):
            graph.become(node, "Identity", inputs[:1], T=graph.spec(inputs[0]).dtype)
        return result
    if node.op in NAN_SENSITIVE and graph.spec(inputs[0]).dtype.is_floating:
        return graph.expand(node, "nan", lambda x: ~tf.reduce_any(tf.math.is_nan(x)), inputs[:1])
    if is_row_lookup(graph, node) and inputs[1][0] in varying:
        result = graph.expand(node, key, lambda x, at: _within(at, tf.shape(x)[0]), inputs[:2])
        # XLA would compile the slice again for each index.
        row = graph.expand(node, "row", lambda x, at: tf.gather(x, at[0]), inputs[:2])
        graph.become(node, "Identity", [row], T=node.attr("T"))
        return result
    return None


def add_checks(graph: Graph, varying: set[str], written: dict[str, Any]) -> bool:
    """Appends the verdict to the outputs, if there is anything to check.

    `written` maps the arguments that the function assigns to their dtypes.
    """
    nodes = list(graph.nodes.values())
    verdicts = [verdict for node in nodes if (verdict := _check(graph, node, varying))]
    if not verdicts:
        return False
    near = graph.nodes[verdicts[0][0]]
    held = reduce(lambda left, right: graph.add(near, "LogicalAnd", [left, right]), verdicts)
    graph.outputs.append(held)
    effects = [node for node in nodes if node.stateful and node.name not in graph.args]
    before, after = (graph.nodes[graph.add(near, "NoOp", [])[0]] for _ in range(2))
    after.controls = [node.name for node in effects]
    for node in effects:
        node.controls.append(before.name)
    for name, dtype in written.items():
        old, new = (graph.add(near, "ReadVariableOp", [(name, 0)], dtype=dtype) for _ in range(2))
        before.controls.append(old[0])
        graph.nodes[new[0]].controls.append(after.name)
        kept = graph.add(near, "SelectV2", [held, new, old], T=dtype)
        graph.control_outputs.append(
            graph.add(near, "AssignVariableOp", [(name, 0), kept], dtype=dtype)[0]
        )
    return True
