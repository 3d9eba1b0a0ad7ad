"""What can be known about a graph's values without running it."""

import math
import re
from collections.abc import Iterable

from .editable import Graph, Node, Ref
from .effects import CONTROL_FLOW


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MATMULS = names("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum")
CONVOLUTIONS = names("""
    Conv2D Conv2DBackpropInput Conv2DBackpropFilter Conv3D Conv3DBackpropInputV2
    Conv3DBackpropFilterV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput
    DepthwiseConv2dNativeBackpropFilter""")
HEAVY = MATMULS | CONVOLUTIONS
# Op: where the image, the kernel and the convolved image are, among its inputs and then its result.
CONVOLVED = {
    "Conv2D": (0, 1, 2),
    "Conv2DBackpropInput": (3, 1, 2),
    "Conv2DBackpropFilter": (0, 3, 2),
    "DepthwiseConv2dNative": (0, 1, 2),
    "DepthwiseConv2dNativeBackpropInput": (3, 1, 2),
    "DepthwiseConv2dNativeBackpropFilter": (0, 3, 2),
}
SHAPE_READERS = names(
    "Shape ShapeN Size Rank VariableShape TensorListElementShape TensorListLength"
)
MOVES = names("""
    Identity StopGradient Reshape Squeeze ExpandDims Transpose ConcatV2 Pack Unpack Split SplitV
    Slice StridedSlice Tile BroadcastTo Pad""")
# IEEE 754 fixes their results, but a compiler may fuse or reorder them.
ARITHMETIC = names("Add AddV2 Sub Mul RealDiv DivNoNan Square SquaredDifference Reciprocal Mean")
# Each library approximates these in its own way.
APPROXIMATED = names("""
    Exp Expm1 Log Log1p Pow Rsqrt Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Sigmoid Erf Erfc
    Softplus Softsign Elu Selu Xlogy AvgPool ResizeBilinear FusedBatchNormV3""")
_STEPS = names("""
    Floor Ceil Round Rint Sign FloorDiv FloorMod Equal NotEqual Less LessEqual Greater
    GreaterEqual""")
# At zero, a last bit decides between a number, an infinity and NaN. Op: which input.
EDGES = {"Sqrt": 0, "Rsqrt": 0, "Log": 0, "Log1p": 0, "Reciprocal": 0, "Pow": 0, "RealDiv": 1}
EDGES |= {"DivNoNan": 1, "Asin": 0, "Acos": 0}
# The order of their sums is not fixed even within TensorFlow.
_INEXACT = HEAVY | names("Softmax LogSoftmax")
# For each op, the inputs whose values decide the shape of its result, or the places that it reads.
SIZE_OPERANDS = {
    op: positions
    for positions, ops in {
        (0,): """AvgPoolGrad ConcatOffset Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput
            Fill InvertPermutation Split StatelessRandomUniformV2""",
        (1,): """All Any ArgMax ArgMin BroadcastTo Conv2DBackpropFilter Cumsum ExpandDims Max Mean
            DepthwiseConv2dNativeBackpropFilter Min MirrorPad OneHot Pad PadV2 Prod Reshape
            ResizeBilinear ResizeNearestNeighbor ReverseV2 Sum Tile Transpose MatrixDiagPartV3""",
        (2,): "GatherV2 UnsortedSegmentSum MatrixSetDiagV3",
        (-1,): "ConcatV2",
        (0, 1): "BroadcastArgs BroadcastGradientArgs EmptyTensorList TensorListReserve",
        (1, 2): "Slice SplitV MatrixBandPart SpaceToBatchND BatchToSpaceND",
        (0, 1, 2): "Range",
        (1, 2, 3): "StridedSlice MatrixDiagV3",
        (0, 1, 2, 3): "StridedSliceGrad",
    }.items()
    for op in ops.split()
}


def is_gradient(node: Node) -> bool:
    """By the name scopes in which TensorFlow puts them."""
    return bool(re.search(r"(^|/)(gradient_tape|gradients(_\d+)?)/", node.name))


def takes_gradients(graph: Graph) -> bool:
    return any(map(is_gradient, graph.nodes.values()))


def deciding_sizes(graph: Graph) -> set[str]:
    """The nodes whose values, and not merely whose shapes, reach a size operand."""
    nodes = graph.find(*SIZE_OPERANDS)
    found, pending = set[str](), [x.inputs[at][0] for x in nodes for at in SIZE_OPERANDS[x.op]]
    while pending:
        if (node := graph.nodes[pending.pop()]).name not in found:
            found.add(node.name)
            pending += () if node.op in SHAPE_READERS else (name for name, _ in node.inputs)
    return found


