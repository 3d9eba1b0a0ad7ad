"""How long a function must have run for before compiling it is worth the cost."""

import math
import os
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .effects import with_callees
from .options import planned_threads
from .passes import products

# XLA took about this long on the project's models.
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_OP = 0.4, 0.0008
# About 40% of what an AVX2 core reaches. Above it, a call is mostly products already.
_BUSY_FLOPS_PER_THREAD = 20e9
# A program that ends just after such a wait has lost a twentieth of its time.
_PATIENCE = 20


def compile_seconds(function: Any) -> float:
    size = sum(len(each.cached_definition.node_def) for each in with_callees(function))
    return _COMPILE_SECONDS + _COMPILE_SECONDS_PER_OP * size


def _summed_axes(op: Any) -> list[int]:
    """Of the first operand."""
    if op.type != "Einsum":
        return [-2 if op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x") else -1]
    operands, _, result = op.get_attr("equation").decode().partition("->")
    head, _, tail = operands.partition(",")[0].partition("...")
    letters = [*enumerate(head), *enumerate(tail, -len(tail))]
    return [axis for axis, letter in letters if letter not in result]


def product_flops(function: Any, args: Sequence[Any]) -> int:
    """An estimate for one call. It errs low: a loop's body counts once."""
    # Open sizes, such as batch and sequence length, are taken to be those of an argument.
    open_sizes = max(
        (
            math.prod(size for at, size in enumerate(arg.shape) if not x.shape or not x.shape[at])
            for x, arg in zip(function.graph.inputs, args, strict=True)
            if x.dtype != tf.resource
        ),
        default=1,
    )
    flops = 0
    for op in (op for each in with_callees(function) for op in each.graph.get_operations()):
        if op.type in products.OPS and op.inputs[0].shape and op.outputs[0].shape:
            sizes = [*op.outputs[0].shape, *(op.inputs[0].shape[at] for at in _summed_axes(op))]
            known = math.prod(size for size in sizes if size is not None)
            flops += 2 * known * (open_sizes if None in sizes else 1)
    return flops


def _threads() -> int:
    chosen: int = tf.config.threading.get_intra_op_parallelism_threads()
    return chosen or planned_threads("TF_NUM_INTRAOP_THREADS") or os.cpu_count() or 1


def seconds_before_compiling(function: Any, args: Sequence[Any], call_seconds: float) -> float:
    """XLA's products are no faster, so where they fill a call, it is slow to earn its cost back."""
    cost = compile_seconds(function)
    if product_flops(function, args) < _BUSY_FLOPS_PER_THREAD * _threads() * call_seconds:
        return cost
    return _COMPILE_SECONDS + _PATIENCE * (cost - _COMPILE_SECONDS)
