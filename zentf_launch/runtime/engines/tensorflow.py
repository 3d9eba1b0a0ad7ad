"""TensorFlow's own kernels, on a rewritten graph."""

from collections.abc import Sequence
from typing import Any

from ..config import Config
from ..events import log, subject_of
from ..graph import effects
from ..graph.editable import Graph
from ..graph.emit import Call, Registered
from ..graph.passes import freezing
from ..graph.rewriting import Rewriter, summary
from .contract import Executable, Refusal


class TensorFlow:
    name = "tensorflow"
    any_shape, one_shape, gains_on_products = True, False, True
    with_plugin = False

    def __init__(self, config: Config, precision: str) -> None:
        self._config, self.precision = config, precision
        self.holds_weights = config.frozen_weights
        self._past_plugin = config.plugin_active and not self.with_plugin

    def refusal(self, graph: Graph) -> str | None:
        return None

    def build_seconds(self, graph: Graph) -> float:
        return 0.1 + 0.0004 * len(graph.nodes)

    def _edit(self, graph: Graph) -> list[str]:
        rewriter = Rewriter(
            self._config,
            with_plugin=self.with_plugin,
            bf16=self.precision == "bf16",
            pure=effects.is_pure(graph.op_types()),
        )
        rewriter.rewrite(graph)
        return rewriter.done

    def build(self, graph: Graph, args: Sequence[Any]) -> Executable:
        edits = self._edit(graph)
        values = freezing.freeze(graph, args) if graph.fixed else []
        edits += ["value computed once from frozen weights"] * len(values)
        log.add("rewritten", subject_of(graph.name), summary(edits))
        if graph.whole and not edits:
            return Call(graph.name.encode(), len(graph.outputs), past_plugin=self._past_plugin)
        function = Registered(graph, past_plugin=self._past_plugin)
        return (lambda args: function([*args, *values])) if values else function


class AsTraced(TensorFlow):
    """The rules were measured on other machines, so a long run checks them on this one."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, "fp32")
        self.holds_weights = False

    def build_seconds(self, graph: Graph) -> float:
        return 200 * super().build_seconds(graph)

    def build(self, graph: Graph, args: Sequence[Any]) -> Executable:
        if not (graph.whole and self._edit(graph)):
            raise Refusal
        return Call(graph.name.encode(), len(graph.outputs), past_plugin=self._past_plugin)
