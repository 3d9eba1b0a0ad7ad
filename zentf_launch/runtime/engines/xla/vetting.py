"""Which nodes XLA must leave to TensorFlow, and why."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ...compat import core
from ...graph import analysis, eager_origin
from ...graph.editable import Graph, Node, Ref, must_compile
from ...graph.effects import CONTROL_FLOW, LOOPS
from ...graph.passes import checks
from ..tables import missing
from . import philox, pooling
from .ops import CHECKS, OPS, ROW_LOOKUP

_REFUSED = "the program says jit_compile=False"
FUSED_ACTIVATIONS = analysis.names("Relu Relu6")
_FUSED_BETWEEN, _LONGEST_FUSION = analysis.names("BiasAdd Add AddV2 AddN Identity Reshape"), 4


def is_row_lookup(graph: Graph, node: Node) -> bool:
    """`x[i]`, the one slice whose size does not depend on the index."""
    masks = (node.attr(f"{name}_mask").i for name in ("shrink_axis", "ellipsis", "new_axis"))
    return (
        node.op == "StridedSlice"
        and tuple(masks) == (1, 0, 0)
        and graph.spec(node.inputs[1]).shape == [1]
    )


def fused_activations(graph: Graph) -> list[Node]:
    """The activations that TensorFlow may fuse into a oneDNN kernel, which loses a NaN."""
    if eager_origin.is_marked(graph.name) or not core.is_onednn_enabled():
        return []

    def follows_a_product(name: str, steps: int) -> bool:
        node = graph.nodes[name]
        if node.op in analysis.HEAVY or node.op.startswith("FusedBatchNorm"):
            return True
        is_between = steps and node.op in _FUSED_BETWEEN
        return bool(is_between) and any(follows_a_product(x, steps - 1) for x, _ in node.inputs)

    found = graph.find(*FUSED_ACTIVATIONS)
    return [node for node in found if follows_a_product(node.inputs[0][0], _LONGEST_FUSION)]


def _obstacle(graph: Graph, node: Node, varying: set[str]) -> str | None:
    draws = "Random" in node.op or "Rng" in node.op or "Multinomial" in node.op
    if draws and not philox.is_reproduced(graph, node):
        return f"XLA's {node.op} gives another random stream"
    if lacking := missing(OPS, graph, node):
        return f"XLA lacks {lacking}, or computes it differently"
    if node.op == "MaxPoolGrad" and not pooling.is_sliced(node):
        return "XLA lacks this MaxPoolGrad, or computes it differently"
    # XLA needs these as constants, so a new value would mean a new compilation.
    constant = analysis.SIZE_OPERANDS.get(node.op, ())
    if node.op == "DynamicStitch":
        constant = tuple(range(len(node.inputs) // 2))
    if any(node.inputs[at][0] in varying for at in constant) and not is_row_lookup(graph, node):
        return f"the shape of {node.op} depends on values, so it would compile again and again"
    for name, _ in node.inputs:
        if name in graph.args and graph.dtype((name, 0)) == tf.resource and graph.variables:
            held = graph.variables.get(name)
            if held is None or not held.shape.is_fully_defined():
                return "a variable's shape may change, so it would compile again and again"
    return None


def _uncheckable(graph: Graph, node: Node, varying: set[str], same_path: bool) -> bool:
    """No check's result can leave a loop or branch. Verification covers what the shapes decide."""
    lookup = is_row_lookup(graph, node)
    check = ROW_LOOKUP if lookup else checks.check_of(graph, node, CHECKS)
    if node.op.startswith("TensorList") and not same_path:
        return True
    if check is None:
        return False
    deciding = 1 if 1 in check.operands else 0
    return node.inputs[deciding][0] in varying or not (same_path or lookup)


def _varying_in(callee: Graph, flags: Iterable[bool]) -> set[str]:
    sources = (name for name, flag in zip(callee.args, flags, strict=True) if flag)
    return analysis.varying(callee, [*sources, *(n.name for n in callee.find("ReadVariableOp"))])


def _through_loop(graph: Graph, loop: Node, flags: list[bool]) -> list[bool] | None:
    """Which of a loop's values vary, given which of its inputs do. None if its length varies."""
    names = (loop.attr(name).func.name for name in ("body", "cond"))
    body, test = (Graph.of_function(graph.functions[name]) for name in names)
    before = None
    while before != flags:
        before, inner = flags, _varying_in(body, flags)
        flags = [f or name in inner for f, (name, _) in zip(flags, body.outputs, strict=True)]
    return None if test.outputs[0][0] in _varying_in(test, flags) else flags


