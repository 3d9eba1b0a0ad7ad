"""Interchangeable ways to run one traced function."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2, rewriter_config_pb2
from tensorflow.python.eager import context

from . import jit
from .emit import Registered, function_def
from .graph import Graph
from .options import options
from .passes import checks, freezing
from .rewriting import Rewriter, summary


@cache
def _without_plugin(executor_type: str | None, config: bytes) -> Any:
    proto = config_pb2.ConfigProto.FromString(config)
    proto.graph_options.rewrite_options.use_plugin_optimizers = (
        rewriter_config_pb2.RewriterConfig.OFF
    )
    return context.FunctionCallOptions(executor_type=executor_type, config_proto=proto)


class Program:
    """The function as it was traced, unless `registered` holds a rewritten one."""

    def __init__(self, function: Any, label: str, registered: Registered | None = None) -> None:
        self.label, self.registered = label, registered
        self.name = registered.name if registered else function.name
        self.outputs = (
            registered.outputs if registered else len(function.function_type.flat_outputs)
        )
        self.context = function._bound_context
        self.extra_args: list[Any] = []
        self.bypasses_plugin = False
        self.has_run = False

    def __call__(self, args: Sequence[Any]) -> Any:
        context, inputs = self.context, [*args, *self.extra_args]
        if not self.bypasses_plugin:
            return context.call_function(self.name, inputs, self.outputs)
        usual = context.function_call_options
        context.function_call_options = _without_plugin(
            usual.executor_type, usual.config_proto_serialized
        )
        try:
            return context.call_function(self.name, inputs, self.outputs)
        finally:
            context.function_call_options = usual


class CheckFailed(Exception):
    """The compiled function met input that it would treat differently. It changed nothing."""


class Compiled(Program):
    def __init__(self, function: Any, ops: set[str]) -> None:
        """Raises `jit.Refusal`."""
        if options.amp:
            raise jit.Refusal("XLA would undo AMP")
        graph = Graph.of_function(function)
        if options.jit == "auto" and jit.is_heavy_in_convolutions(graph, ops):
            raise jit.Refusal("it is heavy in convolutions")
        varying = jit.vet(function, graph, graph.args)
        self._written = jit.written_variables(function)
        self._checked = checks.add_checks(
            graph, varying, {graph.args[at]: dtype for at, dtype in self._written.items()}
        )
        graph.prune()
        original = function.cached_definition
        dtypes = [each.type for each in original.signature.output_arg] + [
            tf.bool.as_datatype_enum
        ] * self._checked
        definition = function_def(graph, original, dtypes)
        definition.attr["_XlaMustCompile"].b = True
        super().__init__(function, "XLA", Registered(definition, graph))

    def __call__(self, args: Sequence[Any]) -> Any:
        outputs = self.context.call_function(self.name, list(args), self.outputs)
        if self._checked and not outputs.pop()._numpy():
            raise CheckFailed("XLA would treat this input differently")
        return outputs

    def rehearsal(self, args: Sequence[Any]) -> Callable[[], Any]:
        """A call that compiles, on copies of the variables that the function writes."""
        copies = list(args)
        for at, dtype in self._written.items():
            value = tf.raw_ops.ReadVariableOp(resource=args[at], dtype=dtype)
            copies[at] = tf.raw_ops.VarHandleOp(
                dtype=dtype, shape=value.shape, shared_name=context.anonymous_name()
            )
            tf.raw_ops.AssignVariableOp(resource=copies[at], value=value)
        return lambda: self.context.call_function(self.name, copies, self.outputs)


def rewritten(
    function: Any,
    rewriter: Rewriter,
    label: str,
    variables: dict[int, Any] | None = None,
    watch: Callable[[list[int]], None] = lambda positions: None,
) -> tuple[Program, str]:
    """The program, and a summary of the edits. `variables` are the arguments to freeze."""
    graph = Graph.of_function(function)
    rewriter.rewrite(graph)
    positions = {name: at for at, name in enumerate(graph.args)}
    values: list[Any] = []
    if variables:
        handles = {graph.args[at]: handle for at, handle in variables.items()}
        values = freezing.freeze(
            graph,
            function.cached_definition,
            handles,
            lambda names: watch([positions[name] for name in names]),
        )
        rewriter.done += ["value computed once from frozen weights"] * len(values)
    if not rewriter.done:
        return Program(function, label), summary(())
    graph.prune()
    program = Program(
        function, label, Registered(function_def(graph, function.cached_definition), graph)
    )
    program.extra_args = values
    return program, summary(rewriter.done)
