"""A function as the selection sees it: cheap facts at once, and its `Graph` on demand."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ..compat import core
from . import effects
from .editable import Graph, must_compile
from .effects import Access
from .emit import NamedFunction, Registered
from .fingerprint import fingerprint


def _held(handle: Any) -> Any:
    """What a variable holds, or None for any other resource."""
    held = core.handle_data(handle).shape_and_type
    return tf.TensorSpec(held[0].shape, held[0].dtype) if len(held) == 1 else None


@dataclass(frozen=True)
class Traced:
    """Holds no reference to the function, so that the program can still free it."""

    name: str
    # Runs it unedited.
    original: Callable[[Sequence[Any]], list[Any]]
    ops: set[str]
    size: int
    # The next three fields go by an argument's position.
    specs: list[Any]
    variables: dict[int, Any]
    access: dict[int, Access]
    _load: Callable[[], Graph]
    fingerprint: Callable[[], str]
    compiled_by_program: bool = False

    @classmethod
    def of_function(cls, function: Any, *, bypass_plugin: bool) -> "Traced":
        definition, inputs = function.cached_definition, function.graph.inputs
        definitions = [each.cached_definition for each in effects.with_callees([function])]
        ops = {node.op for each in definitions for node in each.node_def}
        handles = {at: x for at, x in enumerate(inputs) if x.dtype == tf.resource}
        # A dataset's ops are stateless, but its functions may write what they capture.
        only_reads = effects.is_pure(ops) and not any("Dataset" in op for op in ops)
        reference = weakref.ref(function)
        return cls(
            definition.signature.name,
            NamedFunction(
                function.name,
                len(definition.signature.output_arg),
                ops,
                bypass_plugin=bypass_plugin,
            ),
            ops,
            sum(len(each.node_def) for each in definitions),
            [tf.TensorSpec(x.shape, x.dtype) for x in inputs],
            {at: held for at, x in handles.items() if (held := _held(x)) is not None},
            {at: Access.READ if only_reads else effects.access_to(x) for at, x in handles.items()},
            lambda: Graph.of_function(reference()),
            lambda: fingerprint(reference()),
            bool(must_compile(function)),
        )

    def part(self, graph: Graph, takes: list[int], *, bypass_plugin: bool) -> "Traced":
        """`graph` is cut from this function, and `takes` says which arguments they share."""
        return Traced(
            self.name,
            Registered(graph, bypass_plugin=bypass_plugin),
            graph.op_types(),
            len(graph.nodes),
            [graph.spec((name, 0)) for name in graph.args],
            {at: self.variables[slot] for at, slot in enumerate(takes) if slot in self.variables},
            {at: self.access[slot] for at, slot in enumerate(takes) if slot in self.access},
            graph.copy,
            self.fingerprint,
        )

    @property
    def open_shapes(self) -> list[int]:
        """The arguments whose shapes can differ from call to call."""
        values = ((at, x) for at, x in enumerate(self.specs) if x.dtype != tf.resource)
        return [at for at, x in values if not x.shape.is_fully_defined()]

    @property
    def written(self) -> list[int]:
        return [at for at, access in self.access.items() if access != Access.READ]

    @property
    def is_repeatable(self) -> bool:
        """Whether a call can be run again for a comparison, on copies of its variables."""
        return not effects.unrepeatable(self.ops) and set(self.written) <= self.variables.keys()

    def graph(self) -> Graph:
        graph = self._load()
        graph.variables = {graph.args[at]: held for at, held in self.variables.items()}
        graph.written = {graph.args[at] for at in self.written if at in self.variables}
        graph.frozen = set()
        # A tape also traces the gradients of frozen layers, which nothing uses.
        graph.prune()
        return graph
