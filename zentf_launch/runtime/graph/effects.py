"""What a function does besides returning values."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import tensorflow as tf

from ..compat import core

READERS = frozenset(
    """ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp
    DisableCopyOnRead""".split()
)
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
LOOPS = frozenset({"While", "StatelessWhile"})
CONTROL_FLOW = BRANCHES | LOOPS | {"PartitionedCall", "StatefulPartitionedCall"}
_HARMLESS = READERS | CONTROL_FLOW | {"Assert", "CheckNumerics"}
_HARMLESS |= {"LookupTableFindV2", "LookupTableSizeV2"}
_WRITERS = tuple(
    """AssignVariableOp AssignAddVariableOp AssignSubVariableOp ResourceApply
    ResourceSparseApply ResourceScatter ResourceStridedSliceAssign RngReadAndSkip
    RngSkip""".split()
)
# Stateful, but the state is in a resource or outside TensorFlow, and not in the op's kernel.
STATE_ELSEWHERE = (
    *_WRITERS,
    *"Iterator LookupTable Write Print EagerPyFunc PyFunc Timestamp".split(),
)


class Access(IntEnum):
    """The most that a graph may do to a variable."""

    READ = 0
    WRITE = 1
    # Handed to something that may write it at any later time, such as a dataset.
    ESCAPE = 2


def writes(op: str) -> bool:
    return op.startswith(_WRITERS)


def access_by(op: str) -> Access:
    if op in _HARMLESS - CONTROL_FLOW or op in ("Identity", "IdentityN"):
        return Access.READ
    return Access.WRITE if op.startswith((*_WRITERS, "DestroyResourceOp")) else Access.ESCAPE


def _callees(op: Any) -> Iterator[Any]:
    for value in op.node_def.attr.values():
        for attr in [value.func] if value.HasField("func") else value.list.func:
            yield core.functions_of(op.graph)[attr.name]


def body_of(loop: Any) -> Any:
    return core.functions_of(loop.graph)[loop.get_attr("body").name]


def access_to(handle: Any) -> Access:
    """The most that a traced graph does to the resource in one of its tensors."""
    most = Access.READ
    for op in set(handle.consumers()):
        aliases: list[Any] = []
        if op.type in CONTROL_FLOW:
            positions = [at for at, tensor in enumerate(op.inputs) if tensor is handle]
            for callee in _callees(op):
                inner = callee.graph.inputs
                most = max(
                    most, *(access_to(inner[at - len(op.inputs) + len(inner)]) for at in positions)
                )
            aliases = [op.outputs[at] for at in positions] if "While" in op.type else op.outputs
        else:
            most = max(most, access_by(op.type))
            aliases = op.outputs if op.type.startswith("Identity") else []
        most = max([most, *(access_to(alias) for alias in aliases if alias.dtype == tf.resource)])
    return most


def device_of(function: Any) -> bytes | None:
    """Of a function that is one of several implementations."""
    attr = function.cached_definition.attr.get("api_preferred_device")
    return None if attr is None else bytes(attr.s)


def _called_by(function: Any) -> list[Any]:
    """Keras 2 also registers a cuDNN twin of each recurrent layer, which no CPU ever runs."""
    children: list[Any] = function.children
    if not any(device_of(child) == b"GPU" for child in children):
        return children
    values = (v for node in function.cached_definition.node_def for v in node.attr.values())
    named = {attr.name.encode() for value in values for attr in (value.func, *value.list.func)}
    return [child for child in children if child.name in named]


def with_callees(functions: Iterable[Any]) -> list[Any]:
    """The functions and all that they may call."""
    found, pending = {}, list(functions)
    while pending:
        if (each := pending.pop()).name not in found:
            found[each.name] = each
            pending += _called_by(each)
    return list(found.values())


def op_types(functions: Iterable[Any]) -> set[str]:
    return {node.op for each in with_callees(functions) for node in each.cached_definition.node_def}


def types_within(op: Any) -> set[str]:
    """Of an op of a traced graph, and of those in the functions that it calls."""
    return {op.type, *(op_types(_callees(op)) if op.type in CONTROL_FLOW else ())}


def may_write(op: Any) -> bool:
    return any(map(writes, types_within(op)))


def _effects(ops: set[str]) -> Iterator[str]:
    for op in ops - _HARMLESS:
        definition = core.op_definition(op)
        if definition is None or definition.is_stateful:
            yield op


def is_pure(ops: set[str]) -> bool:
    """Whether running it again does no harm."""
    return not any(_effects(ops))


def unrepeatable(ops: set[str]) -> str | None:
    """An op that cannot be run again for a comparison, even on copies of the variables."""
    return min((op for op in _effects(ops) if not op.startswith(_WRITERS)), default=None)


def kernel_state(ops: set[str]) -> str | None:
    """An op that would start afresh in another copy of the function, like a seeded random one."""
    return min((op for op in _effects(ops) if not op.startswith(STATE_ELSEWHERE)), default=None)
