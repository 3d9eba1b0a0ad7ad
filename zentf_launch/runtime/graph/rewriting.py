"""Runs the passes for TensorFlow's kernels over a graph and the functions that it calls."""

from collections import Counter
from collections.abc import Callable, Sequence

import tensorflow as tf

from ...kernels.dispatch import Dispatcher, built_in_rules
from ..compat import core
from ..config import Config
from ..events import log
from ..process.threads import planned_threads
from .analysis import HEAVY
from .editable import Graph, Node, must_compile
from .effects import CONTROL_FLOW
from .emit import Registered
from .passes import (
    broadcasts,
    convolutions,
    gathers,
    grouped,
    matmuls,
    mixed_precision,
    onednn,
    onednn_matmuls,
)


def _library(with_plugin: bool) -> str:
    return "zentf" if with_plugin else "onednn" if core.is_onednn_enabled() else "eigen"


def dispatcher(config: Config, with_plugin: bool, *, swaps_gradients: bool = True) -> Dispatcher:
    """With no rules it still repairs what the plugin rejects."""
    library = _library(with_plugin)
    if config.kernels == "off":
        return Dispatcher(library, [])
    rules = built_in_rules()
    if not swaps_gradients:
        forward = {"direction": "inference"}
        rules = [[match | (forward if x == "swap" else {}), x] for match, x in rules]
    if config.kernels == "on":
        rules = [[{**match, "engine": "*"}, variant] for match, variant in rules]
    return Dispatcher(library, [*config.rules, *rules])


def _few_inter_op_threads() -> bool:
    """oneDNN keeps primitives for each calling thread, and dozens fragment the heap badly."""
    threads = tf.config.threading.get_inter_op_parallelism_threads()
    return 0 < (threads or planned_threads("TF_NUM_INTEROP_THREADS")) <= 4


def summary(edits: Sequence[str]) -> str:
    counted = ", ".join(f"{count} x {edit}" for edit, count in Counter(edits).items())
    return f"rerouted {counted}" if edits else "left alone: no rule beats its matmuls"


def edit_callees(graph: Graph, nodes: Sequence[Node], edit: Callable[[Graph], bool]) -> list[str]:
    """Gives loops and branches edited copies of their bodies, where `edit` changes something."""
    clones, done = dict[str, Registered | None](), []
    for node in nodes:
        for attr in node.function_attrs() if node.op in CONTROL_FLOW else ():
            function = graph.functions.get(attr.name)
            if function is None or must_compile(function) or node.attr("_XlaMustCompile").b:
                continue
            if attr.name not in clones:
                inner = Graph.of_function(function)
                clones[attr.name] = Registered(inner) if edit(inner) else None
            if clone := clones[attr.name]:
                attr.name = clone.name.decode()
                graph.functions[attr.name] = clone
                done.append(f"{node.op} with its body rewritten")
    return done


class Rewriter:
    """Applies the passes that the settings allow."""

    def __init__(
        self, config: Config, *, with_plugin: bool, bf16: bool = False, pure: bool = False
    ) -> None:
        self._restructures = config.kernels != "off"
        self._bf16 = bf16
        library = _library(with_plugin)
        # Eigen's bf16 kernels are far slower than rounding around its fp32 ones.
        self._bf16_kernels = config.fast_bf16 and library != "eigen"
        self._onednn = not bf16 and config.avx2 and library == "eigen" and _few_inter_op_threads()
        # Should this fused kernel ever fail, only a pure function can be run again without it.
        self._onednn_depthwise = pure and self._onednn
        # oneDNN's AVX-512 kernels have not been compared with Eigen's.
        self._onednn_gradients = self._onednn and self._restructures and not config.avx512
        self._onednn_matmuls = self._onednn_gradients and onednn.IS_TESTED
        self._dispatcher = dispatcher(config, with_plugin, swaps_gradients=not self._onednn_matmuls)
        self.done: list[str] = []

    def _changes(self, graph: Graph) -> bool:
        before = len(self.done)
        self.rewrite(graph)
        return len(self.done) > before

    def rewrite_locally(self, graph: Graph, nodes: Sequence[Node], *, whole: bool = False) -> None:
        """Unless `whole`, every node keeps its value, so it may be fetched or fed."""
        known = set(graph.nodes)
        self.done += edit_callees(graph, nodes, self._changes)
        log.has_lowered |= self._bf16 and any(node.op in HEAVY for node in nodes)
        if self._bf16 and self._bf16_kernels:
            self.done += mixed_precision.lower_to_bf16(
                graph, nodes, between=whole, library=self._dispatcher.engine
            )
        elif self._bf16:
            self.done += mixed_precision.round_to_bf16(graph, nodes)

        def with_added() -> list[Node]:
            return [*nodes, *(node for name, node in graph.nodes.items() if name not in known)]

        self.done += matmuls.reroute(graph, with_added(), self._dispatcher)
        if self._onednn_matmuls:
            self.done += onednn_matmuls.reroute(graph, with_added())

    def rewrite(self, graph: Graph) -> None:
        self.done += grouped.lower(graph)
        if self._restructures or graph.frozen:
            self.done += gathers.share_reads(graph)
            self.done += convolutions.fold(
                graph, frozen=bool(graph.frozen), onednn_depthwise=self._onednn_depthwise
            )
            self.done += broadcasts.sink(graph)
            graph.prune()
        if self._onednn_gradients:
            self.done += onednn.reroute(graph)
        self.rewrite_locally(graph, list(graph.nodes.values()), whole=True)
        graph.prune()
