"""Gives a graph's arguments other shapes, and has TensorFlow infer the rest again."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from .editable import Graph


def with_shapes(graph: Graph, shapes: Mapping[str, Any]) -> Graph:
    """A copy. Raises `ValueError` if an op does not take the new shapes."""
    graph = graph.copy()
    with tf.Graph().as_default() as scratch:
        for node in graph.in_order():
            node.proto.attr.pop("_output_shapes", None)
            if held := graph.variables.get(node.name):
                node.tensors = [tf.raw_ops.VarHandleOp(dtype=held.dtype, shape=held.shape)]
                continue
            if node.name in shapes:
                node.proto.attr["shape"].shape.CopyFrom(
                    tf.TensorShape(shapes[node.name]).as_proto()
                )
            inputs = [graph.nodes[name].tensors[at] for name, at in node.inputs]
            attrs = {name: x for name, x in node.proto.attr.items() if not name.startswith("_")}
            node.tensors = scratch.create_op(node.op, inputs, attrs=attrs).outputs
    return graph
