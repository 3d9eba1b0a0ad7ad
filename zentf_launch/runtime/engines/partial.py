"""For an engine that runs only some ops: its body, with TensorFlow before and after."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ..config import Config
from ..events import log, subject_of
from ..graph import effects, split
from ..graph.editable import Graph
from ..graph.emit import Registered
from ..graph.rewriting import Rewriter
from ..precision import Precision
from . import inner_sizes
from .contract import Executable, Plan, Refusal, Request


class PartialEngine(ABC):
    """Plans and builds around the part of a graph that a subclass can run."""

    name: str
    # Whether a build holds the weights that it reads.
    freezes = False

    def __init__(self, config: Config) -> None:
        self._config = config

    @abstractmethod
    def body(self, graph: Graph, precision: Precision, args: Sequence[Any] = ()) -> set[str]:
        """The nodes that it would run. Raises `Refusal`."""

    @abstractmethod
    def offer(self, graph: Graph, request: Request) -> Plan:
        """`graph.frozen` is what the body would hold."""

    @abstractmethod
    def build_body(self, body: Graph, precision: Precision, args: Sequence[Any]) -> Executable: ...

    def plan(self, graph: Graph, request: Request) -> Plan | Refusal:
        graph = graph.freezing(request.freezable if self.freezes else ())
        try:
            body = self.body(graph, request.precision)
        except Refusal as refusal:
            return refusal
        return self.offer(graph.freezing(graph.frozen & graph.ancestors(body)), request)

    def _in_tensorflow(self, part: Graph, precision: Precision) -> Registered:
        part = part.copy().freezing(())
        Rewriter(self._config, with_plugin=False, bf16=precision.is_lowered).rewrite(part)
        return Registered(part, bypass_plugin=self._config.plugin_active)

    def build(self, graph: Graph, plan: Plan, args: Sequence[Any]) -> Executable:
        cut = split.split(graph, self.body(graph, plan.precision, args))
        if split.cannot_cross(cut):
            raise Refusal("a tensor list or a handle would have to leave TensorFlow")
        prologue, epilogue = (
            part and self._in_tensorflow(part.graph, plan.precision)
            for part in (cut.prologue, cut.epilogue)
        )
        values, spare = list(args), None
        if cut.prologue and prologue:
            values += prologue([values[at] for at in cut.prologue.takes])
            # Once the prologue has had its effects, it is too late to hand over the whole call.
            if not effects.is_pure(cut.prologue.graph.op_types()):
                spare = self._in_tensorflow(cut.body.graph, plan.precision)
        guard = inner_sizes.guard_for(cut, len(args)) if plan.takes_open_sizes else None
        inputs = [values[at] for at in cut.body.takes]
        engine = self.build_body(cut.body.graph, plan.precision, inputs)

        def run_body(args: Sequence[Any]) -> list[Any] | None:
            outputs = engine(args) if guard is None or guard.holds(args) else None
            return spare(args) if spare and outputs is None else outputs

        return split.joined(cut, prologue, run_body if spare or guard else engine, epilogue)


def main_obstacle(graph: Graph, obstacles: Mapping[str, str]) -> str:
    """The first, with the line that made it."""
    node = next(node for node in graph.nodes.values() if node.name in obstacles)
    line = graph.line_of(node)
    return obstacles[node.name] + (f" ({line})" if line else "")


def note_declined(name: str, failure: str) -> None:
    log.add("info", subject_of(name), f"TensorFlow ran a call in which {failure}")
