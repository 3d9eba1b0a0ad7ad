"""Computes once whatever depends on fixed weights alone.

The results become arguments of the function. As constants in its definition they would be copied
several times over, and could not pass 2 GB.
"""

import copy
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ..emit import Registered, function_def
from ..graph import Graph, Node

_VIEWS = ("ReadVariableOp", "Identity", "Reshape", "Squeeze", "ExpandDims")
_ARITHMETIC = (
    "AddV2",
    "Add",
    "Sub",
    "Mul",
    "RealDiv",
    "Neg",
    "Rsqrt",
    "Sqrt",
    "Exp",
    "Cast",
    "Transpose",
    "ConcatV2",
)


def _frontier(graph: Graph, variables: Mapping[str, Any]) -> list[Node]:
    """The last nodes that do work on weights alone."""
    consumers = graph.consumers()
    fixed = {*variables, *(node.name for node in graph.find("Const") if not node.controls)}
    from_weights, worked = set(variables), set[str]()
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

    def is_float(node: Node) -> bool:
        return bool(tf.as_dtype(_dtype(node)).is_floating)

    leaving = (
        name
        for name in worked
        if any(use is None or use.name not in fixed for use in consumers[name])
    )
    return [graph.nodes[name] for name in sorted(leaving) if is_float(graph.nodes[name])]


def _dtype(node: Node) -> int:
    return int(node.attr("DstT" if node.op == "Cast" else "T").type)


def freeze(graph: Graph, original: Any, variables: Mapping[str, Any], watch: Any) -> list[Any]:
    """Returns the values of the arguments that were added.

    `variables` maps argument names to handles. `watch` is told the names that the values depend
    on, before they are read.
    """
    frontier = _frontier(graph, variables)
    if not frontier:
        return []
    needed = graph.ancestors(node.name for node in frontier)
    setup = copy.copy(graph)
    setup.nodes = {name: node for name, node in graph.nodes.items() if name in needed}
    setup.args = [name for name in graph.args if name in needed]
    setup.outputs, setup.control_outputs = [(node.name, 0) for node in frontier], []
    function = Registered(function_def(setup, original, list(map(_dtype, frontier))), setup)
    watch(setup.args)
    values = function.context.call_function(
        function.name, [variables[name] for name in setup.args], function.outputs
    )
    for node, value in zip(frontier, values, strict=True):
        shape = tf.compat.v1.AttrValue(shape=value.shape.as_proto())
        argument = graph.add(node, "Placeholder", [], dtype=value.dtype, shape=shape)
        graph.args.append(argument[0])
        graph.become(node, "Identity", [argument], T=value.dtype)
    # Reads that only waited to be used are no longer effects worth running.
    unused = {node.name for node in setup.find("ReadVariableOp")}
    graph.control_outputs = [name for name in graph.control_outputs if name not in unused]
    for node in graph.nodes.values():
        node.controls = [name for name in node.controls if name not in unused]
    return list(values)
