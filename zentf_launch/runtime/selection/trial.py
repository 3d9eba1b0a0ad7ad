"""One build on its way to a race."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..engines.contract import Executable, Refusal
from ..graph.editable import Graph
from ..graph.traced import Traced
from . import verify
from .candidate import Candidate, Shapes
from .race import Race
from .schedule import Prospect

# A guard may decline the very call that was to verify a build.
_MOST_VERIFICATIONS = 8


class Wrong(Exception):
    """The message says by how much."""


def _fix_shapes(graph: Graph, args: Sequence[Any], positions: Sequence[int]) -> None:
    for at in positions:
        node = graph.nodes[graph.args[at]]
        node.proto.attr["shape"].shape.CopyFrom(args[at].shape.as_proto())
        node.tensors = [tf.TensorSpec(args[at].shape, args[at].dtype)]


class Trial:
    def __init__(self, traced: Traced, prospect: Prospect, shapes: Shapes, spent: float) -> None:
        self._traced, self.prospect, self.shapes, self.began = traced, prospect, shapes, spent
        self.held = prospect.held
        self.candidate: Candidate | None = None
        self.race: Race | None = None
        self._verifications = 0

    def covers(self, shapes: Shapes) -> bool:
        return self.shapes is None or self.shapes == shapes

    def snapshot(self, args: Sequence[Any], results: list[Any] | None = None) -> verify.Snapshot:
        """Held weights need no copy: a write to one ends the trial anyway."""
        held = set(self.prospect.holds)
        variables = {at: spec for at, spec in self._traced.variables.items() if at not in held}
        return verify.Snapshot(args, variables, results)

    def build(self, snapshot: verify.Snapshot) -> None:
        if self.candidate is None:
            graph, args, engine = self._traced.graph(), snapshot.args(), self.prospect.engine
            graph.fixed = {graph.args[at] for at in self.prospect.holds}
            if self.shapes is not None:
                _fix_shapes(graph, args, self._traced.open_shapes)
            self.candidate = Candidate(engine, engine.build(graph, args), self.shapes, self.held)

    def verify(self, snapshot: verify.Snapshot, reference: Executable, precision: str) -> bool:
        """False if it needs another call's arguments. Raises `Wrong` or `Refusal`."""
        assert self.candidate
        written = self._traced.written
        error = verify.error_of(self.candidate.executable, reference, snapshot, written, precision)
        self._verifications += 1
        if error is None and self._verifications >= _MOST_VERIFICATIONS:
            raise Refusal("its guards decline every call")
        if error is not None and (complaint := verify.complaint(error, precision)):
            raise Wrong(complaint)
        return error is not None
