"""Runs the passes that the plan asks for over a graph and the functions that it calls."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from ..kernels.dispatch import Dispatcher, built_in_rules
from .emit import Registered, function_def
from .graph import Graph, Node, must_compile
from .options import options, planned_threads
from .passes import convolutions, gathers, mixed_precision, products

WORTH_A_LOOK = frozenset(mixed_precision.OPS)
_LOOPS_AND_CALLS = ("If", "While", "Case", "Call")


def engine(with_plugin: bool) -> str:
    return "zentf" if with_plugin else "onednn" if _pywrap_util_port.IsMklEnabled() else "eigen"


def dispatcher(with_plugin: bool) -> Dispatcher:
    """With no rules it still repairs what the plugin rejects."""
    if options.kernels == "off":
        return Dispatcher(engine(with_plugin), [])
    rules = built_in_rules()
    if options.kernels == "on":
        rules = [[{**match, "engine": "*"}, variant] for match, variant in rules]
    return Dispatcher(engine(with_plugin), [*options.rules, *rules])


def _few_inter_op_threads() -> bool:
    """oneDNN keeps primitives for each calling thread, and dozens fragment the heap badly."""
    threads = tf.config.threading.get_inter_op_parallelism_threads()
    return 0 < (threads or planned_threads("TF_NUM_INTEROP_THREADS")) <= 4


def summary(edits: Sequence[str]) -> str:
    counted = ", ".join(f"{count} x {edit}" for edit, count in Counter(edits).items())
    return f"rerouted {counted}" if edits else "left alone: no rule beats its products"


class Rewriter:
    def __init__(self, *, with_plugin: bool, pure: bool = False, frozen: bool = False) -> None:
        self._dispatcher = dispatcher(with_plugin)
        self._restructures = options.kernels != "off" or frozen
        self._frozen = frozen
        # Should this private kernel ever fail, only a pure function can be run again without it.
        self._onednn_depthwise = (
            pure and options.avx2 and self._dispatcher.engine == "eigen" and _few_inter_op_threads()
        )
        self._clones: dict[str, Registered | None] = {}
        self.done: list[str] = []

    def _clone(self, function: Any) -> Registered | None:
        graph, before = Graph.of_function(function), len(self.done)
        frozen, self._frozen = self._frozen, False
        self.rewrite(graph)
        self._frozen = frozen
        if len(self.done) == before:
            return None
        return Registered(function_def(graph, function.cached_definition), graph)

    def _rewrite_callees(self, graph: Graph, nodes: Sequence[Node]) -> None:
        for node in nodes:
            for attr in node.function_attrs() if node.op.endswith(_LOOPS_AND_CALLS) else ():
                function = graph.functions.get(attr.name)
                if function is None or must_compile(function) or node.attr("_XlaMustCompile").b:
                    continue
                if attr.name not in self._clones:
                    self._clones[attr.name] = self._clone(function)
                if clone := self._clones[attr.name]:
                    attr.name = clone.name.decode()
                    graph.functions[attr.name] = clone
                    self.done.append(f"{node.op} with its body rewritten")

    def rewrite_locally(self, graph: Graph, nodes: Sequence[Node]) -> None:
        """Only edits after which every node still has its value, so it may be fetched or fed."""
        known = set(graph.nodes)
        self._rewrite_callees(graph, nodes)
        if options.amp == "casts":
            self.done += mixed_precision.cast_to_bf16(graph, nodes)
        added = [node for name, node in graph.nodes.items() if name not in known]
        self.done += products.reroute(graph, [*nodes, *added], self._dispatcher)

    def rewrite(self, graph: Graph) -> None:
        if self._restructures:
            self.done += gathers.share_reads(graph)
            # Under AMP, the convolution must see the operands that the user's graph gives it.
            if options.amp != "casts":
                onednn = self._onednn_depthwise and not options.amp
                self.done += convolutions.fold(graph, frozen=self._frozen, onednn_depthwise=onednn)
            graph.prune()
        self.rewrite_locally(graph, list(graph.nodes.values()))
