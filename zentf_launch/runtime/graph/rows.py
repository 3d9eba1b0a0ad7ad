"""Shows that each row of a graph's results depends on the same row of its inputs alone.

The graph must have been traced for a prime number of rows. The axis that holds them is then the one
whose size that prime divides, through any reshape or transpose.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from . import analysis, effects
from .analysis import names
from .editable import Graph, Node, Ref
from .reshaping import with_shapes

_ELEMENTWISE = analysis.ARITHMETIC - {"Mean"} | names("""
    Identity StopGradient Cast Neg Abs Sign Floor Ceil Round Sqrt Rsqrt Exp Expm1 Log Log1p Pow Sin
    Cos Tanh Sigmoid Erf Erfc Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Maximum Minimum AddN
    BiasAdd ClipByValue Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr
    LogicalNot SelectV2 FloorDiv FloorMod ZerosLike OnesLike IsNan IsFinite BroadcastTo""")
_RESHAPES = names("Reshape Squeeze ExpandDims")
# These ops could mix rows only by changing the number of rows.
_KEEP_ROWS = names("""
    Transpose Sum Mean Max Min Prod All Any ArgMax ArgMin ConcatV2 Pack Unpack Split SplitV Slice
    Pad PadV2 Tile OneHot MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3""")
_ON_IMAGES = names("""
    Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool MaxPool3D AvgPool3D FusedBatchNormV3
    ResizeBilinear ResizeNearestNeighbor""")
# For each op, the input that only gives its result a shape. The bounds of a slice also pick values.
_SHAPING = {"Reshape": 1, "BroadcastTo": 1, "Tile": 1, "Fill": 0, "Conv2DBackpropInput": 0}


class _Mixed(Exception):
    """A node mixes rows, or nothing is known of it."""


def _axis(graph: Graph, ref: Ref, rows: int) -> int | None:
    if not (shape := graph.spec(ref).shape).is_fully_defined():
        raise _Mixed
    axes = [at for at, size in enumerate(shape) if size and size % rows == 0]
    if len(axes) > 1:
        raise _Mixed
    return axes[0] if axes else None


def _keeps_rows_apart(
    graph: Graph, node: Node, given: dict[int, int], shape: Any, axis: int
) -> bool:
    """`given` has the axis of each input that holds rows; `shape` and `axis` are a result's."""
    shapes = {at: graph.spec(node.inputs[at]).shape for at in given}
    if node.op in _RESHAPES and given:
        return math.prod(shapes[0][: given[0]]) == math.prod(shape[:axis])
    if any(shapes[at][each] != shape[axis] for at, each in given.items()):
        return False
    if not given:  # All of its rows must be alike, such as those of a tensor of zeros.
        value = graph.value((node.name, 0))
        return node.op in ("Fill", "BroadcastTo") or (
            value is not None and value.min() == value.max()
        )
    if node.op in _ELEMENTWISE:
        return all(len(shapes[at]) - each == len(shape) - axis for at, each in given.items())
    if node.op in _ON_IMAGES:
        window = node.attr("ksize").list.i or [1]
        return given == {0: 0} and window[0] == 1 and not node.attr("is_training").b
    if node.op in ("Softmax", "LogSoftmax"):
        return axis < len(shape) - 1
    if node.op == "StridedSlice":
        strides = graph.value(node.inputs[3])
        return strides is not None and bool((strides > 0).all())
    if node.op in ("GatherV2", "ResourceGather"):
        along = graph.value(node.inputs[2]) if node.op == "GatherV2" else 0
        is_across = given.keys() == {0} and along is not None and along % len(shapes[0]) != given[0]
        return not node.attr("batch_dims").i and (given.keys() == {1} or bool(is_across))
    if node.op == "Einsum":
        operands, _, result = node.attr("equation").s.decode().partition("->")
        letters = {operands.split(",")[at][each] for at, each in given.items()}
        return "." not in operands and letters == {result[axis]}
    # Padding one end and cutting the other would shift the rows, but each changes their number.
    return node.op in _KEEP_ROWS


def _picks_a_known_size(graph: Graph, node: Node) -> bool:
    """As `tf.shape(x)[-1]` does, where only the rows are open."""
    if node.op != "StridedSlice" or graph.nodes[node.inputs[0][0]].op != "Shape":
        return False
    shape = graph.spec(graph.nodes[node.inputs[0][0]].inputs[0]).shape
    begin, end, step = (graph.value(ref) for ref in node.inputs[1:])
    if shape.rank is None or any(each is None or each.shape != (1,) for each in (begin, end, step)):
        return False
    if node.attr("shrink_axis_mask").i:
        return shape[int(begin[0])] is not None
    first = None if node.attr("begin_mask").i else int(begin[0])
    last = None if node.attr("end_mask").i else int(end[0])
    return None not in shape.as_list()[first : last : int(step[0])]


def _computes_with_sizes(graph: Graph, has_open_rows: bool) -> bool:
    """Whether a size reaches a value, as in a mean by hand, and not only a result's shape.

    Where the rows are open, a size that is known cannot be their number, and does not count.
    """
    sizes = set[str]()
    for node in graph.in_order():
        shaping = _SHAPING.get(node.op)
        if node.op in analysis.SHAPE_READERS:
            sizes.add(node.name)
        elif any(name in sizes for at, (name, _) in enumerate(node.inputs) if at != shaping):
            sizes |= set() if has_open_rows and _picks_a_known_size(graph, node) else {node.name}
    return any(name in sizes for name, _ in graph.outputs)


def _are_independent(graph: Graph, rows: int) -> bool:
    """Every result must have its rows along its first axis."""
    used = {*graph.outputs, *(ref for node in graph.nodes.values() for ref in node.inputs)}
    try:
        for node in graph.nodes.values():
            if node.name in graph.args or node.op in analysis.SHAPE_READERS:
                continue
            axes = {at: _axis(graph, ref, rows) for at, ref in enumerate(node.inputs)}
            given = {at: axis for at, axis in axes.items() if axis is not None}
            for ref in used.intersection((node.name, at) for at in range(len(node.tensors))):
                if (axis := _axis(graph, ref, rows)) is None:
                    if given:
                        return False
                elif not _keeps_rows_apart(graph, node, given, graph.spec(ref).shape, axis):
                    return False
        return all(graph.spec(ref).shape[:1] == [rows] for ref in graph.outputs)
    except _Mixed:
        return False


def batched(
    graph: Graph, shapes: Mapping[str, Any], rows: int, *, has_open_rows: bool = False
) -> Graph | None:
    """The graph for arguments of these shapes, each with that many rows.

    None if its rows may affect each other, or their number may affect a value.
    """
    is_plain = effects.is_pure(graph.op_types()) and not graph.find(*effects.CONTROL_FLOW)
    if is_plain and not _computes_with_sizes(graph, has_open_rows):
        with contextlib.suppress(ValueError):
            return sized if _are_independent(sized := with_shapes(graph, shapes), rows) else None
    return None
