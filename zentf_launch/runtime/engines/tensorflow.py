"""TensorFlow's own kernels, on a rewritten graph."""

from collections.abc import Sequence
from typing import Any

from ..config import Config
from ..events import log, subject_of
from ..graph import costs, effects
from ..graph.editable import Graph
from ..graph.emit import NamedFunction, Registered
from ..graph.passes import freezing
from ..graph.rewriting import Rewriter, summary
from ..process.memory import Memory
from .contract import Executable, Offer, Refusal, Terms


class TensorFlow:
    """Runs any graph, after the rewrites."""

    name = "tensorflow"
    with_plugin = False

    def __init__(self, config: Config) -> None:
        self._config = config
        self._bypass_plugin = config.plugin_active and not self.with_plugin

    def estimate(self, graph: Graph, terms: Terms) -> Offer:
        frozen = terms.freezable if self._config.frozen_weights else frozenset()
        size = costs.bytes_of(graph, frozen)
        return Offer(
            self.name,
            terms.precision,
            seconds=0.1 + 0.0004 * len(graph.nodes),
            chance=0.7,
            share=0.5,
            memory=Memory(size, size),
            frozen=frozen,
            takes_exact_sizes=False,
            is_proven=True,
        )

    def offer(self, graph: Graph, terms: Terms) -> Offer | Refusal:
        return self.estimate(graph, terms)

    def _edit(self, graph: Graph, terms: Offer | Terms) -> list[str]:
        rewriter = Rewriter(
            self._config,
            with_plugin=self.with_plugin,
            bf16=terms.precision.is_bf16,
            pure=effects.is_pure(graph.op_types()),
        )
        rewriter.rewrite(graph)
        return rewriter.done

    def _unedited(self, graph: Graph) -> NamedFunction:
        name, outputs = graph.name.encode(), len(graph.outputs)
        return NamedFunction(name, outputs, graph.op_types(), bypass_plugin=self._bypass_plugin)

    def build(self, graph: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        edits = self._edit(graph, offer)
        values = freezing.freeze(graph, args) if graph.frozen else []
        edits += ["value computed once from frozen weights"] * len(values)
        log.add("rewritten", subject_of(graph.name), summary(edits))
        if graph.whole and not edits:
            return self._unedited(graph)
        function = Registered(graph, bypass_plugin=self._bypass_plugin)
        return (lambda args: function([*args, *values])) if values else function


class AsTraced(TensorFlow):
    """The graph with no rewrite. The rules come from other machines, so a long run tests them."""

    name = "tensorflow as traced"

    def offer(self, graph: Graph, terms: Terms) -> Offer | Refusal:
        terms = terms._replace(freezable=frozenset())
        return self.estimate(graph, terms)._replace(chance=0.03, share=0.1)

    def build(self, graph: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        if not (graph.whole and self._edit(graph, offer)):
            raise Refusal
        return self._unedited(graph)
