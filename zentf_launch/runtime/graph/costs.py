"""Estimates of the arithmetic and the memory that a call of a graph takes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from ..process.threads import compute_threads
from .analysis import CONVOLVED, HEAVY, MATMULS, work
from .editable import Graph

# An AVX2 core reaches about 80e9. Between these rates, a call fills up with matmuls.
_BUSY_FLOPS_PER_THREAD, _FULL_FLOPS_PER_THREAD = 20e9, 60e9
# XLA's convolutions are slower than oneDNN's, which undoes much of what it saves between them.
_FULL_FLOPS_WITH_CONVOLUTIONS = 30e9
_SHORTEST_HEAVY_CALL, _SECONDS_FOR_A_NODE = 0.002, 2e-6
# Depthwise ones are left out, as memory bounds them.
_CONVOLUTIONS = [op for op in CONVOLVED if op.startswith("Conv2D")]


def _summed_axes(op: Any) -> list[int]:
    """The axes of the first operand that the op sums over."""
    if op.type != "Einsum":
        return [-2 if op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x") else -1]
    operands, _, result = op.get_attr("equation").decode().partition("->")
    head, _, tail = operands.partition(",")[0].partition("...")
    letters = [*enumerate(head), *enumerate(tail, -len(tail))]
    return [axis for axis, letter in letters if letter not in result]


def _multiplied_sizes(op: Any) -> list[int | None]:
    if op.type in MATMULS:
        return [*op.outputs[0].shape, *(op.inputs[0].shape[at] for at in _summed_axes(op))]
    _, kernel, convolved = ([*op.inputs, *op.outputs][at].shape for at in CONVOLVED[op.type])
    return [*convolved, *kernel[:-1]]


def _open_volume(graph: Graph, args: Sequence[Any]) -> int:
    """Open sizes, such as batch and sequence length, are taken to be those of an argument."""
    return max(
        (
            math.prod(size for at, size in enumerate(arg.shape) if not x.shape or not x.shape[at])
            for x, arg in zip((graph.spec((name, 0)) for name in graph.args), args, strict=True)
            if x.dtype != tf.resource
        ),
        default=1,
    )


def matmul_flops(graph: Graph, args: Sequence[Any]) -> int:
    """An estimate for one call. It errs low: a loop's body counts once."""
    open_sizes = _open_volume(graph, args)
    flops = 0
    for op in graph.operations(*MATMULS, *_CONVOLUTIONS):
        if all(x.shape for x in (*op.inputs, *op.outputs)):
            sizes = _multiplied_sizes(op)
            known = math.prod(size for size in sizes if size is not None)
            flops += 2 * known * (open_sizes if None in sizes else 1)
    return flops


def nominal_seconds(nodes: int, flops: int, has_avx512: bool) -> float:
    """What a call is taken to last where no clock may be read."""
    rate = _FULL_FLOPS_PER_THREAD * compute_threads() * (1 + has_avx512)
    return nodes * _SECONDS_FOR_A_NODE + flops / rate


def is_mostly_matmuls(graph: Graph, call_seconds: float) -> bool:
    costs = work(graph)
    heavy = sum(costs[node.name] for node in graph.find(*HEAVY))
    return call_seconds > _SHORTEST_HEAVY_CALL and 4 * heavy > sum(costs.values())


def saturation(graph: Graph, args: Sequence[Any], call_seconds: float, *, avx512: bool) -> float:
    """From 0 to 1, how near a call comes to the speed of the cores' arithmetic."""
    rate = matmul_flops(graph, args) / compute_threads() / max(call_seconds, 1e-9) / (1 + avx512)
    full = _FULL_FLOPS_WITH_CONVOLUTIONS if graph.find(*_CONVOLUTIONS) else _FULL_FLOPS_PER_THREAD
    share = (rate - _BUSY_FLOPS_PER_THREAD) / (full - _BUSY_FLOPS_PER_THREAD)
    return min(max(share, 0), 1)


def bytes_of(graph: Graph, variables: Iterable[str]) -> int:
    specs = (graph.variables[name] for name in variables)
    return sum((spec.shape.num_elements() or 0) * spec.dtype.size for spec in specs)


def activation_bytes(graph: Graph, args: Sequence[Any]) -> int:
    """What one call holds at its peak. A training step keeps every layer's result until its end."""
    open_sizes, sizes = _open_volume(graph, args), [0]
    for node in graph.find(*HEAVY):
        if shape := node.tensors[0].shape:
            known = 4 * math.prod(size for size in shape if size is not None)
            sizes.append(known * (1 if shape.is_fully_defined() else open_sizes))
    return 2 * sum(sizes) if graph.written else 4 * max(sizes)
