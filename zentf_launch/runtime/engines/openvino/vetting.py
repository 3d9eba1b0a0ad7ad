"""Which nodes OpenVINO must leave to TensorFlow, and why."""

from collections.abc import Collection

import numpy as np
import tensorflow as tf

from ...graph import analysis
from ...graph.editable import Graph, Node
from ...graph.passes import checks, mixed_precision
from ..tables import missing
from .ops import LARGEST_INTEGER, ONLY_ON_SIZES, OPS

# After the last matmul OpenVINO keeps fp32, so these may follow it in a bf16 body.
_TAIL = analysis.names("BiasAdd AddV2 Identity Reshape Relu Tanh Sigmoid Softmax")
_COPIES = analysis.MOVES | {"SelectV2"}


def inputs_of(graph: Graph) -> list[str]:
    return [name for name in graph.args if name not in graph.frozen]


def _differs(node: Node) -> bool:
    """Uses of a listed op that the table does not cover."""
    if node.op.startswith("Resize"):
        return node.attr("align_corners").b or not node.attr("half_pixel_centers").b
    window = node.attr("ksize").list.i or [1] * 4
    explicit = node.attr("padding").s == b"EXPLICIT" and node.op != "Conv2D"
    return bool(explicit or window[0] != 1 or window[-1] != 1)


def _obstacle(graph: Graph, node: Node, varying: set[str]) -> str | None:
    if lacking := missing(OPS, graph, node) or (_differs(node) and f"this {node.op}"):
        return f"OpenVINO lacks {lacking}, or computes it differently"
    if node.op in ("StridedSlice", "Slice") and any(n in varying for n, _ in node.inputs[1:]):
        return f"OpenVINO does not check a {node.op} whose bounds depend on values"
    for ref in node.inputs:
        spec = graph.spec(ref)
        if spec.dtype == tf.resource:
            if ref[0] not in graph.frozen:
                return "it reads a variable that may change"
        elif spec.shape.rank is None or 0 in spec.shape:
            return f"{node.op} takes a tensor that is empty or of unknown rank"
        elif spec.dtype.is_integer and node.op in ONLY_ON_SIZES and ref[0] in varying:
            return f"OpenVINO's integer {node.op} is not exact"
    return None


def _wide(graph: Graph, sources: Collection[str]) -> set[str]:
    """The nodes that take integers which OpenVINO would cut short."""

    def is_large(node: Node) -> bool:
        is_integer = graph.dtype((node.name, 0)).is_integer
        return bool(
            is_integer
            and np.abs(graph.value((node.name, 0)) * 1.0).max(initial=0) >= LARGEST_INTEGER
        )

    def narrows(node: Node) -> bool:
        result = node.tensors[0].dtype if node.tensors else tf.bool
        return node.op in analysis.SHAPE_READERS | {"FloorMod"} or not result.is_integer

    constants = (node.name for node in graph.find("Const") if is_large(node))
    wide = graph.descendants([*sources, *constants], narrows)
    return {
        name
        for name, node in graph.nodes.items()
        if any(source in wide for source, _ in node.inputs)
    }


def _rounding_matters(graph: Graph, varying: set[str]) -> set[str]:
    """OpenVINO fuses and reorders arithmetic, and cannot be told not to."""
    above_zero = analysis.positive(graph)
    # Only a difference can land on zero by rounding, and the checks catch what goes below.
    edges = [
        ref
        for ref in analysis.edge_inputs(graph)
        if ref[0] in varying and ref[0] not in above_zero and graph.nodes[ref[0]].op == "Sub"
    ]
    before = analysis.feeding(graph, [*analysis.step_inputs(graph), *edges])
    reordered = analysis.ARITHMETIC | {"Sqrt"}
    noisy = analysis.varying(
        graph, (node.name for node in graph.find("Softmax", "Sigmoid", "Tanh"))
    )
    found = {name for name in before - noisy if graph.nodes[name].op in reordered}
    return found | analysis.approximations_before_steps(graph)


def _passed_out(graph: Graph) -> set[str]:
    """The nodes that only copy values on their way to a result, as for a decoder's cache."""
    found, pending = set[str](), list(graph.outputs)
    while pending:
        name, index = pending.pop()
        if (node := graph.nodes[name]).op == "IdentityN":
            pending.append(node.inputs[index])
        elif node.op in _COPIES and name not in found:
            found.add(name)
            pending += node.inputs
    return found


def _must_stay_fp32(graph: Graph, varying: set[str]) -> set[str]:
    """In bf16, OpenVINO lowers every float that has a matmul between it and each result."""
    allowed = mixed_precision.lowerable(graph)
    for node in graph.in_order():
        floats = [
            ref[0] for ref in node.inputs if graph.dtype(ref).is_floating and ref[0] in varying
        ]
        if node.op in _TAIL and floats and allowed.issuperset(floats):
            allowed.add(node.name)
    return {
        name
        for name in varying - allowed - _passed_out(graph)
        if graph.nodes[name].op not in analysis.SHAPE_READERS
        and any(
            graph.dtype(ref).is_floating
            for ref in (*graph.nodes[name].inputs, *[(name, 0)] * bool(graph.nodes[name].tensors))
        )
    }


def obstacles(graph: Graph, wide_inputs: Collection[str], bf16: bool) -> dict[str, str]:
    varying = analysis.varying(graph, inputs_of(graph))
    found = dict.fromkeys(_wide(graph, wide_inputs), "its integers are too wide for OpenVINO")
    for name in _rounding_matters(graph, varying):
        found[name] = f"the last bit of {graph.nodes[name].op} decides a comparison or a rounding"
    for name in _must_stay_fp32(graph, varying) if bf16 else ():
        found[name] = f"{graph.nodes[name].op} must stay in fp32"
    for name, node in graph.nodes.items():
        if name in graph.args or node.op == "Const" or checks.is_assertion(node):
            found.pop(name, None)
        elif reason := _obstacle(graph, node, varying):
            found[name] = reason
    # What follows a trained weight is training, for which OpenVINO is no faster.
    changing = [name for name in graph.variables if name not in graph.frozen]
    for name in graph.descendants(changing, lambda node: False) - set(changing):
        found.setdefault(name, "it uses weights that change")
    return found
