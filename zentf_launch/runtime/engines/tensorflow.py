"""TensorFlow's own kernels, on a rewritten graph."""

from collections.abc import Sequence
from typing import Any

from ..config import Config
from ..events import log, subject_of
from ..graph import costs, effects
from ..graph.editable import Graph
from ..graph.emit import Call, Registered
from ..graph.passes import freezing
from ..graph.rewriting import Rewriter, summary
from ..process.memory import Memory
from .contract import Executable, Plan, Refusal, Request


class TensorFlow:
    """Runs any graph, after the rewrites."""

    name = "tensorflow"
    with_plugin = False

    def __init__(self, config: Config) -> None:
        self._config = config
        self._bypass_plugin = config.plugin_active and not self.with_plugin

    def offer(self, graph: Graph, request: Request) -> Plan:
        frozen = request.freezable if self._config.frozen_weights else frozenset()
        size = costs.bytes_of(graph, frozen)
        return Plan(
            self.name,
            request.precision,
            seconds=0.1 + 0.0004 * len(graph.nodes),
            chance=0.7,
            share=0.5,
            memory=Memory(size, size),
            frozen=frozen,
            takes_exact_sizes=False,
            is_proven=True,
        )

    def plan(self, graph: Graph, request: Request) -> Plan | Refusal:
        return self.offer(graph, request)

    def _edit(self, graph: Graph, request: Plan | Request) -> list[str]:
        rewriter = Rewriter(
            self._config,
            with_plugin=self.with_plugin,
            bf16=request.precision.is_bf16,
            pure=effects.is_pure(graph.op_types()),
        )
        rewriter.rewrite(graph)
        return rewriter.done

    def build(self, graph: Graph, plan: Plan, args: Sequence[Any]) -> Executable:
        edits = self._edit(graph, plan)
        values = freezing.freeze(graph, args) if graph.frozen else []
        edits += ["value computed once from frozen weights"] * len(values)
        log.add("rewritten", subject_of(graph.name), summary(edits))
        if graph.whole and not edits:
            return Call(graph.name.encode(), len(graph.outputs), bypass_plugin=self._bypass_plugin)
        function = Registered(graph, bypass_plugin=self._bypass_plugin)
        return (lambda args: function([*args, *values])) if values else function


class AsTraced(TensorFlow):
    """The graph with no rewrite. The rules come from other machines, so a long run tests them."""

    name = "tensorflow as traced"

    def plan(self, graph: Graph, request: Request) -> Plan | Refusal:
        request = request._replace(freezable=frozenset())
        return self.offer(graph, request)._replace(chance=0.03, share=0.1)

    def build(self, graph: Graph, plan: Plan, args: Sequence[Any]) -> Executable:
        if not (graph.whole and self._edit(graph, plan)):
            raise Refusal
        return Call(graph.name.encode(), len(graph.outputs), bypass_plugin=self._bypass_plugin)
