"""Finds the functions under which eager ops take time, by looking at the stack now and then.

The outermost function that is called again and again becomes a `Step`. If it cannot be traced, it
is left alone for much longer, and the functions that it calls have their turn.
"""

import functools
import gc
import inspect
import threading
import weakref
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ...assumptions.exclusions import exclusions
from ...assumptions.guards import TimingAllowed
from ...process.interrupts import contained
from ...process.ownership import KERAS, frames, is_library, package_of_code
from ...reporting.usage import Site
from ...selection import policy
from ...state import here, runtime
from ..exclusive import collector_paused, is_debugged, tracing
from ..libraries import adapter_of
from ..python.instrumented import is_instrumented, plain_code
from . import step
from .stubs import COPY
from .trace import StepTrace

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOST_FUNCTIONS, _MOST_IN_A_WRAPPER, _DEPTH_IN_A_WRAPPER = 10_000, 16, 4
# A step that has not been called for so many seconds may hold a model that was dropped.
_SHORTEST_REST = 1.0
# No counting clock sees a walk of the heap.
_SECONDS_OF_A_SEARCH = 0.02
_CALLS_THAT_PAY, _SLACK_IN_OPS = 100, 100
# What a frame is, if it is not a function that might be a step.
_OTHER, _TRACED, _BACKWARD = "other", "traced", "backward"


class _Heat:
    """What the samples have shown of one function's code."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.calls, self.most_ops = code, 0, 0
        # All the time under it, and the part that a trace of it could save.
        self.seconds = self.seconds_in_ops = 0.0
        self.tries, self.is_taken, self.next_call_by = 0, False, 0
        # The eager ops of one call, once a try has counted them.
        self.ops = 0
        # The report's row that says why it was last refused.
        self.site: Site | None = None
        # The functions that are known to have this code.
        self.functions: weakref.WeakSet[FunctionType] = weakref.WeakSet()

    def is_due(self) -> bool:
        seen = self.calls, self.most_ops, self.seconds_in_ops, self.seconds
        return policy.is_hot_step(*seen, self.tries, self.ops, runtime.config.patience)

    def start_afresh(self, ops: int) -> None:
        self.ops = ops
        self.is_taken, self.calls, self.seconds, self.seconds_in_ops = False, 0, 0.0, 0.0


class _Visit:
    """Marks one call's frame, in the one slot that a frame has free. It ignores any event."""

    def __init__(self, first_op: int) -> None:
        self.first_op = first_op

    def __call__(self, *event: Any) -> None:
        return None


def _held_by(value: Any) -> list[Any]:
    """What a wrapper may have wrapped. Asking the object itself could run its code."""
    is_large = type(value) in (dict, list, tuple, set) and len(value) > _MOST_IN_A_WRAPPER
    is_wrapper = not (is_large or issubclass(type(value), type | ModuleType))
    return gc.get_referents(value)[:_MOST_IN_A_WRAPPER] if is_wrapper else []


def _named(code: CodeType, namespace: dict[str, Any]) -> FunctionType | None:
    """A function of a module or of its classes, also inside a decorator's wrapper."""
    classes = (x for x in list(namespace.values()) if issubclass(type(x), type))
    for members in (namespace, *map(vars, classes)):
        found = [members.get(code.co_name)]
        for _ in range(_DEPTH_IN_A_WRAPPER):
            for each in found:
                if type(each) is FunctionType and each.__code__ is code:
                    return each
            found = [x for each in found for x in _held_by(each)]
    return None


