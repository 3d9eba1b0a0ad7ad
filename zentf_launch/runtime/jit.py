"""Whether XLA may compile a function without changing what it does."""

import json
import os
from collections.abc import Collection
from functools import cache
from typing import Any

import tensorflow as tf

from .effects import CONTROL_FLOW, Access, access_to
from .graph import Graph, Node, must_compile
from .options import options
from .passes import checks

_STATIC_RESULTS = (
    "Shape",
    "ShapeN",
    "Size",
    "Rank",
    "VariableShape",
    "TensorListElementShape",
    "TensorListLength",
)
_KERAS_STEPS = ("one_step_on_data", "multi_step_on_iterator", "one_step_on_iterator")
_UNSUPPORTED_DTYPES = (tf.string, tf.complex64, tf.complex128)


class Refusal(Exception):
    """The message says why the function stays as it is."""


@cache
def _constant_inputs() -> dict[str, list[int]]:
    with open(os.path.join(os.path.dirname(__file__), "xla_ops.json"), "rb") as file:
        data = json.load(file)
    return {op: [] for op in data["any"].split()} | dict(data["constant_inputs"])


def _respect_jit_compile(function: Any) -> None:
    by_keras = any(step in tf.compat.as_str(function.name) for step in _KERAS_STEPS)
    if options.keras_forbids_jit if by_keras else must_compile(function) is False:
        raise Refusal("the program says jit_compile=False")


def _varying(graph: Graph, sources: Collection[str]) -> set[str]:
    """The nodes whose values can change while the shapes of the arguments do not."""
    consumers, found, pending = graph.consumers(), set(sources), list(sources)
    while pending:
        name = pending.pop()
        for node in consumers[name]:
            if node is None or node.name in found or node.op in _STATIC_RESULTS:
                continue
            if any(source == name for source, _ in node.inputs):
                found.add(node.name)
                pending.append(node.name)
    return found


def _vet_node(graph: Graph, node: Node, varying: set[str], nested: bool) -> None:
    if (
        "Random" in node.op
        or "Rng" in node.op
        or "Multinomial" in node.op
        or "TruncatedNormal" in node.op
    ):
        raise Refusal(f"XLA's {node.op} gives another random stream")
    batched_gather = node.op == "ResourceGather" and node.attr("batch_dims").i
    if node.op not in _constant_inputs() or batched_gather:
        raise Refusal(f"XLA lacks {node.op}, or computes it differently")
    changing = [name in varying for name, _ in node.inputs]
    lookup = checks.is_row_lookup(graph, node)
    if not lookup and any(changing[at] for at in _constant_inputs()[node.op] if at < len(changing)):
        raise Refusal(
            f"the shape of {node.op} depends on values, so it would compile again and again"
        )
    if nested and (node.op == "Assert" or ((node.op in checks.CHECKED or lookup) and changing[1])):
        raise Refusal(f"XLA would skip the checks of {node.op} inside a loop or branch")
    if (
        node.op in ("FloorDiv", "FloorMod", "Pow")
        and changing[1]
        and node.tensors[0].dtype.is_integer
    ):
        raise Refusal(f"XLA would skip the checks of integer {node.op}")
    if node.op != "Const" and any(tensor.dtype in _UNSUPPORTED_DTYPES for tensor in node.tensors):
        raise Refusal("it holds strings or complex numbers")


def vet(function: Any, graph: Graph, sources: Collection[str], nested: bool = False) -> set[str]:
    """Raises `Refusal`, or returns the nodes that vary with `sources`."""
    for each in (function, *graph.inlined):
        _respect_jit_compile(each)
    varying = _varying(graph, sources)
    for node in graph.nodes.values():
        if checks.is_assertion(node) and not nested:
            continue
        if node.op not in CONTROL_FLOW:
            _vet_node(graph, node, varying, nested)
            continue
        for attr in node.function_attrs():
            callee = graph.functions[attr.name]
            inner = Graph.of_function(callee)
            given = zip(inner.args[::-1], node.inputs[::-1], strict=False)
            vet(callee, inner, [name for name, ref in given if ref[0] in varying], nested=True)
    return varying


def written_variables(function: Any) -> dict[int, Any]:
    """The dtype of each argument that the function assigns, by position."""
    written = {}
    for at, handle in enumerate(function.graph.inputs):
        if handle.dtype == tf.resource:
            held = tf.__internal__.ops.get_resource_handle_data(handle).shape_and_type
            if not held or not tf.TensorShape(held[0].shape).is_fully_defined():
                raise Refusal("a variable's shape may change, so it would compile again and again")
            if access_to(handle) != Access.READ:
                written[at] = tf.as_dtype(held[0].dtype)
    return written


def is_heavy_in_convolutions(graph: Graph, ops: set[str]) -> bool:
    """XLA's are up to 40 times slower. One at the start of a transformer does not matter."""
    if not any("Conv" in op for op in ops):
        return False
    convolutions = sum("Conv" in node.op for node in graph.nodes.values())
    return not 0 < 10 * convolutions <= len(graph.find("MatMul", "BatchMatMulV2", "Einsum"))
