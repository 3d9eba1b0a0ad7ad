"""The calls of a step, of one kind, as a controller's target."""

import functools
from collections.abc import Iterable
from typing import Any

from ....shared.store import digest
from ...assumptions.sizes import Sizes, is_exact
from ...compat import keras_parts
from ...engines.contract import Offer
from ...selection import policy
from ...selection.audit import Audit, is_unseen
from ...selection.dispatch import Runner
from ...selection.recall import Identity
from ...selection.verdicts import Recipe, Verdict
from ..gradients import Undifferentiable
from ..python import streams
from ..python.effects import Effects
from ..python.host_values import Unsuited
from ..python.record import Record
from ..refusals import Untraceable
from ..target import ADDRESSES, EagerTarget, Observed
from ..trace import Trace
from .call import StepCall
from .trace import StepTrace

# After so many calls in a row whose numbers did not suit it, a trace is made anew.
_MOST_UNSUITED = 8


class _TracedStep:
    """Runs a trace in place of a step. It is also a guard, which fails once it suits no call."""

    def __init__(self, trace: Trace, layers: Iterable[Any]) -> None:
        self.trace, self._has_losses = trace, keras_parts.losses_probe(layers)
        self._unsuited = 0

    def __call__(self, call: StepCall) -> tuple[Any] | None:
        # An eager call clears the losses of earlier ones.
        if self._has_losses():
            return None
        try:
            results = self.trace(call)
        except Undifferentiable:
            return None
        except Unsuited:
            self._unsuited += 1
            return None
        self._unsuited = 0
        return (results,)

    def holds(self, call: StepCall) -> bool:
        return self._unsuited < _MOST_UNSUITED

    def why(self) -> str:
        return "a number that it looks at changed"


class StepTarget(EagerTarget):
    """`calls` is the `StepCalls` for the objects that the step is given."""

    def __init__(self, calls: Any, call: StepCall) -> None:
        super().__init__(calls, call)
        self._has_run, self._has_learnt = True, False
        self._is_hopeful = calls.is_promising

    def identity(self, call: Any) -> Identity:
        outline = repr((self.name, ADDRESSES.sub("", repr(call.kind))))
        return Identity(outline, functools.partial(digest, self._calls.outline))

    def first_offers(self, call: Any) -> list[Offer]:
        return [policy.trace_of_step(self._calls.ops)]

    def _effects(self, call: Any) -> Effects:
        return Effects(call.by_address(call.state))

    def _run_sample(self, call: Any) -> Any:
        generators = self._calls.generators
        with streams.seeded(generators):
            call.streams = [(each, streams.state_of(each)) for each in generators]
            return super()._run_sample(call)

    def _layers(self, call: Any, record: Record) -> list[Any]:
        return [x for _, x in record.reached.values.values() if keras_parts.is_layer(x)]

    def _new_trace(self, sample: Observed, record: Record, sizes: Sizes) -> Trace:
        assert isinstance(sample.call, StepCall)
        if record.idle_draws:
            raise Untraceable("a library draws from Python's random stream")
        return StepTrace(self.name, sample.call, sample.outputs[0], record, sizes)

    def _build(self, recipe: Recipe, sample: Observed) -> Runner:
        assert sample.record
        self._has_learnt = self._calls.learn(sample.record)
        if self._has_learnt:
            raise Untraceable("more of what it uses changes than was known")
        return super()._build(recipe, sample)

    def _runner(self, recipe: Recipe, trace: Trace, sample: Observed, shared: Any) -> Runner:
        assert sample.record
        step = _TracedStep(trace, self._layers(sample.call, sample.record))
        return Runner(recipe, step, [step, sample.record.guards], is_proven=not trace.doubts)

    def audit(self, runner: Runner, call: Any) -> Audit | None:
        trace = self._trace_of(runner)
        assert isinstance(trace, StepTrace)
        is_fit = (trace.can_be_undone or not is_unseen()) and trace.suits(call)
        return super().audit(runner, call) if is_fit else None

    def announce(self, verdict: Verdict) -> None:
        super().announce(verdict)
        are_exact_sizes_next = verdict.outcome == "refused" and not is_exact(verdict.recipe.sizes)
        if not (verdict.outcome in ("kept", "expired") or are_exact_sizes_next or self._has_learnt):
            self._calls.give_up()

    def note_answer(self, runner: Runner, seconds: float) -> None:
        self._calls.note_answer(is_traced=runner is not self.reference)
