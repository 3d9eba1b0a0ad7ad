"""AMP: bf16 for matmuls and convolutions, and for the element-wise work between them."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from .. import analysis
from ..analysis import HEAVY, MOVES, SHAPE_READERS, names
from ..editable import Graph, Node, Ref

# In bf16, these ops fuse with a matmul or save a pair of casts. Reductions stay fp32.
_BETWEEN = names("""
    BiasAdd Relu Relu6 ReluGrad Relu6Grad MaxPool MaxPoolGrad Identity Reshape Squeeze ExpandDims
    Transpose""")
_IN_ZENTF = names("MatMul BatchMatMul BatchMatMulV2 Conv2D DepthwiseConv2dNative")
_LOOKUPS = names("ResourceGather GatherV2")


def rounded(x: Any) -> Any:
    return tf.cast(tf.cast(x, tf.bfloat16), tf.float32)


def _is_f32(node: Node) -> bool:
    return bool(node.tensors) and node.tensors[0].dtype == tf.float32


def has_bf16_kernel(graph: Graph, node: Node, library: str) -> bool:
    """What oneDNN or zentf does not take falls to Eigen, which sums in bf16, and slowly."""
    if library == "zentf":
        return node.op in _IN_ZENTF
    if node.op not in analysis.CONVOLUTIONS:
        return True
    if node.op == "Conv2D":
        image, kernel = (graph.spec(ref).shape for ref in node.inputs)
        if image[-1:] != kernel[-2:-1]:
            return False
    return bool(node.attr("padding").s != b"EXPLICIT")


def _adds_up_overlaps(node: Node) -> bool:
    windows = zip(node.attr("ksize").list.i, node.attr("strides").list.i, strict=False)
    return node.op == "MaxPoolGrad" and any(size > stride for size, stride in windows)


def lowerable(graph: Graph) -> set[str]:
    """The matmuls, and what lies between them.

    Whatever mixes in a value that no product has rounded, such as an id among the features, counts
    only if it feeds nothing but matmuls.
    """
    heavy = {node.name for node in graph.find(*HEAVY)}
    inputs = [name for name in graph.args if name not in graph.variables]
    raw = graph.descendants(
        inputs, lambda node: node.name in heavy or node.op in SHAPE_READERS | _LOOKUPS
    )
    looked_up = {
        node.name
        for node in graph.find(*_LOOKUPS)
        if graph.nodes[node.inputs[0][0]].name not in raw
    }
    raw |= graph.descendants(
        {node.name for node in graph.find(*_LOOKUPS)} - looked_up, lambda node: node.name in heavy
    )
    after = analysis.varying(graph, heavy | looked_up)
    moved = {name for name in raw if graph.nodes[name].op in MOVES}
    found, consumers = set(heavy), graph.consumers(of_values=True)
    for node in reversed(graph.in_order()):
        if node.name in after or node.name in moved:
            uses = [u for u in consumers[node.name] if not (u and u.op in SHAPE_READERS)]
            feeds = [bool(use and use.name in found) for use in uses]
            exact = node.name in raw or node.name in looked_up
            if any(feeds) and (all(feeds) or not exact):
                found.add(node.name)
    return found


def _cast(graph: Graph, near: Node, ref: Ref, dtype: Any) -> Ref:
    source = graph.spec(ref)
    spec = tf.TensorSpec(source.shape, dtype)
    return graph.add_like(near, spec, "Cast", [ref], SrcT=source.dtype, DstT=dtype)


def round_to_bf16(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    """bf16 arithmetic without bf16 kernels: operands and results are rounded, sums are not."""

    def through_bf16(near: Node, ref: Ref) -> Ref:
        if graph.dtype(ref) != tf.float32:
            return ref
        return _cast(graph, near, _cast(graph, near, ref, tf.bfloat16), tf.float32)

    done = []
    for node in nodes:
        if node.op in HEAVY and _is_f32(node):
            inputs = [through_bf16(node, ref) for ref in node.inputs]
            inner = graph.add_like(node, node.tensors[0], node.op, inputs, **node.proto.attr)
            done.append(f"{node.op} in bf16")
            graph.become(node, "Identity", [through_bf16(node, inner)], T=tf.float32)
    return done


def lower_to_bf16(
    graph: Graph, nodes: Iterable[Node], *, between: bool, library: str | None = None
) -> list[str]:
    """Each lowered node keeps its name and its dtype, as a cast of its bf16 twin.

    `library` is whose kernels will run it, unless a compiler makes them.
    """
    chosen = [node for node in nodes if node.op in HEAVY]
    if between:
        allowed = lowerable(graph)
        chosen = [node for node in graph.in_order() if node.name in allowed]
    narrow: dict[Ref, Ref] = {}
    twins, done = set[str](), []
    for node in filter(_is_f32, chosen):
        follows = node.op in _BETWEEN and node.inputs[0][0] in twins and not _adds_up_overlaps(node)
        is_heavy = node.op in HEAVY and (not library or has_bf16_kernel(graph, node, library))
        if not (is_heavy or follows):
            continue
        for ref in node.inputs:
            if ref not in narrow and graph.dtype(ref) == tf.float32:
                narrow[ref] = _cast(graph, node, ref, tf.bfloat16)
        types = {name: tf.bfloat16 for name in ("T", "Ta", "Tb", "Tout") if name in node.proto.attr}
        spec = tf.TensorSpec(node.tensors[0].shape, tf.bfloat16)
        inputs = [narrow.get(ref, ref) for ref in node.inputs]
        twin = graph.add_like(node, spec, node.op, inputs, **{**node.proto.attr, **types})
        graph.nodes[twin[0]].controls = list(node.controls)
        narrow[node.name, 0] = twin
        twins.add(node.name)
        done += [f"{node.op} in bf16"] if node.op in HEAVY else []
        graph.become(node, "Cast", [twin], SrcT=tf.bfloat16, DstT=tf.float32)
    return done
