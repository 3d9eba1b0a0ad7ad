"""Sends MatMul, BatchMatMul and matmul-shaped Einsum through the kernels."""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from ....kernels.dispatch import Dispatcher
from ....kernels.einsum import contraction
from ....kernels.shapes import DTYPES, Product
from ..analysis import MATMULS
from ..editable import Graph, Node

Kernel = Callable[[Any, Any], Any]
SHAPES_FILE = os.environ.get("ZENTF_LAUNCH_SHAPES")


def _kernel(
    node: Node, a: Any, b: Any, dispatcher: Dispatcher
) -> tuple[Product, Kernel, Any] | None:
    """The matmul that the node amounts to, a function that computes it, and a key for that."""
    if node.op == "Einsum":
        found = contraction(node.attr("equation").s.decode(), a, b)
        if found is None:
            return None
        return found.flat_specs(a, b), lambda x, y: found.compute(x, y, dispatcher.product), found
    names = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    flags = node.attr(names[0]).b, node.attr(names[1]).b
    if node.op == "MatMul" and (a.shape.rank != 2 or b.shape.rank != 2):
        return None
    # The first BatchMatMul rejects batches that differ, where the kernels would broadcast them.
    if node.op == "BatchMatMul" and not (
        a.shape[:-2].is_fully_defined() and a.shape[:-2] == b.shape[:-2]
    ):
        return None
    return Product(a, b, *flags), lambda x, y: dispatcher.product(Product(x, y, *flags)), flags


def reroute(graph: Graph, nodes: Iterable[Node], dispatcher: Dispatcher) -> list[str]:
    done = []
    for node in nodes:
        if node.op not in MATMULS or len(node.inputs) != 2:
            continue
        a, b = map(graph.spec, node.inputs)
        if a.dtype not in DTYPES or not a.dtype == b.dtype == node.tensors[0].dtype:
            continue
        own = dispatcher._replace(
            direction="training" if "gradient" in node.name else "inference",
            implementation="einsum" if node.op == "Einsum" else None,
        )
        if (found := _kernel(node, a, b, own)) is None:
            continue
        product, kernel, key = found
        # A BatchMatMul of two matrices is a MatMul, and zentf takes only the latter.
        flat_batch = own.engine == "zentf" and node.op.startswith("Batch") and not product.batched
        if (route := own.route(product)) != "plain" or flat_batch:
            result = graph.expand(
                node, (key, own.direction, own.implementation), kernel, node.inputs
            )
            done.append(f"{node.op} by {route}")
            graph.become(node, "Identity", [result], T=a.dtype)
        record(own, product)
    return done


def record(dispatcher: Dispatcher, product: Product) -> None:
    """Tells `zentf-tune --shapes` which matmuls the program computes."""
    if SHAPES_FILE and product.ranked:
        with open(SHAPES_FILE, "a") as file:
            shapes = {"a": product.a.shape.as_list(), "b": product.b.shape.as_list()}
            file.write(json.dumps(dispatcher.facts(product) | shapes) + "\n")
