"""Keeps zentf away from tf.data functions.

A dataset runs its functions inside TensorFlow, where no other candidate can be chosen. So the
runtime's definition is replaced by one that calls the same graph with the plugin off. What gets
saved comes from the cached definition, which stays as it was traced.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require
from ..config import Config
from ..engines.zentf.faults import REWRITTEN
from ..graph import effects
from ..graph.analysis import HEAVY
from ..graph.editable import Graph
from ..graph.emit import Registered, function_def
from ..process.interrupts import contained

_hidden: dict[bytes, Registered] = {}


def _hide(function: Any) -> None:
    if function.name in _hidden or (REWRITTEN | HEAVY).isdisjoint(effects.op_types([function])):
        return
    graph = Graph.of_function(function)
    # Grappler leaves alone the library functions that carry the second mark.
    marks = dict.fromkeys(("_noinline", "_tf_data_function"), tf.compat.v1.AttrValue(b=True))
    graph.attrs |= marks
    inner = Registered(graph)
    outer = graph.subgraph(graph.args)
    outer.attrs = dict(function.cached_definition.attr)
    options = tf.compat.v1.ConfigProto()
    options.graph_options.rewrite_options.use_plugin_optimizers = core.RewriterConfig.OFF
    value = tf.compat.v1.AttrValue

    def types(refs: Any) -> Any:
        return value(list={"type": [graph.dtype(ref).as_datatype_enum for ref in refs]})

    inputs = [(name, 0) for name in graph.args]
    name, _ = outer.add(
        next(iter(graph.nodes.values())),
        "PartitionedCall" if effects.is_pure(graph.op_types()) else "StatefulPartitionedCall",
        inputs,
        Tin=types(inputs),
        Tout=types(graph.outputs),
        f=value(func={"name": inner.name}),
        config_proto=value(s=options.SerializeToString()),
    )
    outer.outputs, outer.control_outputs = [(name, at) for at in range(len(graph.outputs))], [name]
    definition = function_def(outer)
    definition.signature.name = function.name
    inner.context.remove_function(function.name)
    inner.context.add_function_def(definition)
    _hidden[function.name] = inner
    weakref.finalize(function, _hidden.pop, function.name, None)


def _hiding(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def trace_and_hide(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        with contained("tf.data", "zentf may see a function"):
            if tf.compat.v1.executing_eagerly_outside_functions():
                _hide(core.atomic_of(self.function))

    return trace_and_hide


def patches(config: Config) -> list[Patch]:
    require(core.atomic_of)
    return [Patch(core.StructuredFunctionWrapper, "__init__", _hiding)]
