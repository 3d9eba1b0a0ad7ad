"""One kind of `Session.run` as a controller's target. The session itself is its reference.

An engine cannot read a session's variables, so it is built on copies. Any run that might write one
drops the build.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.engine_table import ENGINES
from ..assumptions.guards import Guard
from ..compat import core
from ..compat.tensors import tensor_of
from ..config import Config
from ..engines import Lineup, lineup
from ..engines.contract import Offer
from ..graph.effects import Access
from ..graph.pruned import Pruned
from ..graph.traced import Traced
from ..process.interrupts import contained
from ..process.memory import Memory
from ..reporting.usage import Standing
from ..selection.controller import Controller
from ..selection.dispatch import Runner
from ..selection.verdicts import Recipe
from ..selection.verify import Comparison, empty_variable
from ..state import here
from .function import FunctionTarget

# Runs the session with these values for the feeds, and returns these tensors' values.
RunSession = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


@contextlib.contextmanager
def as_tensorflow_2() -> Iterator[None]:
    """For this thread alone. The engines' code runs eager ops, and takes sizes for integers."""
    before, here.has_integer_sizes = here.has_integer_sizes, True
    try:
        with core.context.eager_mode():
            yield
    finally:
        here.has_integer_sizes = before


class Writes:
    """The runs of one session that may have changed a variable."""

    def __init__(self) -> None:
        self._tickets, self.latest, self.running = itertools.count(1), 0, set[int]()

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        ticket = next(self._tickets)
        try:
            self.running.add(ticket)
            self.latest = ticket
            yield
        finally:
            self.latest = next(self._tickets)
            self.running.discard(ticket)


class Unwritten:
    """Guards the copies of a session's variables."""

    def __init__(self, writes: Writes) -> None:
        self._writes, self._seen = writes, writes.latest

    def holds(self, call: Any) -> bool:
        return self._writes.latest == self._seen and not self._writes.running

    def why(self) -> str:
        return "another run of the session may have changed a weight"


class SessionTarget(FunctionTarget):
    """A run, seen as a function whose variables are empty until a build needs them."""

    def __init__(
        self, traced: Traced, config: Config, standing: Standing, session: "SessionRun"
    ) -> None:
        every, others = lineup(config), {row.name for row in ENGINES}
        challengers = [each for each in every.challengers if each[0] in others]
        super().__init__(traced, Lineup((), every.forced, challengers), config, standing)
        self._session = session
        # Made before the variables were last copied, so that it misses no write.
        self._copied: Unwritten | None = None

    def _freezable(self, graph: Any, call: Sequence[Any]) -> frozenset[str]:
        return frozenset(graph.variables)

    def _offers(self, *args: Any, **kwargs: Any) -> list[Offer]:
        """Only a build that holds the weights waits for them to stay still."""
        with as_tensorflow_2():
            found = super()._offers(*args, **kwargs)
        copies = self._session.memory
        return [
            offer._replace(memory=offer.memory.plus(copies))
            for offer in found
            if offer.frozen or not self._traced.variables
        ]

    def guards(self, offer: Offer, call: Sequence[Any]) -> Sequence[Guard]:
        return [Unwritten(self._session.writes)] if offer.frozen else []

    def sample(self, call: Sequence[Any], offer: Offer, *, to_build: bool) -> Comparison | None:
        if to_build and offer.frozen and not (self._copied and self._copied.holds(None)):
            guard = Unwritten(self._session.writes)
            if not self._session.copy_variables():
                return None
            self._copied = guard
        return super().sample(call, offer, to_build=to_build)

    def build(self, offer: Offer, recipe: Recipe, sample: Comparison) -> Runner:
        copied = self._copied
        with as_tensorflow_2():
            runner = super().build(offer, recipe, sample)
        runner.guards = (copied,) if copied else ()
        return runner

    def verify(self, runner: Runner, sample: Comparison) -> bool:
        with as_tensorflow_2():
            return super().verify(runner, sample)


class SessionRun:
    """Takes the arrays that are fed, and returns those that are fetched."""

    def __init__(self, pruned: Pruned, run: RunSession, writes: Writes, config: Config) -> None:
        self._pruned, self._run, self.writes = pruned, run, writes
        self.standing = Standing("Session.run")
        self._controller: Controller | None = None
        held = [tf.TensorSpec(x.shape, x.dtype.base_dtype) for x in pruned.readers]
        size = sum(x.shape.num_elements() * x.dtype.size for x in held)
        self.memory, count = Memory(size, size), len(pruned.feeds)
        variables = dict(enumerate(held, count))
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in pruned.feeds]

        def original(args: Sequence[Any]) -> list[Any]:
            arrays = [np.asarray(core.array_of(x)) for x in args[:count]]
            return [tensor_of(np.asarray(x)) for x in run(arrays, pruned.fetches)]

        traced = Traced(
            "Session.run",
            original,
            pruned.ops,
            pruned.size,
            specs + [tf.TensorSpec((), tf.resource)] * len(held),
            variables,
            dict.fromkeys(variables, Access.READ),
            pruned.graph,
            pruned.fingerprint,
        )
        config = replace(config, int8_tolerance=None)
        self._target = SessionTarget(traced, config, self.standing, self)
        with as_tensorflow_2():
            self._handles = [empty_variable(each) for each in held]

    def copy_variables(self) -> bool:
        with contained():
            if not self._pruned.is_held_by_a_dataset:
                values = self._run((), self._pruned.readers)
                for handle in self._handles:
                    value = tensor_of(np.asarray(values.pop(0)))
                    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
                return True
        return False

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        with as_tensorflow_2():
            args = [*map(tensor_of, arrays), *self._handles]
            self._controller = self._controller or Controller(self._target, args)
            return [each.numpy() for each in self._controller(args)]
