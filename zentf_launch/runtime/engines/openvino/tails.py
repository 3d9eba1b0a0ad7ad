"""Replaces the ops whose small results OpenVINO computes with few or no correct digits.

Its erf is off by about 1e-7 everywhere, and its erfc is one minus that. So a p-value of 1e-11 would
come out as zero. The replacements are within 1e-5 of each result.
"""

import functools
import math
from typing import Any

import tensorflow as tf

from ...graph import analysis
from ...graph.editable import Graph, Node

# log(erfc(x) / t) + x * x as a polynomial in t = 1 / (1 + x / 2): a least-squares fit on 1 to 9.3.
_ERFC_FIT = (0.1574817, -0.5661326, 0.3667584, 0.2920211, 1.012031, -1.266199)
_LARGEST_FOR_THE_SERIES = 0.1
_PASS_ON = analysis.names("Mul Identity Reshape")
_SCALINGS = analysis.names("Mul RealDiv Neg Identity")


def _erf(x: Any) -> Any:
    square = x * x
    series = 2 / math.sqrt(math.pi) * x * (1 + square * (square * 0.1 - 1 / 3))
    return tf.where(tf.abs(x) < _LARGEST_FOR_THE_SERIES, series, tf.math.erf(x))


def _erfc(x: Any) -> Any:
    far = tf.maximum(x, 1.0)
    t = 1 / (1 + far * 0.5)
    fitted = functools.reduce(lambda total, term: total * t + term, _ERFC_FIT)
    return tf.where(x > 1, t * tf.exp(fitted - far * far), tf.math.erfc(x))


def _unscaled(graph: Graph, name: str) -> str:
    """The node of which this one is a multiple by a constant."""
    node = graph.nodes[name]
    varying = [x for x, _ in node.inputs if graph.nodes[x].op != "Const"]
    return _unscaled(graph, varying[0]) if node.op in _SCALINGS and len(varying) == 1 else name


def _is_gelu_before_a_product(graph: Graph, erfc: Node, consumers: Any) -> bool:
    """The product's own rounding then outweighs what the GELU's tail has lost."""
    source, pending, is_gelu = _unscaled(graph, erfc.inputs[0][0]), [erfc], False
    for node in pending:
        for use in consumers[node.name]:
            if use and use.op in _PASS_ON:
                is_gelu |= any(_unscaled(graph, name) == source for name, _ in use.inputs)
                pending.append(use)
            elif not (use and use.op in analysis.HEAVY | analysis.SHAPE_READERS):
                return False
    return is_gelu


def _is_added_to_one(graph: Graph, erf: Node, consumers: Any) -> bool:
    """As in a GELU. TensorFlow then loses the same digits."""
    uses = consumers[erf.name]
    sums = [use for use in uses if use and use.op in ("Add", "AddV2")]
    ones = (x for use in sums for x in map(graph.value, use.inputs) if x is not None)
    return len(uses) == len(sums) == sum(bool((abs(x) >= 1).all()) for x in ones)


def inexact_nodes(graph: Graph) -> list[Node]:
    """The Erf and Erfc nodes whose inexact small values could show in a result."""
    consumers = graph.consumers() if graph.find("Erf", "Erfc") else {}
    return [
        *(x for x in graph.find("Erf") if not _is_added_to_one(graph, x, consumers)),
        *(x for x in graph.find("Erfc") if not _is_gelu_before_a_product(graph, x, consumers)),
    ]


def replace(graph: Graph, nodes: list[Node]) -> None:
    for node in nodes:
        exact = _erf if node.op == "Erf" else _erfc
        result = graph.expand(node, exact, exact, node.inputs)
        graph.become(node, "Identity", [result], T=node.attr("T"))
