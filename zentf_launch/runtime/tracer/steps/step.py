"""A function whose calls the runtime has taken over, for as long as that promises to pay.

Its first call on a set of objects is recorded, which shows whether it can be traced, what that
would cost and which places change. If it cannot, the function gets its own code back at once.
"""

import gc
import weakref
from collections.abc import Callable
from time import perf_counter
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import tensorflow as tf

from ...compat import keras_parts
from ...process.interrupts import contained
from ...reporting.usage import Site
from ...selection import policy
from ...state import here, runtime
from ..call import run_plainly
from ..eager_calls import EagerCalls, eager_mode
from ..exclusive import is_debugged, only_tracer, tracing
from ..python import values
from ..python.effects import Effects, Place, changed_places, is_dataset
from ..python.guards import Guards
from ..python.record import Reached, Record
from ..refusals import Refused
from ..tracing import new_recorder
from . import lifetimes, stubs
from .call import StepCall
from .stubs import hide_frames  # noqa: F401  The stubs call it here.
from .target import StepTarget

_MOST_SETS_OF_OBJECTS, _FULL_COLLECTION = 4, 2
# A number in the arguments that has differed from the last call's so often is a trace's input.
_CHANGES_OF_AN_INPUT = 2
_UNKNOWN_ARGUMENT = "it is given an object whose state cannot be seen, such as an iterator"
_steps: dict[tuple[int, ...], "Step"] = {}


class StepCalls(EagerCalls):
    """The calls of a step on one set of objects, and what is known to change between them."""

    target_type = StepTarget

    def __init__(self, step: "Step") -> None:
        super().__init__(step.name, "function")
        self._step = weakref.proxy(step)
        self.state, self.changing, self.generators = list[Place](), set[int](), list[Any]()
        # Of the last recording: its eager ops, its weights' shapes, its guards and its objects.
        self.ops, self.outline, self._guards, self._object_ids = 0, "", Guards(), set[int]()
        self._refused_within: tuple[CodeType, ...] = ()
        # A step that computes on after it has looked at a tensor will probably be refused.
        self.is_promising = True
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

    def _screen(self, call: StepCall) -> Any:
        recorder = new_recorder(Reached(), effects := Effects(call.by_address(call.state)))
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


class Outcome(NamedTuple):
    """What became of a step."""

    traced_calls: int
    ops: int
    # If it was refused: its row of the report, and the functions that were running just then.
    site: Site | None
    refused_within: tuple[CodeType, ...]


class Step:
    """One function. Once that has its own code again, `on_release` hears what became of it."""

    def __init__(self, function: FunctionType, on_release: Callable[[Outcome], None]) -> None:
        self._code, self.name = function.__code__, function.__qualname__.rpartition("<locals>.")[2]
        self._key, self._on_release = stubs.key_of(function, self._code), on_release
        self._stub = stubs.stub_for(self._code, __name__)
        self._function = weakref.ref(function, lambda _: self.release())
        self._calls: dict[tuple[int, ...], StepCalls] = {}
        # The calls that have run eagerly since the last traced one, and their time.
        self._eager_calls, self._eager_seconds, self._traced_calls = 0, 0.0, 0
        _steps[self._key], function.__code__ = self, self._stub
        if _before_collection not in gc.callbacks:
            gc.callbacks.append(_before_collection)

    def release(self, site: Site | None = None, refused_within: tuple[CodeType, ...] = ()) -> None:
        if (function := self._function()) and function.__code__ is self._stub:
            function.__code__ = self._code
        ops, self._calls = max((x.ops for x in list(self._calls.values())), default=0), {}
        if _steps.get(self._key) is self:
            del _steps[self._key]
            self._on_release(Outcome(self._traced_calls, ops, site, refused_within))

    def note_traced_call(self) -> None:
        self._eager_calls, self._eager_seconds = 0, 0.0
        self._traced_calls += 1

    def forget_dropped_objects(self, *, if_idle: bool) -> None:
        for key, calls in list(self._calls.items()):
            was_called, calls.was_called = calls.was_called, False
            if not (if_idle and was_called) and calls.alone_holds_an_object():
                self._calls.pop(key, None)

    def _calls_for(self, objects: list[Any]) -> StepCalls:
        if (found := self._calls.get(key := tuple(map(id, objects)))) is None:
            for oldest in list(self._calls)[: 1 - _MOST_SETS_OF_OBJECTS]:
                self._calls.pop(oldest, None)
            found = self._calls[key] = StepCalls(self)
        return found

    def __call__(self, function: Any, args: Any, kwargs: Any) -> Any:
        start, traced_calls = perf_counter(), self._traced_calls
        try:
            call = StepCall(function, args, kwargs, self._calls_for)
        except TypeError:
            call = None
            if not self._traced_calls:
                (calls := self._calls_for([])).explain(_UNKNOWN_ARGUMENT)
                calls.give_up()
        if call and not eager_mode(call):
            results = call.shape.run(call)
        else:
            results = function(*args, **kwargs)
        if self._traced_calls == traced_calls:
            self._eager_calls += 1
            self._eager_seconds += perf_counter() - start
            ops = call.shape.ops if call else 0
            if policy.is_step_hopeless(self._eager_calls, self._eager_seconds, ops):
                self.release()
        return results


def _before_collection(phase: str, details: dict[str, int]) -> None:
    if phase == "start" and details["generation"] == _FULL_COLLECTION:
        forget_dropped_objects(if_idle=False)


def forget_dropped_objects(*, if_idle: bool) -> None:
    with contained():
        for step in list(_steps.values()):
            step.forget_dropped_objects(if_idle=if_idle)


def can_take(function: FunctionType) -> bool:
    """Two functions with the same code, globals and cells could not be told apart."""
    return stubs.key_of(function, function.__code__) not in _steps


def release_all() -> None:
    for step in list(_steps.values()):
        step.release()
    if _before_collection in gc.callbacks:
        gc.callbacks.remove(_before_collection)


def enter(function: Any, args: Any, kwargs: Any) -> Any:
    """A stub calls this with a plain copy of its function."""
    step = _steps.get(stubs.key_of(function, function.__code__))
    running = here.running_steps
    # The runtime's frames would show in a debugger, and use up Python's limit on recursion.
    if step and (step in running or (is_debugged() and not tracing.locked())):
        step.release()
    if step is None or step in running:
        return function(*args, **kwargs)
    try:
        here.running_steps = (*running, step)
        if here.caller_may_be_traced or not tf.executing_eagerly():
            return function(*args, **kwargs)
        return step(function, args, kwargs)
    finally:
        here.running_steps = running
