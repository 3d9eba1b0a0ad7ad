"""The calls of a step on one set of objects.

An early one is recorded, which shows whether the step can be traced, what that would cost and which
places change. If it cannot, the function gets its own code back at once.
"""

import weakref
from types import CodeType
from typing import Any

import tensorflow as tf

from ...compat import keras_parts
from ...process.interrupts import contained
from ...selection import policy
from ...state import here, runtime
from ..call import run_plainly
from ..eager_calls import EagerCalls
from ..exclusive import only_tracer
from ..python import values
from ..python.effects import Effects, Place, changed_places, is_dataset
from ..python.guards import Guards
from ..python.record import Reached, Record
from ..refusals import Refused
from ..tracing import new_recorder
from . import lifetimes
from .call import StepCall
from .target import StepTarget

# A number in the arguments that has differed from the last call's so often is a trace's input.
_CHANGES_OF_AN_INPUT = 2


class StepCalls(EagerCalls):
    """Runs those calls for a `Step`, and learns what changes between them."""

    target_type = StepTarget

    def __init__(self, step: Any) -> None:
        super().__init__(step.name, "function")
        self._step = weakref.proxy(step)
        self.state, self.changing, self.generators = list[Place](), set[int](), list[Any]()
        # Of the last recording: its eager ops, its weights' shapes, its guards and its objects.
        self.ops, self.outline, self._guards, self._object_ids = 0, "", Guards(), set[int]()
        self._refused_within: tuple[CodeType, ...] = ()
        # A step that computes on after it has looked at a tensor will probably be refused.
        self.is_promising = True
        # The ops and traces that one usual call runs. Without patience, none is spent on counting.
        self._dispatches = None if runtime.config.patience else 0
        self._numbers, self._changes = list[Any](), dict[int, int]()
        self._written, self._looks_for_changes, self.was_called = set[int](), False, True

    def note_refusal(self, refused: Refused) -> None:
        super().note_refusal(refused)
        self._refused_within = refused.cause.within

    def give_up(self) -> None:
        self._step.release(self.site, self._refused_within)

    def note_answer(self, *, is_traced: bool) -> None:
        if is_traced:
            self._step.note_traced_call()
        else:
            self._looks_for_changes = True

    def _add_state(self, places: list[Place]) -> bool:
        known = {each.address for each in self.state}
        if new := {x.address: x for x in places if x.address not in known}:
            # The kinds of calls differ from now on.
            self.state, self._controllers = [*self.state, *new.values()], {}
        return bool(new)

    def learn(self, record: Record) -> bool:
        """True if the call used a place or a random stream that was not known to change."""
        effects = record.effects
        assert effects
        reached = [value for _, value in record.reached.values.values()]
        self._guards, self._written = record.guards, {at for at, _ in effects.writes}
        self._object_ids = {id(x) for x in reached if _can_be_missed(x)}
        self.outline = repr([tuple(each.shape) for each in record.variables])
        known, self.generators = self.generators, list(effects.generators.values())
        is_new = not effects.generators.keys() <= set(map(id, known))
        return self._add_state(effects.new_state) or is_new

    def alone_holds_an_object(self) -> bool:
        classes = (each.kind for each in self._guards.classes.values())
        return lifetimes.alone_holds_any(self, self._object_ids, classes)

    def _note_numbers(self, call: StepCall) -> None:
        numbers = [None if is_dataset(x) else x for x in call.numbers[: call.given_numbers]]
        before = self._numbers
        for at, (new, old) in enumerate(zip(numbers, before, strict=False)):
            if new != old:
                self._changes[at] = self._changes.get(at, 0) + 1
                if self._changes[at] >= _CHANGES_OF_AN_INPUT:
                    self.changing = self.changing | {at}
        self._numbers = numbers

    def _count(self, call: StepCall) -> Any:
        """A function that only passes its arguments on to a traced model has nothing to gain."""
        first = next(runtime.eager_ops)
        results = call.eager()
        self._dispatches = next(runtime.eager_ops) - first
        if not policy.has_enough_dispatches(self._dispatches, runtime.config.patience):
            self.give_up()
        return results

    def _screen(self, call: StepCall) -> Any:
        recorder, effects = None, Effects(call.by_address(call.state))
        with contained(self.name, "is not traced"):
            recorder = new_recorder(Reached(), effects)
        if recorder is None or not self._step.may_record():
            self.give_up()
            return call.eager()
        # After a refusal, the layers and functions in the rest of the call may be traced.
        with recorder.at_end as until_refused:
            if not until_refused.enter_context(only_tracer()):
                return call.eager()
            until_refused.callback(setattr, here, "caller_may_be_traced", False)
            with recorder.recording(call.owner, call.variables) as record:
                first = next(runtime.eager_ops)
                results = run_plainly(call.eager, holds_parts_back=True)
        last = next(runtime.eager_ops)
        self.ops, self.is_promising = last - first, last - (effects.first_look or last) <= 1
        # Layers that have traces already keep them while the step waits for its own.
        self.is_promising &= not 0 < 2 * (self._dispatches or 0) < self.ops
        with contained(self.name, "is not traced"):
            if why := self._obstacle(record):
                self.explain(why)
                self.give_up()
            else:
                self.learn(record)
        return results

    def _obstacle(self, record: Record) -> str | None:
        if record.refusal:
            self.note_refusal(refused := Refused(record.refusal))
            return str(refused)
        reached = [value for _, value in record.reached.values.values()]
        if any(keras_parts.losses_of_call(x) for x in reached if keras_parts.is_layer(x)):
            return "each call adds to model.losses"
        if any(hasattr(type(x), "__del__") and values.is_users(type(x)) for x in reached):
            return "a trace would put off the `__del__` of an object that it uses"
        is_worth_it = policy.has_enough_ops(self.ops, runtime.config.patience)
        return None if is_worth_it else "it runs too few ops to gain"

    def _run(self, call: Any) -> Any:
        self.was_called = True
        if here.plain:
            # The report times a few calls in this way, which says nothing against the step.
            self._step.note_traced_call()
            return super()._run(call)
        if self._dispatches is None:
            return self._count(call)
        if not self.ops:
            return self._screen(call)
        if len(self.changing) < call.given_numbers:
            self._note_numbers(call)
        if self._looks_for_changes:
            self._looks_for_changes = False
            with contained():
                self._add_state(changed_places(self._guards, self._written))
        if call.places is not self.state:
            return call.eager()
        return super()._run(call)


def _can_be_missed(value: Any) -> bool:
    """Whether the program could tell that it lives on, by its size or by a weak reference."""
    return values.has_watched_attributes(value) or issubclass(type(value), tf.Variable)
