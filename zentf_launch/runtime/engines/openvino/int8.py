"""Which graphs are worth building in int8, and what that costs."""

import re
from typing import Any

import tensorflow as tf

from ....kernels.einsum import contraction
from ...assumptions.precision import INT8
from ...config import Config
from ...graph import analysis
from ...graph.editable import Graph
from ...process.memory import Memory
from ..contract import Offer, Refusal, Terms

# Fewer weights stay in the cache, so reading them takes no time that int8 could save.
_FEWEST_BYTES_OF_WEIGHTS = 1e6


def _bytes_read_by(graph: Graph, ops: frozenset[str]) -> int:
    """The size of the weights that such ops take, as variables or as constants."""
    given = (name for name in graph.args if name not in graph.frozen)
    varying, nodes = analysis.varying(graph, given), graph.find(*ops)
    weights = (ref for node in nodes for ref in node.inputs if ref[0] not in varying)
    shapes = (graph.spec(ref).shape for ref in weights)
    return 4 * sum(shape.num_elements() or 0 for shape in shapes)


def estimate(graph: Graph, fp32: Offer, terms: Terms, config: Config) -> Offer | Refusal:
    """`fp32` is what the same graph would cost with its numbers left alone."""
    of_convolutions, of_matmuls = (
        _bytes_read_by(graph, ops) for ops in (analysis.CONVOLUTIONS, analysis.MATMULS)
    )
    if terms.precision == INT8:
        is_small = not of_convolutions and of_matmuls < _FEWEST_BYTES_OF_WEIGHTS / 4
        chance = 0.8 if of_convolutions or config.fast_int8 else 0.05 + 0.4 * terms.saturation
        builds = 3.0
    else:
        is_small = of_matmuls < max(_FEWEST_BYTES_OF_WEIGHTS, of_convolutions / 4)
        chance, builds = 0.9 - 0.8 * terms.saturation, 1.5
    if is_small:
        return Refusal("it has too few weights of the kind that would gain")
    # Rounding and calibrating hold two copies of the weights, and the result a quarter of one.
    size = fp32.memory.resident
    return fp32._replace(
        seconds=builds * fp32.seconds,
        chance=chance,
        memory=Memory(size / 2, size / 2),
        verifying_memory=Memory(2 * size, 2 * size),
    )


def layer_names(graph: Graph) -> dict[str, str]:
    """For each weight, the op that multiplies by it. OpenVINO keeps few of the ops' own names."""
    found = {}
    for node in graph.find(*analysis.HEAVY):
        source = graph.nodes[node.inputs[-1][0]]
        while source.inputs and source.op not in analysis.HEAVY:
            source = graph.nodes[source.inputs[0][0]]
        # An inlined call leaves a prefix on the name.
        found[source.name] = re.sub(r"^.*Call(_\d+)?/zentf\d+/", "", node.name)
    return found


def einsums_as_matmuls(graph: Graph) -> None:
    """Keras's attention projects by Einsum, whose weights OpenVINO would not see as a layer's."""
    for node in graph.find("Einsum"):
        equation, specs = node.attr("equation").s.decode(), list(map(graph.spec, node.inputs))
        if len(specs) == 2 and (found := contraction(equation, *specs)):

            def compute(a: Any, b: Any, found: Any = found) -> Any:
                return found.compute(a, b, lambda product: tf.matmul(*product))

            result = graph.expand(node, found, compute, node.inputs)
            graph.become(node, "Identity", [result], T=specs[0].dtype)
