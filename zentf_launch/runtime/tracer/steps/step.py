"""A function whose calls the runtime has taken over, for as long as that promises to pay."""

import gc
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import tensorflow as tf

from ...assumptions.exclusions import exclusions
from ...process.interrupts import contained, raise_if_interrupt
from ...reporting.usage import Site
from ...selection import policy
from ...state import here, runtime
from ..eager_calls import eager_mode
from ..exclusive import is_debugged, tracing
from . import stubs
from .call import StepCall
from .step_calls import StepCalls
from .stubs import hide_frames  # noqa: F401  The stubs call it here.

_MOST_SETS_OF_OBJECTS, _FULL_COLLECTION = 4, 2
# A step that is given new objects in each call would be recorded in each.
_MOST_FRUITLESS_RECORDINGS = 4
_UNKNOWN_ARGUMENT = "it is given an argument that a trace cannot take, such as an iterator"
_steps: dict[tuple[int, ...], "Step"] = {}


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
        self._recordings = 0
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
        if not _steps and _before_collection in gc.callbacks:
            gc.callbacks.remove(_before_collection)

    def note_traced_call(self) -> None:
        self._eager_calls, self._eager_seconds, self._recordings = 0, 0.0, 0
        self._traced_calls += 1

    def may_record(self) -> bool:
        self._recordings += 1
        return self._recordings <= _MOST_FRUITLESS_RECORDINGS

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
        start, traced_calls = runtime.clock(), self._traced_calls
        try:
            call = StepCall(function, args, kwargs, self._calls_for)
        except Exception as error:
            raise_if_interrupt(error)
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
            self._eager_seconds += runtime.clock() - start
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


def enter(function: Any, args: Any, kwargs: Any) -> Any:
    """A stub calls this with a plain copy of its function."""
    step = _steps.get(stubs.key_of(function, function.__code__))
    running = here.running_steps
    # The runtime's frames would show in a debugger, and use up Python's limit on recursion.
    if step and (step in running or (is_debugged() and not tracing.locked())):
        step.release()
    if step is None or step in running or (exclusions.any and exclusions.covers()):
        return function(*args, **kwargs)
    try:
        here.running_steps = (*running, step)
        if here.caller_may_be_traced or not tf.executing_eagerly():
            return function(*args, **kwargs)
        return step(function, args, kwargs)
    finally:
        here.running_steps = running
