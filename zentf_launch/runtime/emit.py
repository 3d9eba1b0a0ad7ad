"""Registers an edited graph with TensorFlow as a function of its own."""

import contextlib
import itertools
from typing import Any

from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

from .graph import Graph, Node, Ref

_serial = itertools.count()
_ARGUMENT_BOUND_ATTRS = (
    "_input_shapes",
    "_XlaMustCompile",
    "api_implements",
    "api_preferred_device",
    "_implements",
)


def _output_name(node: Node, index: int) -> str:
    """A function body names an output by its argument in the op's definition."""
    for argument in op_def_registry.get(node.op).output_arg:
        size = 1
        if argument.number_attr:
            size = node.attr(argument.number_attr).i
        elif argument.type_list_attr:
            size = len(node.attr(argument.type_list_attr).list.type)
        if index < size:
            return f"{node.name}:{argument.name}:{index}"
        index -= size
    raise ValueError(f"{node.name} has too few outputs")


def function_def(graph: Graph, original: Any, output_dtypes: list[int] | None = None) -> Any:
    """`original` is the FunctionDef that the graph came from."""
    result = function_pb2.FunctionDef()
    signature = result.signature
    signature.name = f"{original.signature.name}_zentf{next(_serial)}"
    signature.is_stateful = any(node.stateful for node in graph.nodes.values())
    for name in original.attr.keys() - _ARGUMENT_BOUND_ATTRS:
        result.attr[name].CopyFrom(original.attr[name])
    arguments = {name: f"zentf_argument_{index}" for index, name in enumerate(graph.args)}
    for index, name in enumerate(graph.args):
        node = graph.nodes[name]
        signature.input_arg.add(name=arguments[name], type=node.attr("dtype").type)
        if "shape" in node.proto.attr:
            result.arg_attr[index].attr["_output_shapes"].list.shape.append(
                node.attr("shape").shape
            )

    def spelled(ref: Ref) -> str:
        return arguments.get(ref[0]) or _output_name(graph.nodes[ref[0]], ref[1])

    for node in graph.nodes.values():
        if node.name not in arguments:
            proto = result.node_def.add()
            proto.CopyFrom(node.proto)
            proto.attr.pop("_class", None)
            proto.input.extend(map(spelled, node.inputs))
            proto.input.extend(
                f"^{name}" for name in dict.fromkeys(node.controls) if name not in arguments
            )
    dtypes = output_dtypes or [argument.type for argument in original.signature.output_arg]
    for index, (ref, dtype) in enumerate(zip(graph.outputs, dtypes, strict=True)):
        signature.output_arg.add(name=f"zentf_result_{index}", type=dtype)
        result.ret[f"zentf_result_{index}"] = spelled(ref)
    for index, name in enumerate(dict.fromkeys(graph.control_outputs)):
        signature.control_output.append(f"zentf_effect_{index}")
        result.control_ret[f"zentf_effect_{index}"] = name
    return result


class Registered:
    """A function in TensorFlow's library for as long as this object lives."""

    def __init__(self, definition: Any, graph: Graph) -> None:
        self.name: bytes = definition.signature.name.encode()
        self.outputs = len(definition.signature.output_arg)
        named = {attr.name for node in graph.nodes.values() for attr in node.function_attrs()}
        self.callees = [graph.functions[name] for name in named if name in graph.functions]
        self.context = context.context()
        self.context.add_function_def(definition)

    def __del__(self) -> None:
        # At interpreter exit the context may be gone already.
        with contextlib.suppress(Exception):
            self.context.remove_function(self.name)
