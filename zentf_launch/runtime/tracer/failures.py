"""Makes a trace fail as its eager ops would, even in an unused result, and before it writes.

A graph drops what no result needs, and runs independent ops in any order. Here its writes wait for
all that can fail. A call that fails can then be run again eagerly, and raises in its own words.
"""

import functools
import operator
from typing import Any, NamedTuple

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
    DivNoNan StatelessRandomNormalV2 StatelessRandomGetKeyCounter
    TensorListFromTensor TensorListStack""")
) - {"Pow"}


def _may_fail(op: Any, varying: set[int]) -> bool:
    """On some values, where the call that was recorded did not."""
    given = [id(each.op) in varying for each in op.inputs]
    if op.type == "Pow":
        return any(given) and op.outputs[0].dtype.is_integer
    if op.type in _NEVER_FAIL or op.type.startswith("ResourceApply"):
        return any(given[at] for at in analysis.SIZE_OPERANDS.get(op.type, ()))
    return any(given)


class Failures(NamedTuple):
    """What it takes to run a call again, eagerly, after its trace has failed."""

    # The handles of the variables that may have been written by then, and must be put back.
    written_early: list[Any]
    # The names of the writes that can fail by themselves. After those, nothing can be put back.
    final: list[str]


def _handles_of(op: Any) -> list[Any]:
    handles = [each for each in op.inputs if each.dtype == tf.resource]
    return [_handles_of(x.op)[0] if x.op.type == "Identity" else x for x in handles]


def _has_open_sizes(op: Any) -> bool:
    """Sizes that are left open may turn out not to fit each other."""
    return any(x.dtype != tf.resource and not x.shape.is_fully_defined() for x in op.inputs)


def _needed(ops: list[Any], roots: list[Any]) -> set[int]:
    needed = set(map(id, roots))
    for op in reversed(ops):
        if id(op) in needed:
            needed.update(id(each.op) for each in op.inputs)
    return needed


def _fallible(ops: list[Any]) -> list[Any]:
    varying, found = set[int](), []
    for op in ops:
        found += [op] * _may_fail(op, varying)
        is_given = op.type == "Placeholder" or any(id(x.op) in varying for x in op.inputs)
        if is_given and op.type not in analysis.SHAPE_READERS:
            varying.add(id(op))
    return found


def _writes_before(ops: list[Any], writes: list[Any], checks: set[int]) -> list[Any]:
    """The writes that some check depends on, through its inputs or through a variable."""
    bits = {id(op): 1 << at for at, op in enumerate(writes)}
    # For the id of each op and each handle, the writes that it comes after, as bits.
    after, early = dict[int, int](), 0
    for op in ops:
        handles = list(map(id, _handles_of(op)))
        sources = [*handles, *map(id, op.control_inputs), *(id(x.op) for x in op.inputs)]
        found = functools.reduce(operator.or_, (after.get(x, 0) for x in sources), 0)
        after[id(op)] = found = found | bits.get(id(op), 0)
        after.update(dict.fromkeys(handles if id(op) in bits else (), found))
        early |= found if id(op) in checks else 0
    return [op for op in writes if bits[id(op)] & early]


def keep_failures(graph: Any, results: list[Any], *, is_atomic: bool) -> Failures:
    """Of a graph that is being traced, whose ops are still in the order that Python made them.

    Unless it `is_atomic`, a write that can fail is final: it comes in its turn, and is not undone.
    """
    ops = graph.get_operations()
    fallible, writes = _fallible(ops), [op for op in ops if effects.may_write(op)]
    needed = _needed(ops, [each.op for each in results])
    if unused := [op for op in fallible if id(op) not in needed]:
        with graph.control_dependencies(unused):
            graph.control_outputs.append(tf.no_op())
    if not writes:
        return Failures([], [])
    needed = _needed(ops, [*(each.op for each in results), *fallible, *writes])
    checks = {id(op) for op in ops if id(op) in needed and _has_open_sizes(op)}
    checks.update(map(id, fallible))
    final = [op for op in writes if id(op) in checks and effects.writes(op.type) and not is_atomic]
    for op in final:
        checks.remove(id(op))
        at = writes.index(op)
        core.run_after(op, writes[:at])
        for later in writes[at + 1 :]:
            core.run_after(later, [op])
    early = _writes_before(ops, writes, checks) if checks else []
    is_last = (x for x in ops if not any(id(y) in checks for z in x.outputs for y in z.consumers()))
    if last := [op for op in is_last if id(op) in checks]:
        with graph.control_dependencies(last):
            checked = tf.no_op()
        for op in set(writes) - set(early):
            core.run_after(op, [checked])
    handles = {id(x): x for op in early for x in _handles_of(op)}
    return Failures(list(handles.values()), [op.name for op in final])
