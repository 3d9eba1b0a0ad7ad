"""How long a function must have run for before building it on an engine is worth the cost."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..engines.contract import Engine
from ..graph.analysis import HEAVY, PRODUCTS, work
from ..graph.editable import Graph
from ..threads import compute_threads

# About 40% and 60% of what an AVX2 core reaches. Between them, a call fills up with products.
_BUSY_FLOPS_PER_THREAD, _FULL_FLOPS_PER_THREAD = 20e9, 30e9
# A program that ends just after such a wait has lost a twentieth of its time.
_PATIENCE = 20
_SMALLEST_BUILD_SECONDS = 0.4
_SHORTEST_HEAVY_CALL = 0.002
# Op: where the convolved image and the kernel are, among its inputs and then its result.
_CONVOLUTIONS = {"Conv2D": (2, 1), "Conv2DBackpropInput": (2, 1), "Conv2DBackpropFilter": (2, 3)}


def seconds_before_looking(size: int) -> float:
    """Even finding out which engines can take a function has a cost."""
    return 0.15 + 0.0004 * size


def _summed_axes(op: Any) -> list[int]:
    """Of the first operand."""
    if op.type != "Einsum":
        return [-2 if op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x") else -1]
    operands, _, result = op.get_attr("equation").decode().partition("->")
    head, _, tail = operands.partition(",")[0].partition("...")
    letters = [*enumerate(head), *enumerate(tail, -len(tail))]
    return [axis for axis, letter in letters if letter not in result]


def _multiplied_sizes(op: Any) -> list[int | None]:
    if op.type in PRODUCTS:
        return [*op.outputs[0].shape, *(op.inputs[0].shape[at] for at in _summed_axes(op))]
    image, kernel = ([*op.inputs, *op.outputs][at].shape for at in _CONVOLUTIONS[op.type])
    return [*image, *kernel[:-1]]


def product_flops(graph: Graph, args: Sequence[Any]) -> int:
    """An estimate for one call. It errs low: a loop's body counts once."""
    # Open sizes, such as batch and sequence length, are taken to be those of an argument.
    open_sizes = max(
        (
            math.prod(size for at, size in enumerate(arg.shape) if not x.shape or not x.shape[at])
            for x, arg in zip((graph.spec((name, 0)) for name in graph.args), args, strict=True)
            if x.dtype != tf.resource
        ),
        default=1,
    )
    flops = 0
    for op in graph.operations(*PRODUCTS, *_CONVOLUTIONS):
        if all(x.shape for x in (*op.inputs, *op.outputs)):
            sizes = _multiplied_sizes(op)
            known = math.prod(size for size in sizes if size is not None)
            flops += 2 * known * (open_sizes if None in sizes else 1)
    return flops


def is_mostly_products(graph: Graph, call_seconds: float) -> bool:
    costs = work(graph)
    heavy = sum(costs[node.name] for node in graph.find(*HEAVY))
    return call_seconds > _SHORTEST_HEAVY_CALL and 4 * heavy > sum(costs.values())


def seconds_before_building(
    engine: Engine, graph: Graph, args: Sequence[Any], call_seconds: float
) -> float:
    """As long as the build takes, so that a program never loses more time than it had spent."""
    cost = engine.build_seconds(graph)
    if engine.gains_on_products:
        return cost
    rate = product_flops(graph, args) / compute_threads() / call_seconds
    fullness = (rate - _BUSY_FLOPS_PER_THREAD) / (_FULL_FLOPS_PER_THREAD - _BUSY_FLOPS_PER_THREAD)
    patience = _PATIENCE * min(max(fullness, 0), 1) ** 2
    return max(cost, _SMALLEST_BUILD_SECONDS + patience * (cost - _SMALLEST_BUILD_SECONDS))
