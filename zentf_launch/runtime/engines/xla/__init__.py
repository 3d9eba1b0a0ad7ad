"""XLA: compiles a graph for one set of shapes, and fuses its small ops."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ... import compat
from ...config import Config
from ...events import brief, log, subject_of
from ...graph import analysis, effects, split
from ...graph.editable import Graph, Ref
from ...graph.emit import Registered
from ...graph.passes import guards, mixed_precision
from ..contract import Executable, Refusal
from ..partial import PartialEngine, build_around, main_obstacle, note_declined
from . import repairs, vetting
from .invariants import Invariants
from .ops import GUARDS, ROW_LOOKUP


def _row(x: Any, at: Any) -> Any:
    return tf.gather(x, at[0])


def _gather_rows(graph: Graph) -> list[tuple[str, Ref]]:
    """XLA would compile `x[i]` again for each index. Returns the guards."""
    varying, tests = analysis.varying(graph, graph.args), []
    for node in graph.find("StridedSlice"):
        if node.inputs[1][0] in varying and vetting.is_row_lookup(graph, node):
            tests.append((ROW_LOOKUP.failure, guards.condition(graph, node, ROW_LOOKUP)))
            row = graph.expand(node, _row, _row, node.inputs[:2])
            graph.become(node, "Identity", [row], T=node.attr("T"))
    return tests


class _Compiled:
    def __init__(self, graph: Graph, args: Sequence[Any], bf16: bool) -> None:
        invariants = Invariants(graph, args)
        tests = [
            *guards.conditions(graph, list(graph.nodes.values()), GUARDS),
            *_gather_rows(graph),
        ]
        if bf16:
            mixed_precision.lower_to_bf16(graph, list(graph.nodes.values()), between=True)
        repairs.repair(graph, invariants)
        self._name, self._failures = graph.name, guards.add_verdict(graph, tests)
        graph.prune()
        self._function = Registered(graph, xla=True)
        self._shapes = [
            (at, compat.shape_of(args[at]))
            for at, name in enumerate(graph.args)
            if name not in graph.variables and not graph.spec((name, 0)).shape.is_fully_defined()
        ]
        try:
            self._function(args)
        except tf.errors.OpError as error:
            raise Refusal(brief(error)) from None

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        for at, shape in self._shapes:
            if compat.shape_of(args[at]) != shape:
                return None
        try:
            outputs = self._function(args)
        except tf.errors.OpError as error:
            # XLA writes variables only once it has succeeded.
            log.add("info", subject_of(self._name), f"TensorFlow ran a call after {brief(error)}")
            return None
        if self._failures and not (verdicts := compat.array_of(outputs.pop())).all():
            note_declined(self._name, self._failures[verdicts.argmin()])
            return None
        return outputs


class Xla(PartialEngine):
    name = "xla"
    any_shape, one_shape, holds_weights, gains_on_products = False, True, False, False

    def __init__(self, config: Config, precision: str) -> None:
        self._config, self.precision = config, precision

    def body(self, graph: Graph) -> set[str]:
        if forbidden := vetting.is_forbidden(graph):
            raise Refusal(forbidden)
        if self._config.jit == "auto" and vetting.has_slow_convolutions(graph):
            raise Refusal("it is heavy in convolutions")
        obstacles, work = vetting.obstacles(graph), analysis.work(graph)
        body = split.heaviest_body(graph, graph.nodes.keys() - obstacles.keys(), work)
        if 2 * sum(work.get(name, 0) for name in body) <= sum(work.values()):
            raise Refusal(main_obstacle(graph, obstacles) if obstacles else "it computes nothing")
        return body

    def build_seconds(self, graph: Graph) -> float:
        flows = graph.find(*effects.CONTROL_FLOW)
        callees = effects.with_callees(each for flow in flows for each in graph.callees(flow))
        nested = sum(len(each.cached_definition.node_def) for each in callees)
        return 0.4 + 0.003 * (len(graph.nodes) + nested)

    def build(self, graph: Graph, args: Sequence[Any]) -> Executable:
        def build_body(body: Graph, inputs: Sequence[Any]) -> Executable:
            return _Compiled(body, inputs, self.precision == "bf16")

        body = self.body(graph)
        return build_around(graph, args, body, build_body, self._config, self.precision)