def varying(graph: Graph, sources: Iterable[str]) -> set[str]:
    """The nodes whose values can change with `sources` while the shapes do not."""
    return graph.descendants(sources, lambda node: node.op in SHAPE_READERS)


def _is_step(graph: Graph, node: Node) -> bool:
    if node.op in ("Cast", "Bitcast"):
        return not node.tensors[0].dtype.is_floating
    return node.op in _STEPS


def step_inputs(graph: Graph) -> list[Ref]:
    """Floats of which a last bit can change a result by a whole step."""
    steps = (node for node in graph.nodes.values() if node.tensors and _is_step(graph, node))
    return [ref for node in steps for ref in node.inputs if graph.dtype(ref).is_floating]


def edge_inputs(graph: Graph) -> list[Ref]:
    return [node.inputs[EDGES[node.op]] for node in graph.find(*EDGES)]


def feeding(graph: Graph, refs: Iterable[Ref]) -> set[str]:
    """The nodes whose rounding reaches `refs`, back to where TensorFlow is not exact either."""
    found, pending = set[str](), list(refs)
    while pending:
        node = graph.nodes[(ref := pending.pop())[0]]
        if node.name in found or not graph.dtype(ref).is_floating:
            continue
        found.add(node.name)
        if node.op not in _INEXACT:
            pending += node.inputs
    return found


def approximations_before_steps(graph: Graph) -> set[str]:
    """Such as the logarithms in floor(log(8) / log(2)). A matmul's results are noisy anyway."""
    noisy = varying(graph, (node.name for node in graph.find(*_INEXACT)))
    before = feeding(graph, step_inputs(graph)) - noisy
    return {name for name in before if graph.nodes[name].op in APPROXIMATED}


def positive(graph: Graph) -> set[str]:
    """Nodes that are above zero for any finite input, such as a variance plus an epsilon."""
    above, at_least = set[str](), set[str]()
    for node in graph.in_order():
        sources = [name for name, _ in node.inputs]
        if node.op == "Const" and node.tensors and node.tensors[0].shape.num_elements() == 1:
            number = graph.value((node.name, 0)).item()
            is_at_least = isinstance(number, int | float) and number >= 0
            is_above = is_at_least and number > 0
        elif node.op in ("Square", "SquaredDifference", "Abs", "Relu"):
            is_above, is_at_least = False, True
        elif node.op == "Cast" and graph.nodes[sources[0]].op == "Const":
            is_above = False
            is_at_least = sources[0] in at_least and node.tensors[0].dtype.is_floating
        elif node.op in ("Identity", "StopGradient", "Mean", "Sum", "Reshape", "Sqrt", "Squeeze"):
            is_above, is_at_least = sources[0] in above, sources[0] in at_least
        elif node.op in ("AddV2", "Add"):
            is_at_least = at_least.issuperset(sources)
            is_above = is_at_least and not above.isdisjoint(sources)
        elif node.op == "Maximum":
            is_above, is_at_least = (not each.isdisjoint(sources) for each in (above, at_least))
        else:
            continue
        above |= {node.name} if is_above else set()
        at_least |= {node.name} if is_at_least else set()
    return above


def _known_volume(graph: Graph, ref: Ref) -> int:
    shape = graph.spec(ref).shape
    return math.prod(size or 1 for size in shape) if shape.rank else 1


def multiplications(graph: Graph, node: Node) -> float:
    """Of a matmul or convolution, with 1 for each size that is open."""
    refs = [ref for ref in node.inputs if graph.dtype(ref).is_floating]
    volumes = [_known_volume(graph, ref) for ref in (*refs, (node.name, 0))]
    # Exact for two matrices, where each size occurs in two of the three. Low for the rest.
    return math.sqrt(math.prod(volumes))


def work(graph: Graph) -> dict[str, float]:
    """A rough cost for each node, in units of running one small op."""
    costs = {}
    for name, node in graph.nodes.items():
        if node.op in HEAVY:
            costs[name] = 1 + multiplications(graph, node) / 1e5
        elif node.op in CONTROL_FLOW:
            costs[name] = 10.0 * sum(len(f.cached_definition.node_def) for f in graph.callees(node))
        elif node.op not in ("Const", "Placeholder", "NoOp", "Identity", "ReadVariableOp"):
            costs[name] = 1
    return costs
