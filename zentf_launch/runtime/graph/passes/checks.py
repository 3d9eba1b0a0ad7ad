"""Conditions under which an engine gives TensorFlow's answer.

Engines clamp a bad index, drop an assertion and lose a NaN. A checked graph also returns whether
all its conditions held. If not, it leaves its variables as they were, and TensorFlow runs the call.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import tensorflow as tf

from ..editable import Graph, Node, Ref

# Stands for the node's own result among a check's operands.
RESULT = None
_MANY_TABLES = 4


class ValueCheck(NamedTuple):
    """A condition on an op's values, computed in the graph."""

    # As the user reads it: "an index is out of range".
    failure: str
    operands: Sequence[int | None]
    holds: Callable[..., Any]
    # Takes the dtypes of the first operand and of the result.
    applies: Callable[[Any, Any], bool] = lambda operand, result: True


def within(indices: Any, limit: Any) -> Any:
    return tf.reduce_all((indices >= 0) & (indices < tf.cast(limit, indices.dtype)))


def _nd_within(params: Any, indices: Any) -> Any:
    return within(indices, tf.shape(params)[: tf.shape(indices)[-1]])


def _size(x: Any, axis: Any = 0) -> Any:
    return tf.gather(tf.shape(x), tf.cast(axis, tf.int32) % tf.rank(x))


def index_check(operands: Sequence[int], holds: Callable[..., Any]) -> ValueCheck:
    return ValueCheck("an index is out of range", operands, holds)


def cast_check(limit: float) -> ValueCheck:
    """C leaves such a cast undefined, so each library has its own answer."""

    def holds(x: Any, result: Any) -> Any:
        low, high = max(result.dtype.min - 1, -limit), min(result.dtype.max + 1, limit)
        return tf.reduce_all((x > float(low)) & (x < float(high)))

    return ValueCheck(
        "a number does not fit its integer type",
        (0, RESULT),
        holds,
        lambda operand, result: operand.is_floating and result.is_integer,
    )


def no_nan(*operands: int) -> ValueCheck:
    # Not `>=`: with AVX-512, OpenVINO takes that for "not less", which a NaN is.
    return ValueCheck(
        "there is a NaN",
        operands,
        lambda *values: reduce(tf.logical_and, (tf.reduce_all(x <= float("inf")) for x in values)),
        lambda operand, result: operand.is_floating,
    )


ASSERTION = ValueCheck("an assertion fails", (0,), tf.reduce_all)
COMMON = {
    "GatherV2": index_check((0, 1, 2), lambda params, at, axis: within(at, _size(params, axis))),
    "ResourceGather": index_check(
        (0, 1), lambda v, at: within(at, tf.raw_ops.VariableShape(input=v)[0])
    ),
    "GatherNd": index_check((0, 1), _nd_within),
    "Assert": ASSERTION,
}
SCATTER = index_check((0, 1), _nd_within)


def is_assertion(node: Node) -> bool:
    """An Assert, or the branch that tf.debugging puts around one, which returns its condition."""
    return node.op == "Assert" or (
        node.op == "If" and "AssertGuard" in node.name.rpartition("/")[2] and len(node.tensors) == 1
    )


def check_of(graph: Graph, node: Node, table: Mapping[str, ValueCheck]) -> ValueCheck | None:
    if is_assertion(node):
        return ASSERTION
    check = table.get(node.op)
    if check and check.applies(graph.dtype(node.inputs[0]), graph.dtype((node.name, 0))):
        return check
    return None


def condition(graph: Graph, node: Node, check: ValueCheck) -> Ref:
    operands = [(node.name, 0) if at is RESULT else node.inputs[at] for at in check.operands]
    return graph.expand(node, check.holds, check.holds, operands)


def _rows_of_table(graph: Graph, node: Node) -> int | None:
    if node.op != "GatherV2" or graph.value(node.inputs[2]) != 0:
        return None
    shape = graph.spec(node.inputs[0]).shape
    return shape[0] if shape.rank else None


def _is_known_within(graph: Graph, node: Node) -> bool:
    """As where tf.tensordot picks sizes from a shape."""
    rows = _rows_of_table(graph, node)
    indices = graph.value(node.inputs[1]) if rows else None
    return indices is not None and bool(((indices >= 0) & (indices < rows)).all())


def _lookups_within(graph: Graph, lookups: Mapping[Node, int]) -> Ref:
    """One test for all tables. A recommender has dozens, each cheaper than its own test."""

    def holds(*indices: Any) -> Any:
        flat = [tf.cast(tf.reshape(each, [-1]), tf.int64) for each in indices]
        limits = [tf.fill(tf.shape(x), n) for x, n in zip(flat, lookups.values(), strict=True)]
        return within(tf.concat(flat, 0), tf.concat(limits, 0))

    return graph.expand(next(iter(lookups)), holds, holds, [node.inputs[1] for node in lookups])


def conditions(
    graph: Graph, nodes: Sequence[Node], table: Mapping[str, ValueCheck]
) -> list[tuple[str, Ref]]:
    """For each checked node, what would have failed and the test. Assertions become tests."""
    nodes = [node for node in nodes if not _is_known_within(graph, node)]
    lookups = {node: rows for node in nodes if (rows := _rows_of_table(graph, node))}
    lookups = lookups if len(lookups) >= _MANY_TABLES else {}
    found = [(COMMON["GatherV2"].failure, _lookups_within(graph, lookups))] if lookups else []
    for node in nodes:
        if node not in lookups and (check := check_of(graph, node, table)):
            found.append((check.failure, condition(graph, node, check)))
            if node.op == "Assert":
                graph.become(node, "NoOp", [])
            elif check is ASSERTION:
                graph.become(node, "Identity", node.inputs[:1], T=graph.dtype(node.inputs[0]))
    return found


def _undo_writes_unless(graph: Graph, held: Ref) -> None:
    near = graph.nodes[held[0]]
    stateful = [node for node in graph.nodes.values() if node.stateful]
    before, after = (graph.nodes[graph.add(near, "NoOp", [])[0]] for _ in range(2))
    after.controls = [node.name for node in stateful]
    for node in stateful:
        node.controls.append(before.name)
    for name in sorted(graph.written):
        dtype = graph.variables[name].dtype
        old, new = (graph.add(near, "ReadVariableOp", [(name, 0)], dtype=dtype) for _ in range(2))
        before.controls.append(old[0])
        graph.nodes[new[0]].controls.append(after.name)
        kept = graph.add(near, "SelectV2", [held, new, old], T=dtype)
        graph.control_outputs.append(
            graph.add(near, "AssignVariableOp", [(name, 0), kept], dtype=dtype)[0]
        )


def add_check_results(graph: Graph, tests: Sequence[tuple[str, Ref]]) -> list[str]:
    """Appends one output: for each kind of failure that is returned, whether its tests held."""
    if not tests:
        return []
    near = graph.nodes[tests[0][1][0]]

    def all_of(refs: Sequence[Ref]) -> Ref:
        if len(refs) == 1:
            return refs[0]
        packed = graph.add(near, "Pack", refs, N=len(refs), T=tf.bool)
        return graph.add(near, "All", [packed, graph.constant(near, 0, tf.int32)], Tidx=tf.int32)

    failures = list(dict.fromkeys(failure for failure, _ in tests))
    passed = [all_of([ref for kind, ref in tests if kind == failure]) for failure in failures]
    graph.outputs.append(graph.add(near, "Pack", passed, N=len(passed), T=tf.bool))
    if graph.written:
        _undo_writes_unless(graph, all_of(passed))
    return failures
