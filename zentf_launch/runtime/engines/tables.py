"""An engine's table: the ops, by dtype, that the conformance test has proven on it."""

from collections import defaultdict
from collections.abc import Mapping

import tensorflow as tf

from ..graph.editable import Graph, Node

Table = Mapping[str, set[str]]
# In this order, the attribute that says which dtype an op works on.
_DTYPE_ATTRS = ("T", "Tparams", "Ta", "SrcT", "element_dtype", "dtype")


def table(*rows: tuple[str, str]) -> Table:
    """Each row names some dtypes and the ops that take them."""
    found = defaultdict[str, set[str]](set)
    for dtypes, ops in rows:
        for op in ops.split():
            found[op] |= set(dtypes.split())
    return dict(found)


def dtype_of(node: Node) -> str | None:
    """None for an op that has only one."""
    number = next((n for name in _DTYPE_ATTRS if (n := node.attr(name).type)), None)
    return tf.as_dtype(number).name if number else None


def _is_unusual(graph: Graph, node: Node) -> bool:
    """Uses of an op that no table covers."""
    dilated = set(node.attr("dilations").list.i) - {1}
    return bool(
        node.attr("batch_dims").i
        or node.attr("Truncate").b
        or node.attr("is_training").b
        or node.attr("resize_if_index_out_of_bounds").b
        or node.attr("data_format").s.startswith(b"NC")
        or (dilated and node.op not in ("Conv2D", "Conv3D"))
        or (node.op == "OneHot" and graph.dtype(node.inputs[0]) == tf.uint8)
        or any(
            x.dtype.is_floating and x.shape.rank and 0 in x.shape
            for x in map(graph.spec, node.inputs)
        )
    )


def missing(ops: Table, graph: Graph, node: Node) -> str | None:
    """What the table lacks for this node."""
    if node.op not in ops:
        return node.op
    dtypes = [dtype_of(node)]
    if node.op in ("Cast", "BatchMatMulV3", "IdentityN"):
        dtypes += [graph.dtype(ref).name for ref in (*node.inputs, (node.name, 0))]
    if unlisted := [each for each in dtypes if each and each not in ops[node.op]]:
        return f"{node.op} of {unlisted[0]}"
    return f"this {node.op}" if _is_unusual(graph, node) else None
