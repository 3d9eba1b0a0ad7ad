"""Makes a trace fail as its eager ops would: even in an unused result, and after the same writes.

A graph drops what no result needs, and runs independent ops in any order.
"""

from typing import Any

import tensorflow as tf

from ..compat import core
from ..graph import analysis, effects
from ..graph.analysis import names

# These ops give a result for any values, so long as no value decides a size.
_NEVER_FAIL = (
    (analysis.MOVES | analysis.ARITHMETIC | analysis.APPROXIMATED | analysis.HEAVY)
    | analysis.SHAPE_READERS
    | names("""
    Placeholder IdentityN ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp
    Cast Neg Abs Sign Floor Ceil Round Sqrt Maximum Minimum AddN BiasAdd ClipByValue Equal NotEqual
    Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot SelectV2 ZerosLike OnesLike
    Fill IsNan IsFinite Relu Relu6 LeakyRelu Softmax LogSoftmax Sum Prod Max Min All Any ArgMax
    OneHot MaxPool Cumsum ReverseV2 SoftmaxCrossEntropyWithLogits StatelessRandomUniformV2
    StatelessRandomNormalV2 StatelessRandomGetKeyCounter TensorListFromTensor TensorListStack""")
) - {"Pow"}


def _may_fail(op: Any, varying: set[int]) -> bool:
    """On some values, where the call that was recorded did not."""
    given = [id(each.op) in varying for each in op.inputs]
    if op.type == "Pow":
        return any(given) and op.outputs[0].dtype.is_integer
    if op.type in _NEVER_FAIL or op.type.startswith("ResourceApply"):
        return any(given[at] for at in analysis.SIZE_OPERANDS.get(op.type, ()))
    return any(given)


def keep_failures(graph: Any, results: list[Any]) -> None:
    """Of a graph that is being traced, whose ops are still in the order that Python made them."""
    varying, fallible = set[int](), list[Any]()
    # Since the last op of the other sort, which the next op of that sort must wait for.
    unawaited_checks, unawaited_writes, checks, writes = (list[Any]() for _ in range(4))
    for op in (ops := graph.get_operations()):
        is_write = effects.writes(op.type)
        if may_fail := _may_fail(op, varying):
            fallible.append(op)
            if unawaited_writes:
                writes, unawaited_writes = unawaited_writes, []
            core.run_after(op, writes)
        if is_write:
            if unawaited_checks:
                checks, unawaited_checks = unawaited_checks, []
            core.run_after(op, checks)
            unawaited_writes.append(op)
        if may_fail:
            unawaited_checks.append(op)
        is_given = op.type == "Placeholder" or any(id(x.op) in varying for x in op.inputs)
        if is_given and op.type not in analysis.SHAPE_READERS:
            varying.add(id(op))
    needed = {id(each.op) for each in results}
    for op in reversed(ops):
        if id(op) in needed:
            needed.update(id(each.op) for each in op.inputs)
    if unused := [op for op in fallible if id(op) not in needed]:
        with graph.control_dependencies(unused):
            graph.control_outputs.append(tf.no_op())
