"""Computes once whatever depends on fixed weights alone.

The results become arguments of the function. As constants in its definition they would be copied
several times over, and could not pass 2 GB.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..editable import Graph, Node
from ..emit import Registered

_VIEWS = ("ReadVariableOp", "Identity", "Reshape", "Squeeze", "ExpandDims")
_ARITHMETIC = tuple("AddV2 Add Sub Mul RealDiv Neg Rsqrt Sqrt Exp Cast Transpose ConcatV2".split())


def _frontier(graph: Graph) -> list[Node]:
    """The last nodes that do work on weights alone."""
    consumers = graph.consumers()
    fixed = {*graph.frozen, *(node.name for node in graph.find("Const") if not node.controls)}
    from_weights, worked = set(graph.frozen), set[str]()
    pending = list(fixed)
    while pending:
        for node in consumers[pending.pop()]:
            if node is None or node.name in fixed or node.op not in (*_VIEWS, *_ARITHMETIC):
                continue
            sources = {name for name, _ in node.inputs}
            if sources <= fixed and not node.controls:
                fixed.add(node.name)
                pending.append(node.name)
                if sources & from_weights:
                    from_weights.add(node.name)
                    if node.op in _ARITHMETIC or sources & worked:
                        worked.add(node.name)

    leaving = (
        name
        for name in worked
        if any(use is None or use.name not in fixed for use in consumers[name])
    )
    return [graph.nodes[name] for name in sorted(leaving) if graph.dtype((name, 0)).is_floating]


def freeze(graph: Graph, args: Sequence[Any]) -> list[Any]:
    """Returns the values of the arguments that were added."""
    frontier = _frontier(graph)
    if not frontier:
        return []
    needed = graph.ancestors(node.name for node in frontier)
    setup = graph.subgraph(name for name in graph.nodes if name in needed)
    setup.args = [name for name in graph.args if name in needed]
    setup.outputs, setup.control_outputs = [(node.name, 0) for node in frontier], []
    given = dict(zip(graph.args, args, strict=True))
    values = Registered(setup)([given[name] for name in setup.args])
    for node, value in zip(frontier, values, strict=True):
        argument = graph.argument(node, tf.TensorSpec.from_tensor(value))
        graph.become(node, "Identity", [argument], T=value.dtype)
    # Reads that only waited to be used are no longer effects worth running.
    unused = {node.name for node in setup.find("ReadVariableOp")}
    graph.control_outputs = [name for name in graph.control_outputs if name not in unused]
    for node in graph.nodes.values():
        node.controls = [name for name in node.controls if name not in unused]
    graph.prune()
    return values
