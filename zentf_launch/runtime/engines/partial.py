"""For an engine that runs only some ops: its body, with TensorFlow before and after."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..config import Config
from ..events import log, subject_of
from ..graph import effects, split
from ..graph.editable import Graph
from ..graph.emit import Registered
from ..graph.rewriting import Rewriter
from .contract import Executable, Refusal


class PartialEngine(ABC):
    @abstractmethod
    def body(self, graph: Graph) -> set[str]:
        """The nodes that it would run. Raises `Refusal`."""

    def refusal(self, graph: Graph) -> str | None:
        try:
            self.body(graph)
        except Refusal as reason:
            return str(reason)
        return None


def main_obstacle(graph: Graph, obstacles: Mapping[str, str]) -> str:
    """The first, with the line that made it."""
    node = next(node for node in graph.nodes.values() if node.name in obstacles)
    line = graph.line_of(node)
    return obstacles[node.name] + (f" ({line})" if line else "")


def note_declined(name: str, failure: str) -> None:
    log.add("info", subject_of(name), f"TensorFlow ran a call in which {failure}")


def build_around(
    graph: Graph,
    args: Sequence[Any],
    body: set[str],
    build_body: Callable[[Graph, Sequence[Any]], Executable],
    config: Config,
    precision: str,
) -> Executable:
    cut = split.split(graph, body)
    if split.cannot_cross(cut):
        raise Refusal("a tensor list or a handle would have to leave TensorFlow")

    def in_tensorflow(part: Graph) -> Registered:
        part = part.copy()
        part.fixed = set()
        Rewriter(config, with_plugin=False, bf16=precision == "bf16").rewrite(part)
        return Registered(part, past_plugin=config.plugin_active)

    prologue, epilogue = (
        part and in_tensorflow(part.graph) for part in (cut.prologue, cut.epilogue)
    )
    values, spare = list(args), None
    if cut.prologue and prologue:
        values += prologue([values[at] for at in cut.prologue.takes])
        # Once the prologue has had its effects, it is too late to hand over the whole call.
        if not effects.is_pure(cut.prologue.graph.op_types()):
            spare = in_tensorflow(cut.body.graph)
    engine = build_body(cut.body.graph, [values[at] for at in cut.body.takes])

    def with_spare(args: Sequence[Any]) -> list[Any] | None:
        outputs = engine(args)
        return spare(args) if spare and outputs is None else outputs

    return split.joined(cut, prologue, with_spare if spare else engine, epilogue)
