"""bf16 products and convolutions, where neither zentf's nor TensorFlow's AMP pass will run.

Operands and results are rounded to bf16 and the sums stay fp32. That is the arithmetic of bf16
hardware; TensorFlow's own bf16 kernels emulate it far more slowly.
"""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ..graph import Graph, Node, Ref
from .products import OPS as PRODUCTS

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_GRADIENTS = ("BackpropInput", "BackpropFilter", "BackpropInputV2", "BackpropFilterV2")
OPS = (*PRODUCTS, *(name + tail for name in _CONVOLUTIONS for tail in ("", *_GRADIENTS)))


def rounded(x: Any) -> Any:
    return tf.cast(tf.cast(x, tf.bfloat16), tf.float32)


def _rounded(graph: Graph, near: Node, ref: Ref) -> Ref:
    narrow = graph.add(near, "Cast", [ref], SrcT=tf.float32, DstT=tf.bfloat16)
    wide = graph.add(near, "Cast", [narrow], SrcT=tf.bfloat16, DstT=tf.float32)
    graph.nodes[wide[0]].tensors = [graph.spec(ref)]
    return wide


def cast_to_bf16(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    done = []
    for node in nodes:
        if node.op in OPS and node.tensors[0].dtype == tf.float32:
            inputs = [
                _rounded(graph, node, ref) if graph.spec(ref).dtype == tf.float32 else ref
                for ref in node.inputs
            ]
            inner = graph.add(node, node.op, inputs, **node.proto.attr)
            graph.nodes[inner[0]].tensors = node.tensors
            done.append(f"{node.op} in bf16")
            graph.become(node, "Identity", [_rounded(graph, node, inner)], T=tf.float32)
    return done
