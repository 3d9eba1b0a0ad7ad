"""The trace of a step: one graph, with Python's own arithmetic and writes around it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ...assumptions.precision import Precision
from ...assumptions.sizes import Sizes
from ...process.interrupts import contained
from ..python import streams
from ..python.effects import Effects, read_back
from ..python.host_values import Unsuited, is_host_data
from ..python.record import Record
from ..refusals import Refused, Unmodelled, Untraceable
from ..results import containers_in, outline_of
from ..trace import Trace
from .call import StepCall


class StepTrace(Trace):
    """Its results are what the step returns, and then the values that it writes."""

    def __init__(
        self, name: str, call: StepCall, returned: Any, record: Record, sizes: Sizes
    ) -> None:
        eager = record.effects
        assert eager
        self._writes = [write for write, _ in eager.writes.values()]
        self.generators = list(eager.generators.values())
        given = set(map(id, containers_in((call.args, call.kwargs, call.state))))
        if any(id(write.place.storage) in given for write in self._writes):
            raise Untraceable("it changes a container that it is given too")
        self._effects = traced = Effects({})
        self._is_atomic = bool(self._writes or self.generators)
        results = returned, tuple(value for _, value in eager.writes.values())
        with streams.rewound(*self._streams(call)):
            super().__init__(name, call, results, record, sizes)
        hosts = traced.hosts
        assert hosts
        self._effects, self._program = None, hosts.program
        is_alike = list(traced.writes) == list(eager.writes) and traced.draws == eager.draws
        if traced.new_state or not is_alike:
            what = "it writes or draws in another way when traced"
            raise Refused(Unmodelled("divergence", what), may_pass=False)
        places = {id(each): at - len(self.captures) for at, each in enumerate(self.captures)}
        self._inputs = [
            (places[id(capture)], slot)
            for capture, slot in zip(hosts.captures, hosts.program.inputs, strict=True)
        ]
        self._reads_what_it_writes = any(x.address in eager.writes for x in call.places)

    def _streams(self, call: StepCall) -> tuple[list[Any], list[Any]]:
        before = {id(generator): state for generator, state in call.streams}
        return self.generators, [before[id(each)] for each in self.generators]

    def _given_containers(self, call: Any) -> list[Any]:
        return containers_in((call.args, *call.kwargs.values(), *call.state))

    def _traced(self, call: Any, placeholders: Sequence[Any]) -> list[Any]:
        effects = self._effects
        assert effects and effects.hosts
        hosts = effects.hosts
        args, kwargs, effects.state = call.standing_in(placeholders, hosts)
        given = args, kwargs, list(effects.state.values())
        before = outline_of(given), tf.nest.flatten(given)
        results = call.owner(*args, **kwargs), tuple(x for _, x in effects.writes.values())
        # A write of a changing number may have left the eager call's arguments as they were.
        is_alike = outline_of(given) == before[0]
        if not (is_alike and all(map(operator.is_, tf.nest.flatten(given), before[1]))):
            raise Untraceable("it edits its arguments")
        return [*self._results.outputs_among(results, placeholders), *hosts.tensors]

    def _prepared(self, call: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
        values = self._program.before(call.hosted)
        args = self._arguments(call.tensors)
        for at, slot in self._inputs:
            args[at] = values[slot]

        def packed(outputs: list[Any], *, is_live: bool = False) -> Any:
            if is_live and self._reads_what_it_writes:
                self._catch_up(call, values)
            own = len(outputs) - len(self._program.outputs)
            self._program.after(values, outputs[own:])
            return self._results.packed(outputs[:own], call.tensors, values)

        return args, packed

    def _catch_up(self, call: StepCall, values: list[Any]) -> None:
        """Another thread may have counted on while the graph ran, and must not lose its count."""
        pairs = zip(call.places, call.state, strict=True)
        if any(is_host_data(old) and place.read() is not old for place, old in pairs):
            with contained():
                now = StepCall(call.owner, call.args, call.kwargs, lambda _: call.shape)
                if now.kind == call.kind:
                    self._program.update(values, now.hosted)

    def __call__(self, call: Any) -> Any:
        """Raises `Unsuited` or `Undifferentiable` with all as it was."""
        states = list(map(streams.state_of, self.generators))
        try:
            args, packed = self._prepared(call)
            outputs = self._run(args)
        except Exception as error:
            if isinstance(error, Unsuited) or self.has_changed_nothing(error):
                streams.rewind(self.generators, states)
            raise
        returned, written = packed(outputs, is_live=True)  # type: ignore[call-arg]
        for write, value in zip(self._writes, written, strict=True):
            write(value)
        return returned

    @property
    def can_be_undone(self) -> bool:
        return not self._writes

    def undo(self, call: Any, before: Mapping[int, Any]) -> None:
        super().undo(call, before)
        streams.rewind(*self._streams(call))

    def _comparable(self, results: Any) -> Any:
        """An object may have put a list that it was given into a class of its own."""
        return results[0], tf.nest.flatten(results[1])

    def error_against(
        self, call: Any, wanted: Any, before: Mapping[int, Any], precision: Precision
    ) -> float | None:
        with streams.rewound(*self._streams(call)):
            try:
                return super().error_against(
                    call, (wanted, read_back(self._writes)), before, precision
                )
            except Unsuited:
                return None

    def suits(self, call: StepCall) -> bool:
        """Whether the step's Python would go the way that was traced. It changes nothing."""
        with streams.rewound(self.generators, list(map(streams.state_of, self.generators))):
            try:
                self._program.before(call.hosted)
            except Unsuited:
                return False
        return True
