"""The eager calls of one kind as a controller's target: a trace is its one engine.

Results travel in a tuple of one, as an update returns None, and None means a declined call.
"""

import functools
import math
import os
import random
import re
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...shared.store import digest
from ..assumptions.precision import FP32, allowed_by
from ..assumptions.sizes import Pattern, Sizes, fits, is_exact
from ..compat import core, keras_parts
from ..engines.contract import Offer, Postponed, Refusal
from ..events import brief, log
from ..process.interrupts import contained, raise_if_interrupt
from ..process.ownership import users_line
from ..selection import policy
from ..selection.audit import Audit, audit_of, is_unseen
from ..selection.dispatch import Runner
from ..selection.recall import Identity
from ..selection.target import Target
from ..selection.verdicts import Recipe, Verdict
from ..selection.verify import Wrong, are_identical
from ..state import here, runtime
from . import sharing
from .call import Call, run_plainly
from .exclusive import collector_paused, only_tracer
from .gradients import Undifferentiable
from .python.effects import Effects
from .python.record import Reached, Record, values_of
from .refusals import Refused, Untraceable
from .trace import Trace
from .tracing import new_recorder

_FEW_SIZES = 3
ADDRESSES = re.compile(r"0x\w{6,}|\d{8,}")


class Observed(NamedTuple):
    """An eager call that has run, as a sample."""

    call: Call
    outputs: tuple[Any]
    # The values that its variables had before, by the id of each handle.
    before: dict[int, Any]
    # What it left for the layers after it.
    surroundings: keras_parts.Surroundings
    # None unless it was run to build from.
    record: Record | None
    is_complete: bool = True


class _Traced:
    """Runs a trace in place of a call, with what Keras's `__call__` does besides computing."""

    def __init__(self, trace: Trace, sample: Observed, shared: Any) -> None:
        self.trace, self._shared = trace, shared
        self.idle_draws = range(sample.record.idle_draws if sample.record else 0)
        nested = sample.call.surroundings.nested
        layers = keras_parts.layers_of(sample.call.owner)
        self._has_losses = None if nested else keras_parts.losses_probe(layers)
        self._passes_on = sample.surroundings != sample.call.surroundings and sample.surroundings

    def __call__(self, call: Call) -> tuple[Any] | None:
        if self._has_losses and self._has_losses():
            keras_parts.clear_losses(call.owner)
        try:
            results = self.trace(call)
        except Undifferentiable:
            return None
        for _ in self.idle_draws:
            random.random()
        if self._passes_on:
            call.keras.pass_down(self._passes_on.training)
        return (results,)


