"""Runs a function by the candidates that have been kept, and recovers when one fails."""

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .. import compat, weights
from ..engines.contract import Engine
from ..events import brief, log, subject_of
from ..graph import effects
from ..graph.analysis import HEAVY
from ..graph.effects import Access
from ..graph.traced import Traced
from .candidate import Candidate, Held, Shapes, label


def watchable(traced: Traced, args: Sequence[Any]) -> dict[int, Any]:
    """The variables that the function only reads, and whose writes will be seen."""
    read = {at: args[at] for at in traced.variables if traced.access[at] == Access.READ}
    return weights.watchable(read, (args[at] for at in traced.written))


class Runner:
    def __init__(self, traced: Traced, starters: Sequence[Engine], args: Sequence[Any]) -> None:
        self._traced, self._starters = traced, starters
        self.subject = subject_of(traced.name)
        self._pure = effects.is_pure(traced.ops)
        # The newest first.
        self.kept: list[Candidate] = []
        self.first = self._start(args, freeze=not effects.kernel_state(traced.ops))

    def _as_traced(self) -> Candidate:
        return Candidate(self._starters[-1], self._traced.original, None, None)

    def _start(self, args: Sequence[Any], *, freeze: bool) -> Candidate:
        if HEAVY.isdisjoint(self._traced.ops):
            return self._as_traced()
        try:
            graph = self._traced.graph()
            for engine in self._starters:
                if reason := engine.refusal(graph):
                    log.add("refused", self.subject, f"not on {engine.name}: {reason}")
                    continue
                handles = watchable(self._traced, args) if freeze and engine.holds_weights else {}
                held = Held(handles) if handles else None
                graph.fixed = {graph.args[at] for at in handles}
                return Candidate(engine, engine.build(graph, args), None, held)
        except Exception as error:
            log.add("failed", self.subject, f"runs unchanged, after {brief(error)}")
        return self._as_traced()

    def best(self, shapes: Shapes) -> Candidate:
        for candidate in self.kept:
            if candidate.shapes is None or candidate.shapes == shapes:
                return candidate
        return self.first

    def keep(self, winner: Candidate) -> None:
        """What it replaces stays for when its weights change, unless that holds weights too."""
        others = (c for c in self.kept if not (c.held and winner.shapes in (None, c.shapes)))
        self.kept = [winner, *others]

    def drop(self, candidate: Candidate, args: Sequence[Any]) -> None:
        if candidate is self.first:
            self.first = self._start(args, freeze=False) if candidate.held else self._as_traced()
        self.kept = [each for each in self.kept if each is not candidate]

    def reference(self, args: Sequence[Any]) -> list[Any]:
        """What new builds are verified against. TensorFlow has set it up already."""
        first = self.first
        outputs = None if first.held else first.executable(args)
        return self._traced.original(args) if outputs is None else outputs

    def is_reference(self, candidate: Candidate) -> bool:
        """Whether the results of its call can spare a verification from running TensorFlow."""
        return self._pure and candidate is self.first and not candidate.held

    def _recover(self, candidate: Candidate, error: Exception, args: Sequence[Any]) -> list[Any]:
        """Runs the original, if what failed cannot have changed anything."""
        if isinstance(error, tf.errors.OpError):
            never_started = not candidate.has_run and "{{node" not in error.message
            if candidate.executable is self._traced.original or not (self._pure or never_started):
                raise error
        outputs = self._traced.original(args)
        log.add("failed", self.subject, f"{label(candidate.engine)} dropped, after {brief(error)}")
        candidate.held, candidate.executable = None, lambda args: None
        self.drop(candidate, args)
        return outputs

    def run(self, candidate: Candidate, args: Sequence[Any]) -> list[Any]:
        try:
            outputs = candidate(args)
        except Exception as error:
            failure = error
        else:
            candidate.has_run = True
            if outputs is not None:
                return outputs
            if candidate is self.first:
                return self._traced.original(args)
            if self.first.held and self.first.held.is_stale(args):
                self.drop(self.first, args)
            return self.run(self.first, args)
        try:
            return self._recover(candidate, failure, args)
        except tf.errors.OpError as error:
            # With the traced function's name, TensorFlow can add the program's own stack trace.
            setattr(error, compat.ERROR_MESSAGE, re.sub(r"_zentf\d+\b", "", error.message))
            raise
