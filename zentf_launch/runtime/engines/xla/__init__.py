"""XLA: compiles a graph for one set of shapes, and fuses its small ops."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...assumptions.precision import Precision
from ...compat import core
from ...events import brief, log, subject_of
from ...graph import analysis, costs, eager_origin, effects, split
from ...graph.editable import Graph, Ref
from ...graph.emit import Registered
from ...graph.passes import checks, mixed_precision
from ...process.memory import Memory
from ..contract import Executable, Offer, Refusal, Terms
from ..partial import PartialEngine, main_obstacle, note_declined
from . import repairs, vetting
from .compiling import compile_by_calling
from .invariants import Invariants
from .ops import CHECKS, ROW_LOOKUP

# The compiler's code and heap, and the stacks of the dozen threads that it starts.
_FIRST_MEMORY = Memory(130e6, 350e6)
_BYTES_FOR_EACH_NODE = 60e3
_FUSED_CHECKS = dict.fromkeys(vetting.FUSED_ACTIVATIONS, checks.no_nan(0))


def _row(x: Any, at: Any) -> Any:
    return tf.gather(x, at[0])


def _gather_rows(graph: Graph) -> list[tuple[str, Ref]]:
    """XLA would compile `x[i]` again for each index. Returns the checks."""
    varying, tests = analysis.varying(graph, graph.args), []
    for node in graph.find("StridedSlice"):
        if node.inputs[1][0] in varying and vetting.is_row_lookup(graph, node):
            tests.append((ROW_LOOKUP.failure, checks.condition(graph, node, ROW_LOOKUP)))
            row = graph.expand(node, _row, _row, node.inputs[:2])
            graph.become(node, "Identity", [row], T=node.attr("T"))
    return tests


class _Compiled:
    """A body that XLA has compiled for the shapes of `args`."""

    def __init__(self, graph: Graph, args: Sequence[Any], bf16: bool) -> None:
        invariants = Invariants(graph, args)
        tests = [
            *checks.conditions(graph, list(graph.nodes.values()), CHECKS),
            *_gather_rows(graph),
            *checks.conditions(graph, vetting.fused_activations(graph), _FUSED_CHECKS),
        ]
        if bf16:
            mixed_precision.lower_to_bf16(graph, list(graph.nodes.values()), between=True)
        repairs.repair(graph, invariants, is_eager=eager_origin.is_marked(graph.name))
        self._name, self._failures = graph.name, checks.add_check_results(graph, tests)
        graph.prune()
        self._function = Registered(graph, xla=True)
        self._shapes = [
            (at, core.shape_of(args[at]))
            for at, name in enumerate(graph.args)
            if name not in graph.variables and not graph.spec((name, 0)).shape.is_fully_defined()
        ]
        try:
            compile_by_calling(self._function, args)
        except tf.errors.OpError as error:
            raise Refusal(brief(error)) from None

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        for at, shape in self._shapes:
            if core.shape_of(args[at]) != shape:
                return None
        try:
            outputs = self._function(args)
        except tf.errors.OpError as error:
            # XLA writes variables only once it has succeeded.
            log.add("info", subject_of(self._name), f"TensorFlow ran a call after {brief(error)}")
            return None
        if self._failures and not (passed := core.array_of(outputs.pop())).all():
            note_declined(self._name, self._failures[passed.argmin()])
            return None
        return outputs


class Xla(PartialEngine):
    """Takes inference and training, loops included."""

    name = "xla"

    def body(self, graph: Graph, precision: Precision, args: Sequence[Any] = ()) -> set[str]:
        if forbidden := vetting.is_forbidden(graph):
            raise Refusal(forbidden)
        if self._config.jit == "auto" and vetting.has_slow_convolutions(graph):
            raise Refusal("it is heavy in convolutions")
        obstacles, work = vetting.obstacles(graph), analysis.work(graph)
        body = split.heaviest_body(graph, graph.nodes.keys() - obstacles.keys(), work)
        if 2 * sum(work.get(name, 0) for name in body) <= sum(work.values()):
            raise Refusal(main_obstacle(graph, obstacles) if obstacles else "it computes nothing")
        return body

    def estimate(self, graph: Graph, terms: Terms) -> Offer:
        flows = graph.find(*effects.CONTROL_FLOW)
        callees = effects.with_callees(each for flow in flows for each in graph.callees(flow))
        nodes = len(graph.nodes) + sum(len(each.cached_definition.node_def) for each in callees)
        # XLA writes a variable's new value beside its old one.
        size = _BYTES_FOR_EACH_NODE * nodes + costs.bytes_of(graph, graph.written)
        return Offer(
            self.name,
            terms.precision,
            seconds=0.4 + 0.003 * nodes,
            chance=0.6,
            # XLA's matmuls are no faster than TensorFlow's.
            share=0.03 + 0.42 * (1 - terms.saturation),
            memory=Memory(size, size),
            first_memory=_FIRST_MEMORY,
            takes_open_sizes=False,
            holds_up_exit=True,
        )

    def build_body(self, body: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        return _Compiled(body, args, offer.precision.is_bf16)


ENGINE = Xla
