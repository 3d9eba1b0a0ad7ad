"""Moves a broadcast behind the elementwise ops that read it, where it is often no longer needed.

The gradient of each mean writes a small tensor out at full size, which Eigen does slowly. Keras 3's
normalisation layers take several means each.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from ..analysis import is_gradient, names
from ..editable import Graph, Node, Ref

_ELEMENTWISE = names("Mul RealDiv AddV2 Sub Neg AddN")


class _Broadcast(NamedTuple):
    """`small`, and the vector that holds the shape to which it is stretched."""

    small: Ref
    shape: Ref


def _as_broadcast(graph: Graph, node: Node) -> _Broadcast | None:
    if node.controls or not is_gradient(node):
        return None
    (small, second), full = node.inputs, node.tensors[0]
    if full.dtype not in (tf.float32, tf.float64) or graph.dtype(second) != tf.int32:
        return None
    if node.op == "BroadcastTo":
        return _Broadcast(small, second)
    sizes = graph.spec(small).shape
    # One value's multiples are the shape itself.
    if sizes.num_elements() == 1:
        return _Broadcast(small, second)
    if not (full.shape.is_fully_defined() and sizes.is_fully_defined()):
        return None
    if any(size not in (1, wanted) for size, wanted in zip(sizes, full.shape, strict=True)):
        return None
    return _Broadcast(small, graph.constant(node, full.shape.as_list(), tf.int32))


def _shape_of(graph: Graph, near: Node, ref: Ref) -> Ref:
    return graph.add(near, "Shape", [ref], T=graph.dtype(ref), out_type=tf.int32)


def _sink(graph: Graph, node: Node, known: dict[str, _Broadcast]) -> _Broadcast | None:
    """Returns what the node has become, unless its result has the full size by itself."""
    stretched = [known[name] for name, _ in node.inputs if name in known]
    others = [ref for ref in node.inputs if ref[0] not in known]
    full: Any = node.tensors[0]
    operands = [known[ref[0]].small if ref[0] in known else ref for ref in node.inputs]
    if node.op == "AddN":
        # The small operands go first, so that they are added to one another while they are small.
        result, *rest = [*(each.small for each in stretched), *others[:1]]
        if len(others) > 1:
            rest[-1] = graph.add(node, "AddN", others, T=full.dtype, N=len(others))
        for each in rest:
            result = graph.add(node, "AddV2", [result, each], T=full.dtype)
    else:
        result = graph.add(node, node.op, operands, T=full.dtype)
    # A control edge may be all that orders the read of a variable.
    graph.nodes[result[0]].controls, node.controls = node.controls, []
    is_static = full.shape.is_fully_defined()
    if others and (node.op == "AddN" or (is_static and graph.spec(others[0]).shape == full.shape)):
        graph.become(node, "Identity", [result], T=full.dtype)
        return None
    if is_static:
        shape = graph.constant(node, full.shape.as_list(), tf.int32)
    else:
        shape, *more = [*(x.shape for x in stretched), *(_shape_of(graph, node, x) for x in others)]
        for each in more:
            shape = graph.add(node, "BroadcastArgs", [shape, each], T=tf.int32)
    # BroadcastTo copies nothing if the result has that shape already.
    graph.become(node, "BroadcastTo", [result, shape], T=full.dtype, Tidx=tf.int32)
    is_small = all(graph.spec(ref).shape.num_elements() == 1 for ref in others)
    return _Broadcast(result, shape) if is_small else None


def sink(graph: Graph) -> list[str]:
    candidates = graph.find("Tile", "BroadcastTo")
    known = {x.name: found for x in candidates if x.tensors and (found := _as_broadcast(graph, x))}
    done = []
    for node in graph.in_order() if known else ():
        # A gradient waits for the one that comes in, which would keep an unread broadcast.
        node.controls = [known[x].small[0] if x in known else x for x in node.controls]
        is_reader = node.op in _ELEMENTWISE and any(name in known for name, _ in node.inputs)
        if is_reader and node.tensors and (node.op != "AddN" or len(node.inputs) > 1):
            done.append(f"{node.op} before its broadcast")
            if found := _sink(graph, node, known):
                known[node.name] = found
    return done
