"""For an engine that runs only some ops: its body, with TensorFlow before and after."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ..assumptions.precision import Precision
from ..config import Config
from ..events import log, subject_of
from ..graph import effects, split
from ..graph.editable import Graph
from ..graph.emit import Registered
from ..graph.rewriting import Rewriter
from . import inner_sizes
from .contract import Executable, Offer, Refusal, Terms


class OuterParts:
    """The parts of a function that TensorFlow runs before and after an engine's body."""

    def __init__(self, cut: split.Split, offer: Offer, args: Sequence[Any], config: Config) -> None:
        def in_tensorflow(part: Graph) -> Registered:
            part = part.copy().freezing(())
            Rewriter(config, with_plugin=False, bf16=offer.precision.is_bf16).rewrite(part)
            return Registered(part, bypass_plugin=config.plugin_active)

        if split.cannot_cross(cut):
            raise Refusal("a tensor list or a handle would have to leave TensorFlow")
        self._cut, self.body = cut, cut.body.graph
        self._prologue, self._epilogue = (
            part and in_tensorflow(part.graph) for part in (cut.prologue, cut.epilogue)
        )
        # Once the prologue has had its effects, it is too late to hand over the whole call.
        has_effects = cut.prologue and not effects.is_pure(cut.prologue.graph.op_types())
        self._spare = in_tensorflow(self.body) if has_effects else None
        self._guard = inner_sizes.guard_for(cut, len(args)) if offer.takes_open_sizes else None
        self.first_inputs = self.inputs(args)

    def inputs(self, args: Sequence[Any]) -> list[Any]:
        """What the body is given in this call. It runs the prologue."""
        values = list(args)
        if self._cut.prologue and self._prologue:
            values += self._prologue([values[at] for at in self._cut.prologue.takes])
        return [values[at] for at in self._cut.body.takes]

    def pure_prologue(self, args: Sequence[Any]) -> tuple[Graph, list[Any]] | None:
        """With what it is given in this call."""
        if not (part := self._cut.prologue) or self._spare:
            return None
        return part.graph.copy(), [args[at] for at in part.takes]

    def around(self, engine: Executable, first: Executable | None = None) -> Executable:
        """`first` runs the prologue in TensorFlow's place, unless it declines."""
        guard, spare, prologue = self._guard, self._spare, self._prologue

        def run_prologue(args: Sequence[Any]) -> Any:
            return (first and first(args)) or (prologue and prologue(args))

        def run_body(args: Sequence[Any]) -> list[Any] | None:
            outputs = engine(args) if guard is None or guard.holds(args) else None
            return spare(args) if spare and outputs is None else outputs

        body = run_body if spare or guard else engine
        return split.joined(self._cut, run_prologue if first else prologue, body, self._epilogue)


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
    def estimate(self, graph: Graph, terms: Terms) -> Offer:
        """`graph.frozen` is what the body would hold."""

    @abstractmethod
    def build_body(self, body: Graph, offer: Offer, args: Sequence[Any]) -> Executable: ...

    def build_prologue(self, part: Graph, offer: Offer, args: Sequence[Any]) -> Executable | None:
        """None leaves it to TensorFlow."""
        return None

    def offer(self, graph: Graph, terms: Terms) -> Offer | Refusal:
        graph = graph.freezing(terms.freezable if self.freezes else ())
        try:
            body = self.body(graph, terms.precision)
        except Refusal as refusal:
            return refusal
        return self.estimate(graph.freezing(graph.frozen & graph.ancestors(body)), terms)

    def outer_parts(self, graph: Graph, offer: Offer, args: Sequence[Any]) -> OuterParts:
        cut = split.split(graph, self.body(graph, offer.precision, args))
        return OuterParts(cut, offer, args, self._config)

    def build(self, graph: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        parts = self.outer_parts(graph, offer, args)
        body = self.build_body(parts.body, offer, parts.first_inputs)
        prologue = parts.pure_prologue(args)
        return parts.around(body, prologue and self.build_prologue(prologue[0], offer, prologue[1]))


def main_obstacle(graph: Graph, obstacles: Mapping[str, str]) -> str:
    """The first, with the line that made it."""
    node = next(node for node in graph.nodes.values() if node.name in obstacles)
    line = graph.line_of(node)
    return obstacles[node.name] + (f" ({line})" if line else "")


def note_declined(name: str, failure: str) -> None:
    log.add("info", subject_of(name), f"TensorFlow ran a call in which {failure}")
