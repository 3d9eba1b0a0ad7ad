"""AMD's plugin: TensorFlow, with the plugin's graph rewrites and kernels."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...compat import core
from ...graph.editable import Graph
from ..contract import Executable, Offer, Refusal, Terms
from ..tensorflow import TensorFlow
from . import faults


class Zentf(TensorFlow):
    """Runs the graphs that the plugin has been proven on."""

    name = "zentf"
    with_plugin = True

    def offer(self, graph: Graph, terms: Terms) -> Offer | Refusal:
        fault = faults.fault_in(graph.operations(*faults.INSPECTED), graph.op_types())
        return Refusal(fault) if fault else super().offer(graph, terms)

    def build(self, graph: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        specs = enumerate(graph.spec((name, 0)) for name in graph.args)
        unsized = [
            at for at, x in specs if x.dtype != tf.resource and not x.shape.is_fully_defined()
        ]
        function = super().build(graph, offer, args)

        def unless_empty(args: Sequence[Any]) -> list[Any] | None:
            return function(args) if all(core.size_of(args[at]) for at in unsized) else None

        return unless_empty if unsized else function