class Finder:
    """`look` is called for one eager op in several."""

    def __init__(self) -> None:
        self._roles: dict[int, tuple[CodeType, _Heat | str]] = {}
        self._began = self._last = runtime.clock()
        self._last_op, self._next_look, self._next_search, self._next_sweep = 0, 0.0, 0.0, 0.0

    def _role_of(self, frame: FrameType) -> _Heat | str:
        code = frame.f_code
        if len(self._roles) > _MOST_FUNCTIONS:
            self._roles.clear()
        package, role = package_of_code(code, frame.f_globals), _OTHER
        is_step = code.co_name in adapter_of(package).steps and code.co_varnames[:1] == ("self",)
        if package in KERAS or code is StepTrace.__call__.__code__:
            role = _TRACED
        elif code.co_name == "imperative_grad":
            role = _BACKWARD
        elif (is_step or not is_library(package)) and not code.co_flags & _SUSPENDS:
            is_function = code.co_name[0] != "<" or code.co_name == "<lambda>"
            if is_function and plain_code(code) is code and not is_instrumented(code):
                return self._roles.setdefault(id(code), (code, _Heat(code)))[1]
        return self._roles.setdefault(id(code), (code, role))[1]

    def look(self) -> None:
        if (now := runtime.clock()) < self._next_look or here.plain:
            return
        if runtime.config.repeatable and threading.current_thread() is not threading.main_thread():
            return
        op = runtime.recent_op
        seconds, ops, self._last, self._last_op = now - self._last, op - self._last_op, now, op
        self._next_look = now + policy.pause_between_looks(
            now - self._began, runtime.config.patience
        )
        if tracing.locked() or here.caller_may_be_traced or runtime.forked:
            return
        if exclusions.any and exclusions.covers():
            return
        with contained("the search for hot functions", "has missed one"):
            self._sample(op, ops, seconds)
            if now > self._next_sweep:
                step.forget_dropped_objects(if_idle=True)
                self._next_sweep = (
                    now + _SHORTEST_REST + policy.pause_after(runtime.clock() - now, 1)
                )

    def _sample(self, op: int, ops: int, seconds: float) -> None:
        found, known = list[tuple[_Heat, FrameType]](), self._roles
        saving = policy.saving_of_ops(ops, seconds, is_backward=False)
        for frame in frames():
            role = each[1] if (each := known.get(id(frame.f_code))) else self._role_of(frame)
            if role is _TRACED:
                # Keras's layers have traces of their own, which cover the functions that they call.
                found, saving = [], 0
            elif role is _BACKWARD:
                saving = policy.saving_of_ops(ops, seconds, is_backward=True)
            elif type(role) is _Heat:
                found.append((role, frame))
        # A function that is on the stack several times counts by its outermost call.
        outermost = dict(found)
        for heat, frame in outermost.items():
            if frame.f_trace is None:
                frame.f_trace, heat.calls = _Visit(op), heat.calls + 1
            elif type(frame.f_trace) is _Visit:
                heat.most_ops = max(heat.most_ops, op - frame.f_trace.first_op)
            heat.seconds += seconds
            heat.seconds_in_ops += saving
            if heat.site:
                heat.site.note_untraced(heat.code, saving)
        for heat, frame in reversed(found):
            if not heat.is_taken and heat.is_due() and self._take(heat, frame.f_globals, outermost):
                heat.next_call_by = op + 2 * heat.most_ops + _SLACK_IN_OPS
            # The functions inside wait for its next call, unless that does not come.
            if heat.is_taken and op < heat.next_call_by:
                break

    def _released(self, heat: _Heat, outcome: step.Outcome) -> None:
        heat.site = outcome.site if outcome.site and outcome.site.reason else None
        heat.tries = 0 if outcome.traced_calls > _CALLS_THAT_PAY else heat.tries
        heat.start_afresh(outcome.ops)
        # What stopped it would stop the functions between it and that line too.
        for code in outcome.refused_within:
            inner = self._roles.setdefault(id(code), (code, _Heat(code)))[1]
            if type(inner) is _Heat and not inner.is_taken:
                inner.tries = max(inner.tries, heat.tries)
                inner.start_afresh(outcome.ops)

    def _search(self, heats: list[_Heat]) -> None:
        """A closure has no name to look up, so this walks the whole heap."""
        if (start := runtime.clock()) < self._next_search:
            return
        by_code = {id(each.code): each for each in heats}
        # Some extensions allocate as they are walked. A collection just then crashes Python 3.11.
        with collector_paused():
            referrers = gc.get_referrers(*(each.code for each in heats))
        for found in (x for x in referrers if type(x) is FunctionType and x.__name__ != COPY):
            if heat := by_code.get(id(found.__code__)):
                heat.functions.add(found)
        seconds = _SECONDS_OF_A_SEARCH if runtime.config.repeatable else runtime.clock() - start
        self._next_search = start + policy.pause_after(seconds, runtime.config.patience)

    def _take(self, heat: _Heat, namespace: dict[str, Any], stack: Iterable[_Heat]) -> bool:
        if is_debugged() or not TimingAllowed().holds(None):
            return False
        if not heat.functions and (named := _named(heat.code, namespace)):
            heat.functions.add(named)
        if not heat.functions:
            self._search(list(stack))
        for function in list(heat.functions)[: policy.MOST_CLOSURES]:
            if function.__code__ is heat.code and step.can_take(function):
                step.Step(function, functools.partial(self._released, heat))
                heat.is_taken = True
        heat.tries += heat.is_taken
        return heat.is_taken
