"""The eager calls of one kind as a controller's target: a trace is its one engine."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .. import compat
from ..engines.contract import Plan, Refusal
from ..events import brief, log
from ..guards import Guard
from ..interrupts import contained, raise_if_interrupt
from ..precision import FP32, allowed_by
from ..selection import policy
from ..selection.dispatch import Entry
from ..selection.verdicts import Variant, Verdict
from ..sizes import Sizes, is_exact
from ..state import runtime
from .attributes import Attributes, TooLarge, Unchanged
from .call import Call
from .observation import YOUR_PYTHON, Observation, place_of
from .reads import Reads
from .shortcuts import collector_paused, tracing
from .trace import Trace, Untraceable


class Observed(NamedTuple):
    """An eager call that has run, as a sample."""

    call: Call
    outputs: Any
    observation: Observation | None
    is_complete: bool = True


class _Traced:
    """Runs a trace in place of a call, with what Keras's `__call__` does besides computing."""

    def __init__(self, trace: Trace, capture: Any) -> None:
        self.trace, self._capture = trace, capture

    def __call__(self, call: Call) -> Any:
        if self._capture.may_hold_losses and not call.surroundings.nested:
            compat.clear_losses(call.owner)
            self._capture.may_hold_losses = False
        return self.trace(call.tensors)


class CaptureTarget:
    """`capture` is the `Capture` of the object that is called."""

    survey: Plan | None = None

    def __init__(self, capture: Any) -> None:
        self._capture, self.name = capture, capture.name
        self.reference = Entry(Variant("eager", FP32), self._eager)
        self._reads: Reads | None = None
        # While a trace of the whole may yet come, the parts need none.
        self._is_hopeful = True

    def _eager(self, call: Call) -> Any:
        return self._capture.run_eagerly(call, holds_parts_back=self._is_hopeful)

    def sizes_of(self, call: Call) -> Sizes:
        return call.sizes

    def default(self, call: Call, *, freeze: bool) -> None:
        return None

    def first_plans(self, call: Call) -> list[Plan]:
        return [policy.trace_of(len(list(compat.layers_of(call.owner))))]

    def plans(self, call: Call, call_seconds: float) -> list[Plan]:
        return []

    def guards(self, plan: Plan, call: Call) -> Sequence[Guard]:
        return []

    def sample(self, call: Call, plan: Plan, *, to_build: bool) -> Observed | None:
        if not to_build:
            return Observed(call, self._eager(call), None)
        if not call.owner.built or tracing.locked() or sys.gettrace():
            return None
        observation = None
        with contained():
            observation = Observation(call.owner, self._reads)
        if observation is None:
            return Observed(call, self._eager(call), None)
        with observation.watching():
            results = self._capture.run_eagerly(call, holds_parts_back=True)
        # What the user's code reads is known only now, so one more call must show that it stays.
        earlier, self._reads = self._reads, observation.reads()
        is_known = not observation.users or bool(earlier and earlier.covers(observation.users))
        return Observed(
            call, results, observation, is_known or runtime.config.trace_models != "all"
        )

    def _trace(self, sample: Observed, sizes: Sizes) -> Trace:
        if (observation := sample.observation) is None:
            raise Untraceable("its attributes cannot be watched")
        if observation.users and runtime.config.trace_models != "all":
            first = next(iter(observation.users.values()))
            raise Untraceable(f"{YOUR_PYTHON} ({place_of(first.code)})")
        if obstacle := observation.obstacle():
            raise Untraceable(obstacle)
        try:
            return Trace(self.name, sample.call, sample.outputs, sizes)
        except Refusal:
            raise
        except Exception as error:
            raise_if_interrupt(error)
            # A trace for exact sizes may work where one for open sizes did not.
            kind = Untraceable if is_exact(sizes) else Refusal
            raise kind(f"tracing it failed ({brief(error)})") from None

    def build(self, plan: Plan, variant: Variant, sample: Observed) -> Entry:
        assert variant.sizes is not None
        with tracing, collector_paused():
            try:
                trace = self._trace(sample, variant.sizes)
                # Tracing leaves records of its own in the layers.
                guard = Unchanged(Attributes(sample.call.owner, self._reads))
            except TooLarge as error:
                raise Untraceable(str(error)) from None
        if trace.doubts:
            reader = os.path.basename(min(trace.doubts))
            log.add("info", self.name, f"each new size is checked, as {reader} looks at sizes")
        return Entry(variant, _Traced(trace, self._capture), [guard], is_proven=not trace.doubts)

    def verify(self, entry: Entry, sample: Observed) -> bool:
        assert isinstance(entry.executable, _Traced)
        if not entry.holds(sample.call):
            return False
        precision = allowed_by(runtime.config)[0]
        entry.executable.trace.verify(sample.call.tensors, sample.outputs, precision)
        return True

    def may_repeat(self, entry: Entry, error: Exception) -> bool:
        """The eager call then raises the error in its own words."""
        assert isinstance(entry.executable, _Traced)
        is_pure = entry.executable.trace.is_pure
        return is_pure or (isinstance(error, tf.errors.OpError) and "{{node" not in str(error))

    def announce(self, verdict: Verdict) -> None:
        _, outcome, why = verdict[:3]
        self._is_hopeful = outcome == "kept" or (
            self._is_hopeful and verdict.odds > 0.25 and outcome != "postponed"
        )
        if outcome == "kept":
            self._capture.explain("")
            log.add("rewritten", self.name, "its eager calls are traced")
        elif outcome == "expired":
            log.add("expired", self.name, f"its trace was dropped: {why}")
        else:
            self._capture.explain(f"as a trace, {why}" if outcome == "wrong" else why)

    def note_obstacle(self, why: str) -> None:
        self._is_hopeful &= "at sizes" in why
        self._capture.explain(why)

    def note_answer(self, entry: Entry, seconds: float) -> None:
        pass