def _steady_results(graph: Graph, varying: set[str]) -> set[Ref]:
    """Of loops, such as the counters that a gradient's loop runs back through."""
    steady = set[Ref]()
    for node in graph.in_order() if graph.find(*LOOPS) else ():
        flags = [ref[0] in varying and ref not in steady for ref in node.inputs]
        if node.op == "Identity" or "While" in node.op:
            results = flags if node.op == "Identity" else _through_loop(graph, node, flags)
            steady |= {(node.name, at) for at, flag in enumerate(results or ()) if not flag}
    return steady


def _obstacle_inside(graph: Graph, flow: Node, flags: list[bool], same_path: bool) -> str | None:
    """`same_path`: every call with these shapes takes the path that verification took."""
    functions: dict[str, Any] = {a.name: graph.functions[a.name] for a in flow.function_attrs()}
    if any(must_compile(each) is False for each in functions.values()):
        return _REFUSED
    callees = {name: Graph.of_function(function) for name, function in functions.items()}
    if "While" in flow.op:
        carried = _through_loop(graph, flow, flags)
        same_path, flags = same_path and carried is not None, carried or [True] * len(flags)
    elif "Call" not in flow.op:
        same_path, flags = same_path and not flags[0], flags[1:]
    for callee in callees.values():
        inner = _varying_in(callee, flags)
        if found := _obstacles(callee, inner, same_path):
            return next(iter(found.values()))
        for node in callee.nodes.values():
            if _uncheckable(callee, node, inner, same_path):
                return f"XLA would skip the checks of {node.op} inside a loop or branch"
    return None


def _obstacles(graph: Graph, varying: set[str], same_path: bool) -> dict[str, str]:
    found = {
        name: f"the last bit of {graph.nodes[name].op} decides a comparison or a rounding"
        for name in analysis.approximations_before_steps(graph)
    }
    steady = _steady_results(graph, varying)
    for name, node in graph.nodes.items():
        if name in graph.args or node.op == "Const" or checks.is_assertion(node):
            continue
        if node.op in CONTROL_FLOW:
            flags = [ref[0] in varying and ref not in steady for ref in node.inputs]
            reason = _obstacle_inside(graph, node, flags, same_path)
        else:
            reason = _obstacle(graph, node, varying)
        if reason:
            found[name] = reason
    return found


def _keep_lists_together(graph: Graph, found: dict[str, str]) -> None:
    """XLA has its own form of a tensor list, so all the ops on one go the same way."""
    edges = [
        (ref[0], name)
        for name, node in graph.nodes.items()
        for ref in node.inputs
        if graph.dtype(ref) == tf.variant
    ]
    while mixed := [edge for edge in edges if (edge[0] in found) != (edge[1] in found)]:
        for a, b in mixed:
            found[a] = found[b] = found.get(a) or found[b]


def obstacles(graph: Graph) -> dict[str, str]:
    # An op such as Where sizes its result by values, and then so are all shapes after it.
    unsized = (
        node.name
        for node in graph.nodes.values()
        if node.op not in OPS and node.op not in CONTROL_FLOW and node.name not in graph.args
        if "Random" not in node.op and not all(x.shape.is_fully_defined() for x in node.tensors)
    )
    varying = analysis.varying(graph, graph.args) | graph.descendants(unsized, lambda node: False)
    found = _obstacles(graph, varying, same_path=True)
    _keep_lists_together(graph, found)
    return found


def is_forbidden(graph: Graph) -> str | None:
    own = graph.attrs.get("_XlaMustCompile")
    refused = (own is not None and not own.b) or any(
        must_compile(f) is False for f in graph.inlined
    )
    # Keras turns its default into False. The hook knows what the program really asked for.
    by_keras = any(step in graph.name for step in ("one_step_on_", "multi_step_on_"))
    return _REFUSED if refused and not by_keras else None


def _is_grouped(op: Any) -> bool:
    is_depthwise = op.type == "DepthwiseConv2dNative"
    return bool(is_depthwise or op.inputs[0].shape[-1:] != op.inputs[1].shape[-2:-1])


def has_slow_convolutions(graph: Graph) -> bool:
    """XLA's grouped ones are up to 40 times slower, and the rest gain only in training.

    One at the start of a transformer does not matter.
    """
    ops = graph.op_types()
    if analysis.CONVOLUTIONS.isdisjoint(ops):
        return False
    if "Conv2DBackpropFilter" in ops:
        return any(map(_is_grouped, graph.operations("Conv2D", "DepthwiseConv2dNative")))
    convolutions = len(graph.find(*analysis.CONVOLUTIONS))
    return not 0 < 10 * convolutions <= len(graph.find(*analysis.MATMULS))
