"""Records one call while it really runs, eagerly or on a trace's placeholders.

Three things report to the recorder: the user's instrumented code (`users_code`), the classes of the
objects that the call meets (`outside`), and the interpreter, which names each function that is
entered. The last makes sure that none of the user's code runs unseen.

After a refusal an eager call runs on undisturbed. A trace is abandoned before the refused step is
taken, so tracing never writes to the program's objects.
"""

import contextlib
import functools
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

import tensorflow as tf

from ...events import brief
from ...process.interrupts import is_in_a_handler, raise_if_interrupt
from ...process.ownership import MODELLING, frames, is_library, package_of_code, package_of_module
from .. import libraries
from ..exclusive import collector_paused
from ..refusals import Kind, Unmodelled
from . import values
from .callees import Callees
from .effects import Effects
from .host_values import HostValue
from .instrumented import Listener, is_instrumented, listening, plain_code
from .outside import Outside
from .record import Reached, Record, place_of, values_of
from .sources import ARGUMENTS, OWNER, Source
from .step_code import StepCode
from .untraced import untraced
from .users_code import UsersCode
from .values import ABSENT

_PLAIN = Listener()


class _Abandoned(BaseException):
    """Ends a trace that was refused. No `except Exception` on the way can catch it."""


class Recorder:
    """Fills one `Record`. With `waives`, the user has promised that the call only computes."""

    def __init__(
        self, reached: Reached, effects: Effects | None, *, is_tracing: bool, waives: bool
    ) -> None:
        self.record, self._guards = Record(reached, effects), reached.guards
        self._is_tracing, self._waives, self._is_on = is_tracing, waives, False
        self.outside = Outside(reached, self)
        self.callees = Callees(self.outside, reached, self.refuse)
        adapters = libraries.loaded()
        self.notes = {name for each in adapters for name in each.notes}
        # A step runs eagerly while any layer has losses, so it may ask for them.
        self._keepers_of_notes = "__call__", "update_state", *["losses"] * bool(effects)
        self._watchers = {name: x for each in adapters for name, x in each.watchers.items()}
        self._counters = {what: x for each in adapters for what, x in each.counters.items()}
        self._settings = [place for each in adapters for place in each.settings]
        # For the id of each code that was entered: that code, and what to do when it is.
        self._entered: dict[int, tuple[CodeType, Callable[[FrameType], Any] | None]] = {}
        self._library_code: list[tuple[CodeType, dict[str, Any]]] = []
        self._listener = StepCode(self, effects) if effects else UsersCode(self)
        # What is undone once the call is over or refused.
        self.at_end = contextlib.ExitStack()
        # What the adapters' counters stood at, before the call or after its last modelled draw.
        self._counted: dict[str, Any] = {}
        self._root: FrameType | None = None

    def is_listening(self) -> bool:
        """To the thread that asks."""
        return self._is_on and listening.recorder is self._listener

    def _unmodelled(self, kind: Kind, what: str, where: str | None = None) -> Unmodelled:
        running = [(x.f_code, x.f_lineno) for x in frames(self._root) if is_instrumented(x.f_code)]
        where = where or next((place_of(*each) for each in running), None)
        return Unmodelled(kind, what, where, tuple(plain_code(code) for code, _ in running))

    def refuse(self, kind: Kind, what: str, where: str | None = None) -> None:
        refusal = self._unmodelled(kind, what, where)
        if not (self._waives and refusal.can_be_waived):
            self._stop(refusal)

    def _stop(self, refusal: Unmodelled) -> None:
        self.record.refusal = self.record.refusal or refusal
        was_on, self._is_on, listening.recorder = self._is_on, False, _PLAIN
        if self._is_tracing and was_on:
            raise _Abandoned
        # The rest of an eager call may do anything and take long, so it finds all as it was.
        self.at_end.close()

    def fail(self, error: Exception) -> None:
        raise_if_interrupt(error)
        self._stop(self._unmodelled("object", f"it cannot be recorded ({brief(error)})"))

    # What the interpreter reports.

    def _on_entry(self, frame: FrameType, event: str, argument: Any) -> Any:
        try:
            if (found := self._entered.get(id(code := frame.f_code))) is None:
                found = self._entered[id(code)] = code, self._action_for(frame)
            return found[1](frame) if found[1] and self._is_on else None
        except Exception as error:
            return self.fail(error)

    def _action_for(self, frame: FrameType) -> Callable[[FrameType], Any] | None:
        code = frame.f_code
        if is_instrumented(code) or id(code) in self.record.reached.generated:
            self.record.has_users_code = True
            return None
        if not is_library(package := package_of_code(code, frame.f_globals)):
            return self._runs_unseen
        if package in MODELLING:
            self._library_code.append((code, frame.f_globals))
        watcher = self._watchers.get(code.co_name)
        return watcher and functools.partial(watcher, self)

    def pause_during(self, frame: FrameType) -> Callable[..., Any]:
        """Pauses until a frame that is being entered returns. The result is its trace function."""
        self._is_on, listening.recorder, frame.f_trace_lines = False, _PLAIN, False
        return self._until_return

    def _until_return(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._is_on, listening.recorder = True, self._listener
        return self._until_return

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For what a trace will do again, in the same way, in each of its calls."""
        self._is_on, listening.recorder = False, _PLAIN
        try:
            yield
        finally:
            if not self.record.refusal:
                self._is_on, listening.recorder = True, self._listener

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Around a random draw that is modelled."""
        self._check_counters()
        with self.paused():
            yield
        self._counted = {what: count() for what, count in self._counters.items()}

    def _runs_unseen(self, frame: FrameType) -> Any:
        # A signal handler is no part of the call.
        if is_in_a_handler(frame, self._root):
            return self.pause_during(frame)
        self.record.has_users_code = True
        what = "its source is missing or has changed, or a library calls it in a way that is unseen"
        return self.refuse("source", what, place_of(frame.f_code))

    # What classes and adapters report.

    def special_method_found(self, member: Any) -> None:
        self.callees.prepare_special_method(member)

    def variable_found(self, variable: Any) -> None:
        self.record.variables.append(variable)
        if not self._is_tracing:
            self.record.values_before.update(values_of([variable]))

    def _is_inside_a_layers_call(self) -> bool:
        """False if the user's code has asked a library for what that noted of earlier calls."""
        for frame in frames(until=self._root):
            if is_instrumented(frame.f_code):
                return False
            if frame.f_code.co_name in self._keepers_of_notes:
                break
        return True

    @untraced
    def attribute_read(self, holder: Any, name: str) -> None:
        """Code that is not instrumented may do anything with the value, so all of it is guarded."""
        if not self._is_on:
            return
        if self._listener.announced == (key := (id(holder), name)):
            self._listener.announced = None
            return
        try:
            if name in self.notes:
                if self.outside.source_of(holder) and not self._is_inside_a_layers_call():
                    self.refuse("state", "it reads or adds to Keras's notes, such as model.losses")
                return
            if self.outside.source_of(holder):
                self.outside.settled.add(key)
            self.callees.use_all(self.outside.attribute(holder, name), by_library=True)
        except Exception as error:
            self.fail(error)

    def library_reads(self, source: Source, probe: Callable[..., Any], *arguments: Any) -> None:
        """For an adapter, whose library is about to read some global state."""
        self.callees.use(self.outside.read(source, probe, *arguments), by_library=True)

    # The start and the end.

    def _guard_library_globals(self) -> None:
        """A library's function is taken to read each global that it names, through modules too."""
        for module, name in self._settings:
            self._guards.read(Source(name), dict.get, vars(sys.modules[module]), name, ABSENT)
        for code, namespace in self._library_code:
            self._guards.names.update(code.co_names)
            pending, seen = [namespace], {id(namespace)}
            for known in pending:
                prefix = Source(known.get("__name__"))
                for name in known.keys() & code.co_names:
                    value = self._guards.read(prefix.attribute(name), dict.get, known, name, ABSENT)
                    if type(value) is types.ModuleType and id(vars(value)) not in seen:
                        seen.add(id(vars(value)))
                        if package_of_module(value.__name__) in (*MODELLING, "tensorflow"):
                            pending.append(vars(value))

    def _check_writes(self, owner: Any) -> None:
        """Finds what a library has changed, which shows only afterwards."""
        effects = self.record.effects or Effects({})
        if written := effects.unseen_read(self._guards):
            return self.refuse("write", f"it changes `{written}`, and reads it too")
        for source, attributes, name, before in self.outside.changed_attributes():
            if (id(attributes), name) in effects.writes:
                continue
            if not self._is_tracing:
                return self.refuse("write", f"each call changes `{source}`")
            # A library keeps notes of its own on a graph, but a placeholder must not stay behind.
            left = tf.nest.flatten(attributes.get(name))
            if any(type(x) is HostValue or tf.is_symbolic_tensor(x) for x in left):
                attributes.pop(name) if before is ABSENT else attributes.update({name: before})
                self.refuse("write", f"each call changes `{source}`")
        if changed := self._guards.first_change(owner):
            return self.refuse("write", f"each call changes `{changed}`")
        self._check_counters()

    def _check_counters(self) -> None:
        for what, before in self._counted.items():
            count = self._counters[what]
            if count == random.getstate and self.record.idle_draws:
                before = _after_draws(before, self.record.idle_draws)
            if count() != before:
                self.refuse("random", what)

    def _start(self, owner: Any, variables: Sequence[Any]) -> None:
        try:
            self.outside.watch_again()
            for function in list(self.record.reached.functions):
                self.callees.prepare(function)
            if self.record.effects:
                self.callees.prepare(owner)
            else:
                self.outside.adopt(owner, OWNER, is_owner=True)
                if not values.has_watched_attributes(owner):
                    self.refuse("state", "its class keeps state that cannot be seen")
            for at, variable in enumerate(variables):
                self.outside.adopt(variable, ARGUMENTS.item(at))
            self._counted = {what: count() for what, count in self._counters.items()}
        except Exception as error:
            self.fail(error)

    def stop_listening(self) -> None:
        """Once the call has returned."""
        if sys.gettrace() == self._on_entry:
            sys.settrace(None)
        self._is_on, listening.recorder, self._root = False, _PLAIN, None

    def _unwatch(self) -> None:
        self.stop_listening()
        self.outside.unhook()
        self.callees.restore()

    @contextlib.contextmanager
    def recording(self, owner: Any, variables: Sequence[Any] = ()) -> Iterator[Record]:
        """Around one call of `owner` that is given these variables. Hold the lock `tracing`."""
        self._root = sys._getframe(2)
        try:
            self.at_end.enter_context(collector_paused())
            self.at_end.callback(self._unwatch)
            self._start(owner, variables)
            if not self.record.refusal:
                self._is_on, listening.recorder = True, self._listener
                sys.settrace(self._on_entry)
            yield self.record
        except _Abandoned:
            pass
        finally:
            # A note that was being taken at a refusal may have gone on to watch more.
            self._unwatch()
            self.at_end.close()
        if not self.record.refusal:
            try:
                self._guard_library_globals()
                self._check_writes(owner)
            except Exception as error:
                self.fail(error)
        # These parts refer back to the recorder. Such a cycle would keep all that the call read
        # alive until the next collection, even after the program had dropped it.
        del self.outside, self.callees, self._listener, self._entered


def _after_draws(state: Any, count: int) -> Any:
    stream = random.Random(0)
    stream.setstate(state)
    for _ in range(count):
        stream.random()
    return stream.getstate()
