"""Finds the value of a tensor that depends on weights alone, such as a transposed kernel.

OpenVINO's own passes cannot be used for it, as they import its Python package.
"""

from typing import Any

import numpy as np

from . import library


def _is_static_shape(node: Any) -> bool:
    return bool(node.get_type_name() == "ShapeOf" and node.get_input_partial_shape(0).is_static)


def fixed_nodes(nodes: list[Any]) -> set[int]:
    """The ids of those that no input reaches. `nodes` are in order."""
    found = set[int]()
    for node in nodes:
        sources = (each.get_node().get_instance_id() for each in node.input_values())
        is_computed = node.get_type_name() != "Parameter" and found.issuperset(sources)
        if is_computed or _is_static_shape(node):
            found.add(node.get_instance_id())
    return found


def value_of(output: Any) -> Any:
    """Of a fixed node, as a view of the weights if it can be. None if it cannot be computed."""
    node, tensor = output.get_node(), library.module().Tensor
    if node.get_type_name() == "Constant":
        return node.data
    if _is_static_shape(node):
        return np.array(list(node.get_input_shape(0)), output.get_element_type().to_dtype())
    given = list(map(value_of, node.input_values()))
    if any(x is None for x in given) or not all(x.partial_shape.is_static for x in node.outputs()):
        return None
    if node.get_type_name() == "Transpose":
        return given[0].transpose(given[1].tolist() or None)
    if node.get_type_name() in ("Reshape", "Squeeze", "Unsqueeze"):
        return given[0].reshape(list(output.shape))
    results = [tensor(each.get_element_type(), each.shape) for each in node.outputs()]
    is_done = node.evaluate(results, [tensor(np.array(x, order="C")) for x in given])
    return results[output.get_index()].data.copy() if is_done else None