class EagerTarget(Target):
    """`calls` is the `EagerCalls` of the object that is called."""

    def __init__(self, calls: Any, call: Call) -> None:
        self._calls, self.name = calls, calls.name
        self.reference = Runner(Recipe("eager", FP32), self._eager)
        # The kind of its calls names these by id, which Python could otherwise reuse.
        self._given = call.variables
        # The variables that its traces write.
        self._written: list[Any] = []
        # While a trace of the whole may yet come, the parts need none.
        self._is_hopeful = True
        # The patterns with open sizes that have been traced, until a trace fails. While there are
        # any, a call of other sizes waits for a whole trace, and its layers are not traced singly.
        self._traced_sizes: list[Pattern] = []
        self._has_run = False
        # The sizes that have come since a trace for open sizes was refused.
        self._exact_sizes: set[Sizes] | None = None

    def _eager(self, call: Call) -> tuple[Any]:
        if self._is_hopeful and self._exact_sizes is not None:
            self._exact_sizes.add(call.sizes)
            self._is_hopeful = len(self._exact_sizes) <= _FEW_SIZES
        traced = self._traced_sizes
        is_next = bool(traced) and not any(fits(call.sizes, each) for each in traced)
        return (run_plainly(call.eager, holds_parts_back=self._is_hopeful or is_next),)

    def identity(self, call: Call) -> Identity:
        """A model has no graph yet, so it goes by its class, its name and its weights' shapes."""
        kind = ADDRESSES.sub("", repr(call.kind))
        outline = repr((type(call.owner).__qualname__, self.name, kind))
        weights = repr(
            [tuple(x.shape) for x in call.variables or keras_parts.weights_of(call.owner)]
        )
        return Identity(outline, functools.partial(digest, weights))

    def note_remembered(self, verdicts: Sequence[Verdict]) -> None:
        self._calls.site.cached = True
        self._is_hopeful = any(each.outcome == "remembered" for each in verdicts)
        if any(each.outcome == "mismatched" for each in verdicts):
            self.note_obstacle("its trace failed an audit in an earlier run")

    def sizes_of(self, call: Call) -> Sizes:
        return call.sizes

    def first_offers(self, call: Call) -> list[Offer]:
        layers = len(list(keras_parts.layers_of(call.owner)))
        return [policy.trace_of(layers, len(call.variables))]

    def _effects(self, call: Call) -> Effects | None:
        return None

    def _run_sample(self, call: Call) -> Any:
        return run_plainly(call.eager, holds_parts_back=True)

    def _observed(self, call: Call, before: dict[int, Any], record: Record | None) -> Observed:
        results = self._run_sample(call)
        return Observed(call, (results,), before, call.keras.surroundings(), record)

    def sample(self, call: Call, offer: Offer, *, to_build: bool) -> Observed | None:
        if not to_build:
            before = {}
            with contained():
                before = values_of(self._written)
            return self._observed(call, before, None)
        with only_tracer() as may_record:
            recorder: Any = None
            with contained(self.name, "is not traced"):
                recorder = may_record and new_recorder(Reached(), self._effects(call))
            if not recorder:
                return None
            with recorder.recording(call.owner, call.variables) as record:
                results = self._run_sample(call)
        # A first call builds layers and sets attributes, which later calls leave alone.
        is_complete, self._has_run = self._has_run or not record.refusal, True
        surroundings = call.keras.surroundings()
        return Observed(call, (results,), record.values_before, surroundings, record, is_complete)

    def _new_trace(self, sample: Observed, record: Record, sizes: Sizes) -> Trace:
        return Trace(self.name, sample.call, sample.outputs[0], record, sizes)

    def _trace(self, sample: Observed, record: Record, sizes: Sizes) -> Trace:
        call, stream = sample.call, random.getstate()
        try:
            call.keras.pass_down(call.surroundings.training)
            return self._new_trace(sample, record, sizes)
        except Refusal:
            raise
        except Exception as error:
            raise_if_interrupt(error)
            places = reversed(traceback.extract_tb(error.__traceback__))
            line = users_line((each.filename, each.lineno or 0) for each in places)
            why = f"tracing it failed{f' at {line}' if line else ''} ({brief(error)})"
        finally:
            call.keras.pass_down(sample.surroundings.training)
            if record.idle_draws:
                random.setstate(stream)
        # A trace for exact sizes may work where one for open sizes did not.
        raise (Untraceable if is_exact(sizes) else Refusal)(why)

    def _own_or_shared(self, sample: Observed, record: Record, sizes: Sizes) -> tuple[Trace, Any]:
        call = sample.call
        if record.has_users_code or call.variables or not self._calls.may_share:
            return self._trace(sample, record, sizes), None
        configuration, named = sharing.configuration(record)
        key: Any = type(call.owner), call.kind, sizes, runtime.generation, configuration
        shared = sharing.traces.get(key)
        if shared and (twin := shared.trace.for_variables(shared.variables, record.variables)):
            log.add("rewritten", self.name, "it shares the trace of a layer like it")
            return twin, shared
        trace = self._trace(sample, record, sizes)
        shared = sharing.traces[key] = sharing.Shared(trace, record.variables, named)
        return trace, shared

    def _layers(self, call: Call, record: Record) -> Iterable[Any]:
        return keras_parts.layers_of(call.owner)  # type: ignore[no-any-return]

    def _build(self, recipe: Recipe, sample: Observed) -> Runner:
        record, call = sample.record, sample.call
        assert record and recipe.sizes is not None
        if any(map(keras_parts.losses_of_call, self._layers(call, record))):
            raise Untraceable("each call adds to model.losses")
        if record.refusal:
            raise Refused(record.refusal)
        if sample.surroundings.special or not call.is_intact():
            raise Untraceable("it edits its arguments, or passes one down to later layers")
        with only_tracer() as may_trace, collector_paused(), core.record.stop_recording():
            if not may_trace:
                raise Untraceable("another thread was tracing")
            trace, shared = self._own_or_shared(sample, record, recipe.sizes)
        written, now = trace.written_handles(call.tensors), values_of(record.variables)
        for handle, before in record.values_before.items():
            if handle not in written and not are_identical(before, now[handle]):
                raise Untraceable("a variable changed that its trace does not write")
        if trace.written:
            self._written = trace.variables
        if trace.stored and trace.stored.is_replayed:
            log.add("info", self.name, "its graph comes from the store")
        if trace.doubts:
            reader = os.path.basename(min(trace.doubts))
            log.add("info", self.name, f"each new size is checked, as {reader} looks at sizes")
        return self._runner(recipe, trace, sample, shared)

    def _runner(self, recipe: Recipe, trace: Trace, sample: Observed, shared: Any) -> Runner:
        assert sample.record
        executable = _Traced(trace, sample, shared)
        return Runner(recipe, executable, [sample.record.guards], is_proven=not trace.doubts)

    @staticmethod
    def _trace_of(runner: Any) -> Trace:
        return runner.executable.trace  # type: ignore[no-any-return]

    def build(self, offer: Offer, recipe: Recipe, sample: Observed) -> Runner:
        try:
            return self._build(recipe, sample)
        except Refused as refused:
            self._calls.note_refusal(refused)
            raise

    def verify(self, runner: Runner, sample: Observed) -> bool:
        if not runner.holds(sample.call):
            return False
        given = sample.call, sample.outputs[0], sample.before
        trace = self._trace_of(runner)
        try:
            error = trace.error_against(*given, allowed_by(runtime.config)[0])
        except Undifferentiable as error:
            raise Untraceable(str(error)) from None
        except Wrong:
            if not (trace.stored and trace.stored.is_replayed and not runner.is_kept):
                raise
            trace.stored.forget()
            raise Postponed("its stored graph gave another answer") from None
        # For exact sizes, a trace is the very call that was observed.
        if error is None and not (is_exact(runner.recipe.sizes) or runner.sizes.is_proven):
            raise Refusal("it writes large variables, and its shapes change")
        if trace.stored:
            trace.stored.save(trace.doubts)
        return True

    def audit(self, runner: Runner, call: Call) -> Audit | None:
        """The trace runs on TensorFlow's own kernels here, as its engine has audits of its own."""
        trace, before, config = self._trace_of(runner), None, runtime.config
        written = trace.written_handles(call.tensors)
        # Reading a table that has been gathered from would copy it, so it is watched if it can be.
        handles = {id(x.handle): x.handle for x in trace.variables if id(x.handle) not in written}
        watched = runtime.weights.watchable(handles, ())
        watch = runtime.weights.watch(list(watched.values()))
        others = [x for x in trace.variables if id(x.handle) not in watched]
        size = sum(x.dtype.size * (x.shape.num_elements() or 0) for x in trace.variables)
        with contained():
            if not trace.written or runtime.memory.has_room_for(2 * size):
                before = values_of(others, math.inf)
        if before is None:
            return None
        stream, sample = random.getstate(), self._observed(call, before, None)

        def compare() -> float | None:
            was_plain, here.plain = here.plain, not (config.amp or config.audit == "all")
            try:
                precision = allowed_by(config)[0]
                return trace.error_against(call, sample.outputs[0], before, precision)
            finally:
                here.plain = was_plain

        def is_excused(wrong: Wrong) -> bool:
            """Another thread may have changed a weight or an attribute between the two runs."""
            now = values_of(others, math.inf)
            is_still = all(
                are_identical(x, now[at]) for at, x in before.items() if at not in written
            )
            return watch.tripped or not (is_still and runner.holds(call))

        audit = audit_of(sample.outputs, compare, is_excused)
        if is_unseen():
            trace.undo(call, before)
            if isinstance(runner.executable, _Traced) and runner.executable.idle_draws:
                random.setstate(stream)
        return audit

    def may_repeat(self, runner: Runner, error: Exception) -> bool:
        """The eager call then raises the error in its own words."""
        return self._trace_of(runner).has_changed_nothing(error)

    def announce(self, verdict: Verdict) -> None:
        _, outcome, why = verdict[:3]
        # After open sizes have been refused, exact ones are next, unless too many sizes come.
        self._exact_sizes = self._exact_sizes or set()
        self._is_hopeful &= outcome == "refused" and not is_exact(verdict.recipe.sizes)
        traced = [*self._traced_sizes, verdict.recipe.sizes]
        self._traced_sizes = traced if outcome == "kept" and not is_exact(traced[-1]) else []
        if outcome == "kept":
            self._calls.explain("")
            log.add("traced", self.name, "its eager calls are traced")
        elif outcome == "expired":
            log.add("expired", self.name, f"its trace was dropped: {why}")
        elif outcome == "lost":
            log.add("lost", self.name, f"its trace was dropped: it had {why}")
            self._calls.explain(f"its trace, with its guards, had {why}")
        else:
            is_wrong = outcome in ("wrong", "mismatched")
            self._calls.explain(f"as a trace, {why}" if is_wrong else why)

    def note_obstacle(self, why: str) -> None:
        self._is_hopeful, self._traced_sizes = False, []
        self._calls.explain(why)

    def note_answer(self, runner: Runner, seconds: float) -> None:
        self._has_run = True
