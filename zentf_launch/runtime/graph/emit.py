"""Registers an edited graph with TensorFlow as a function of its own."""

import contextlib
import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import tensorflow as tf

from ..compat import core
from . import eager_origin
from .editable import Graph, Ref

_serial = itertools.count()
_ARGUMENT_BOUND_ATTRS = tuple(
    "_input_shapes _XlaMustCompile api_implements api_preferred_device _implements".split()
)


def function_def(graph: Graph) -> Any:
    result = core.FunctionDef()
    signature = result.signature
    signature.name = f"{graph.name}_zentf{next(_serial)}"
    signature.is_stateful = any(node.stateful for node in graph.nodes.values())
    for name in graph.attrs.keys() - _ARGUMENT_BOUND_ATTRS:
        result.attr[name].CopyFrom(graph.attrs[name])
    arguments = {name: f"zentf_argument_{index}" for index, name in enumerate(graph.args)}
    for index, name in enumerate(graph.args):
        node = graph.nodes[name]
        signature.input_arg.add(name=arguments[name], type=node.attr("dtype").type)
        if "shape" in node.proto.attr:
            result.arg_attr[index].attr["_output_shapes"].list.shape.append(
                node.attr("shape").shape
            )

    @cache
    def spelled(ref: Ref) -> str:
        return arguments.get(ref[0]) or graph.nodes[ref[0]].output(ref[1])[0]

    for node in graph.nodes.values():
        if node.name not in arguments:
            proto = result.node_def.add()
            proto.CopyFrom(node.proto)
            proto.attr.pop("_class", None)
            proto.input.extend(map(spelled, node.inputs))
            proto.input.extend(
                f"^{name}" for name in dict.fromkeys(node.controls) if name not in arguments
            )
    for index, ref in enumerate(graph.outputs):
        name = f"zentf_result_{index}"
        signature.output_arg.add(name=name, type=graph.dtype(ref).as_datatype_enum)
        result.ret[name] = spelled(ref)
    for index, name in enumerate(dict.fromkeys(graph.control_outputs)):
        signature.control_output.append(f"zentf_effect_{index}")
        result.control_ret[f"zentf_effect_{index}"] = name
    return result


@cache
def _options(
    executor_type: str | None, config: bytes, bypass_plugin: bool, is_eager: bool, is_inline: bool
) -> Any:
    executor_type = executor_type or ("SINGLE_THREADED_EXECUTOR" if is_inline else None)
    proto = tf.compat.v1.ConfigProto.FromString(config)
    if bypass_plugin:
        proto.graph_options.rewrite_options.use_plugin_optimizers = core.RewriterConfig.OFF
    if is_eager:
        eager_origin.forbid_algebra(proto.graph_options.rewrite_options)
    return core.context.FunctionCallOptions(executor_type=executor_type, config_proto=proto)


class NamedFunction:
    """Runs a function of TensorFlow's library, by name. `ops` are the types of its ops."""

    def __init__(self, name: bytes, outputs: int, ops: set[str], *, bypass_plugin: bool) -> None:
        self.name, self._outputs, self.context = name, outputs, core.context.context()
        is_inline = eager_origin.may_run_inline(name.decode(), ops)
        self._changes = bypass_plugin, eager_origin.is_marked(name.decode()), is_inline
        self._is_usual = not any(self._changes)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        context = self.context
        if self._is_usual:
            return context.call_function(self.name, list(args), self._outputs) or []
        usual = context.function_call_options
        context.function_call_options = _options(
            usual.executor_type, usual.config_proto_serialized, *self._changes
        )
        try:
            return context.call_function(self.name, list(args), self._outputs) or []
        finally:
            context.function_call_options = usual


class Registered(NamedFunction):
    """A graph that is in TensorFlow's library for as long as this object lives."""

    def __init__(self, graph: Graph, *, bypass_plugin: bool = False, xla: bool = False) -> None:
        definition = function_def(graph)
        if xla:
            definition.attr["_XlaMustCompile"].b = True
        name = definition.signature.name.encode()
        super().__init__(name, len(graph.outputs), graph.op_types(), bypass_plugin=bypass_plugin)
        named = {attr.name for node in graph.nodes.values() for attr in node.function_attrs()}
        self.children = [graph.functions[name] for name in named if name in graph.functions]
        self.context.add_function_def(definition)

    @property
    def cached_definition(self) -> Any:
        """As on a traced function, so that either can be the body of a loop."""
        return self.context.get_function_def(self.name)

    def keep_registered(self) -> None:
        """For good, as a compiler is still reading it."""
        self.context = None

    def __del__(self) -> None:
        # At interpreter exit the context may be gone already.
        with contextlib.suppress(Exception):
            self.context.remove_function(self.name)
