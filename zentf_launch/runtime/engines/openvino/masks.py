"""Works around a fault of OpenVINO 2026.5 in bf16, where an attention mask is an input.

Its fused attention then gives wrong answers. Any element-wise op before the mask prevents that.
"""

import tensorflow as tf

from ...graph import analysis
from ...graph.editable import Graph
from .ops import LARGEST_FLOAT
from .vetting import inputs_of


def shield(graph: Graph) -> None:
    """The op changes no value, as TensorFlow runs every call that has a float beyond the bound."""
    before = analysis.feeding(graph, (node.inputs[0] for node in graph.find("Softmax")))
    readers = [graph.nodes[x] for x in before if graph.nodes[x].op not in analysis.HEAVY]
    for name in before.intersection(inputs_of(graph)):
        mask, node = (name, 0), graph.nodes[name]
        lowest = graph.constant(node, -2 * LARGEST_FLOAT, tf.float32)
        same = graph.add_like(node, graph.spec(mask), "Maximum", [mask, lowest], T=tf.float32)
        for reader in readers:
            reader.inputs = [same if ref == mask else ref for ref in reader.inputs]
