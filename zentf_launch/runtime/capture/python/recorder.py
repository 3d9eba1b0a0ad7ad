"""Records one call while it really runs, eagerly or on a trace's placeholders.

Three things report to the recorder: the user's instrumented code (`syntax`), the classes of the
objects that the call meets (`outside`), and the interpreter, which names each function that is
entered. The last makes sure that none of the user's code runs unseen.

After a refusal an eager call runs on undisturbed. A trace is abandoned before the refused step is
taken, so tracing never writes to the program's objects.
"""

import builtins
import contextlib
import dis
import functools
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, TypeVar

import tensorflow as tf

from ... import compat
from ...events import brief
from ...interrupts import is_handler, raise_if_interrupt
from ...ownership import (
    MODELLING,
    frames,
    frames_from,
    is_library,
    package_of_code,
    package_of_module,
)
from .. import libraries
from ..libraries.standard import READERS
from ..refusals import Kind, Unmodelled
from ..shortcuts import collector_paused
from . import values
from .callees import Callees
from .guards import Guards
from .instrumented import Listener, is_instrumented, listening
from .outside import Outside
from .record import Record, place_of, values_of
from .sources import ARGUMENTS, OWNER, Source
from .values import ABSENT, SCALARS, Sort, sort_of

Step = TypeVar("Step", bound=Callable[..., Any])
_PLAIN = Listener()
# These ask about their first argument's class, and read nothing else of it.
_ASK_FOR_CLASS = (isinstance, issubclass, callable, super)
_MUTABLE = (Sort.CONTAINER, Sort.ARRAY, Sort.INSTANCE)
_SYNTAX = {"except": "it catches an exception", "class": "it defines a class"}
_SYNTAX |= dict.fromkeys(("Import", "ImportFrom"), "it imports a module")


class _Abandoned(BaseException):
    """Ends a trace that was refused. No `except Exception` on the way can catch it."""


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType, *operations: str) -> frozenset[str]:
    return frozenset(x.argval for x in dis.get_instructions(code) if x.opname in operations)


def _contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _is_a_body(graph: Any) -> bool:
    """A traced loop or branch runs its Python once, however often it is taken."""
    return bool(graph.building_function and graph.outer_graph.building_function)


def _listens(note: Step) -> Step:
    """Makes a listener's method from one that only takes notes, whose faults are then refusals.

    The note is given the instrumented frame as well.
    """
    carry_on = getattr(Listener, note.__name__)

    def listen(self: "Recorder", /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._is_on:
                note(self, sys._getframe(1), *args, **kwargs)
        except Exception as error:
            self.fail(error)
        return carry_on(self, *args, **kwargs)

    return listen  # type: ignore[return-value]


class Recorder(Listener):
    """Fills one `Record`. With `waives`, the user has promised that the call only computes."""

    def __init__(self, guards: Guards, *, is_tracing: bool, waives: bool) -> None:
        self.record, self._guards = Record(guards), guards
        self._is_tracing, self._waives, self._is_on = is_tracing, waives, False
        self._outside = Outside(guards, self)
        self._callees = Callees(self._outside, self.refuse)
        adapters = libraries.loaded()
        self._notes = {name for each in adapters for name in each.notes}
        self._watchers = {name: x for each in adapters for name, x in each.watchers.items()}
        self._counters = {what: x for each in adapters for what, x in each.counters.items()}
        self._settings = [place for each in adapters for place in each.settings]
        # For the id of each code that was entered: that code, and what to do when it is.
        self._entered: dict[int, tuple[CodeType, Callable[[FrameType], Any] | None]] = {}
        self._library_code: list[tuple[CodeType, dict[str, Any]]] = []
        # The read that instrumented code is about to make, which has its guard already.
        self._announced: tuple[int, str] | None = None
        # Each line from which instrumented code was called directly, with that code.
        self._direct_calls: set[tuple[int, int, int]] = set()
        # The containers that the call made, by id, each with the graph that was being built.
        self._made: dict[int, tuple[Any, Any]] = {}
        self._root: FrameType | None = None

    def is_listening(self) -> bool:
        """To the thread that asks."""
        return self._is_on and listening.recorder is self

    def _where(self) -> str | None:
        for frame in frames(until=self._root):
            if is_instrumented(frame.f_code):
                return place_of(frame.f_code, frame.f_lineno)
        return None

    def refuse(self, kind: Kind, what: str, where: str | None = None) -> None:
        refusal = Unmodelled(kind, what, where or self._where())
        if not (self._waives and refusal.can_be_waived):
            self._stop(refusal)

    def _stop(self, refusal: Unmodelled) -> None:
        self.record.refusal = self.record.refusal or refusal
        was_on, self._is_on, listening.recorder = self._is_on, False, _PLAIN
        if self._is_tracing and was_on:
            raise _Abandoned

    def fail(self, error: Exception) -> None:
        raise_if_interrupt(error)
        self._stop(Unmodelled("object", f"it cannot be recorded ({brief(error)})", self._where()))

    # What the interpreter reports.

    def _on_entry(self, frame: FrameType, event: str, argument: Any) -> Any:
        if (found := self._entered.get(id(code := frame.f_code))) is None:
            found = self._entered[id(code)] = code, self._action_for(frame)
        return found[1](frame) if found[1] and self._is_on else None

    def _action_for(self, frame: FrameType) -> Callable[[FrameType], Any] | None:
        code = frame.f_code
        if is_instrumented(code) or id(code) in self._callees.generated:
            self.record.has_users_code = True
            return None
        if not is_library(package := package_of_code(code, frame.f_globals)):
            return self._runs_unseen
        if package in MODELLING:
            self._library_code.append((code, frame.f_globals))
        watcher = self._watchers.get(code.co_name)
        return watcher and functools.partial(watcher, self)

    def _runs_unseen(self, frame: FrameType) -> Any:
        """A signal handler is no part of the call, so the recording pauses until it returns."""

        def until_return(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "return":
                self._is_on, listening.recorder = True, self
            return until_return

        if any(map(is_handler, frames_from(frame, until=self._root))):
            self._is_on, listening.recorder = False, _PLAIN
            return until_return
        self.record.has_users_code = True
        what = "its source is missing or has changed, or a library calls it in a way that is unseen"
        return self.refuse("source", what, place_of(frame.f_code))

    # What classes and adapters report.

    def special_method_found(self, member: Any) -> None:
        self._callees.prepare_special_method(member)

    def variable_found(self, variable: Any) -> None:
        self.record.variables.append(variable)
        if not self._is_tracing:
            self.record.values_before.update(values_of([variable]))

    def _is_inside_a_layers_call(self) -> bool:
        """False if the user's code has asked a library for what that noted of earlier calls."""
        for frame in frames(until=self._root):
            if is_instrumented(frame.f_code):
                return False
            if frame.f_code.co_name in ("__call__", "update_state"):
                break
        return True

    def attribute_read(self, holder: Any, name: str) -> None:
        """Code that is not instrumented may do anything with the value, so all of it is guarded."""
        if not self._is_on:
            return
        if self._announced == (key := (id(holder), name)):
            self._announced = None
            return
        try:
            if name in self._notes:
                if not self._is_inside_a_layers_call():
                    self.refuse("state", "it reads or adds to Keras's notes, such as model.losses")
                return
            if self._outside.source_of(holder):
                self._outside.settled.add(key)
            self._use_all(self._outside.attribute(holder, name), by_library=True)
        except Exception as error:
            self.fail(error)

    def _use_all(self, found: list[Any], *, by_library: bool) -> None:
        for value in found:
            if value is not ABSENT and type(value) not in SCALARS:
                self._callees.use(value, by_library=by_library)

    def library_reads(self, source: Source, probe: Callable[..., Any], *arguments: Any) -> None:
        """For an adapter, whose library is about to read some global state."""
        self._callees.use(self._outside.read(source, probe, *arguments), by_library=True)

    # What instrumented code reports.

    @_listens
    def name(self, frame: FrameType, value: Any, name: str) -> None:
        code, read = frame.f_code, self._outside.read
        if name in code.co_freevars:
            for cell in self._callees.cells.get(name, ()):
                if _contents_of(cell) is value:
                    read(Source(name), _contents_of, cell)
        elif name in code.co_names and name in _names_in(code, "LOAD_GLOBAL"):
            if read(Source(name), dict.get, frame.f_globals, name, ABSENT) is ABSENT:
                read(Source(name), dict.get, vars(builtins), name, ABSENT)

    def _reads_attribute(self, frame: FrameType, holder: Any, name: str) -> None:
        sort, source = sort_of(holder), self._outside.source_of(holder)
        if type(holder) is not super and not self._may_read(holder, sort, source, name):
            what = f"it uses `{source or type(holder).__name__}`, whose state cannot be seen"
            return self.refuse("object", what)
        if name in self._notes and source:
            return self.refuse("state", f"it reads `{source.attribute(name)}`")
        for found in self._outside.attribute(holder, name):
            if found is holder or (name != "__dict__" and found is values.attributes_of(holder)):
                self._callees.use(found)
            else:
                self._prepare_descriptor(frame, found)
        if (id(holder), name) not in self._outside.settled:
            self._announced = id(holder), name

    def _prepare_descriptor(self, frame: FrameType, found: Any) -> None:
        """Python runs a property's getter by itself, where a method waits to be called."""
        if type(found) in (property, functools.cached_property):
            self._callees.prepare_member(found)
            if code := getattr(values.members_of(found)[0][1], "__code__", None):
                self._note_direct_call(frame, code)
        elif sort_of(found) is Sort.OPAQUE and hasattr(type(found), "__get__"):
            is_field = type(found).__module__ in ("collections", "_collections", "enum", "types")
            if not is_field:
                self._callees.judge(found)

    def _note_direct_call(self, caller: FrameType, code: CodeType) -> None:
        self._direct_calls.add((id(caller.f_code), caller.f_lineno, id(code)))

    @staticmethod
    def _may_read(holder: Any, sort: Sort, source: Source | None, name: str) -> bool:
        if sort is Sort.OPAQUE:
            # A library's own product, such as a TensorArray, lives no longer than the call.
            package = package_of_module(type(holder).__module__)
            return source is None and package in ("tensorflow", "numpy")
        if sort in (Sort.FUNCTION, Sort.WRAPPER):
            own = values.attributes_of(holder) or {}
            return name == "__name__" or name in own or not hasattr(holder, name)
        return True

    @_listens
    def attribute(self, frame: FrameType, holder: Any, name: str) -> None:
        self._reads_attribute(frame, holder, name)

    @_listens
    def item(self, frame: FrameType, holder: Any, key: Any) -> None:
        self._callees.use(key)
        if not self._outside.item(holder, key):
            self._callees.use(holder)

    @_listens
    def contains(self, frame: FrameType, key: Any, holder: Any) -> None:
        self._callees.use(key)
        if not self._outside.membership(holder, key):
            self._callees.use(holder)

    @_listens
    def identical(self, frame: FrameType, left: Any, right: Any) -> None:
        """A later call's argument might be the very object that this one is compared with."""
        is_given = [self._outside.source_of(each) is None for each in (left, right)]
        are_tensors = all(issubclass(type(each), tf.Tensor) for each in (left, right))
        are_containers = all(sort_of(x) in (Sort.CONTAINER, Sort.ARRAY) for x in (left, right))
        if (are_tensors and is_given[0] != is_given[1]) or (are_containers and any(is_given)):
            self.refuse("divergence", "it asks whether an argument is a certain object")

    @_listens
    def used(self, frame: FrameType, value: Any) -> None:
        self._callees.use(value)

    @_listens
    def iterated(self, frame: FrameType, value: Any) -> None:
        if sort_of(value) is Sort.CONTAINER and not values.has_watched_attributes(value):
            self._outside.contents(value)
        else:
            self._callees.use(value)

    @_listens
    def tested(self, frame: FrameType, value: Any) -> None:
        sort = sort_of(value)
        is_always_true = sort in (Sort.FUNCTION, Sort.WRAPPER, Sort.CLASS, Sort.MODULE)
        if not (is_always_true or (sort is Sort.CONTAINER and self._outside.length(value))):
            self._callees.use(value)

    @_listens
    def entered(self, frame: FrameType, manager: Any) -> None:
        self._callees.use(manager)
        if values.is_users(type(manager)):
            self.record.handler = place_of(frame.f_code, frame.f_lineno)

    @_listens
    def tried(self, frame: FrameType) -> None:
        self.record.handler = place_of(frame.f_code, frame.f_lineno)

    def _reads_only_a_part(self, frame: FrameType, callee: Any, args: tuple[Any, ...]) -> bool:
        """Guards just what a few built-ins read. False for any other call."""
        if (callee is getattr or callee is hasattr) and len(args) > 1 and type(args[1]) is str:
            self._reads_attribute(frame, args[0], args[1])
            return True
        if any(callee is each for each in _ASK_FOR_CLASS) or (callee is type and len(args) == 1):
            return True
        if callee is len:
            return len(args) == 1 and self._outside.length(args[0])
        if type(callee) is types.BuiltinMethodType and callee.__name__ == "get" and args:
            return self._outside.item(callee.__self__, args[0]) and type(args[0]) in SCALARS
        return False

    @_listens
    def call(self, frame: FrameType, callee: Any, /, *args: Any, **kwargs: Any) -> None:
        if not kwargs and self._reads_only_a_part(frame, callee, args):
            return
        if type(callee) is types.BuiltinMethodType and callee.__name__ not in READERS:
            self._changes_its_own(callee.__self__)
        if code := self._callees.judge(callee):
            self._note_direct_call(frame, code)
        else:
            self._use_all([*args, *kwargs.values()], by_library=False)

    @_listens
    def returned(self, frame: FrameType, value: Any) -> None:
        """Unless instrumented code takes the value, it may be read in full."""
        caller: Any = frame.f_back
        if self._outside.is_hook(caller.f_code):
            caller = caller.f_back
        if (id(caller.f_code), caller.f_lineno, id(frame.f_code)) not in self._direct_calls:
            self._callees.use(value)

    @_listens
    def result(self, frame: FrameType, value: Any) -> None:
        self._announced = None
        self.record.steps.add(frame, value)

    def made(self, value: Any) -> Any:
        if type(value) is types.FunctionType and self._is_on:
            self._callees.made(value)
            return value
        self._made[id(value)] = value, compat.default_graph()
        return super().made(value)

    def _changes_its_own(self, holder: Any) -> None:
        """The call may change what it made, but not from inside a traced loop or branch."""
        sort, graph = sort_of(holder), compat.default_graph()
        if sort is Sort.ARRAY and holder.base is not None:
            self.refuse("write", "it changes a view of an array")
        is_of_this_body = self._made.get(id(holder), (None, None))[1] is graph
        if sort in _MUTABLE and _is_a_body(graph) and not is_of_this_body:
            self.refuse("write", "it changes an object from inside a graph's loop or branch")

    @_listens
    def store(self, frame: FrameType, holder: Any, name: str | None) -> None:
        if source := self._outside.source_of(holder):
            what = f"it sets `{source.attribute(name)}`" if name else f"it changes `{source}`"
            self.refuse("write", what)
        self._changes_its_own(holder)

    @_listens
    def updated(self, frame: FrameType, value: Any) -> None:
        """Before `value += ...`, which changes a list or an array in place."""
        self.record.steps.add(frame, value)
        if sort_of(value) in (Sort.CONTAINER, Sort.ARRAY) and not issubclass(type(value), tuple):
            if source := self._outside.source_of(value):
                self.refuse("write", f"it changes `{source}`")
            self._changes_its_own(value)
        self._callees.use(value)

    @_listens
    def declared(self, frame: FrameType, names: tuple[str, ...]) -> None:
        """After `global` or `nonlocal`."""
        of_module = _names_in(frame.f_code, "STORE_GLOBAL", "DELETE_GLOBAL")
        for name in names:
            is_outer = name in self._callees.cells or _is_a_body(compat.default_graph())
            if name in of_module or (is_outer and name in frame.f_code.co_freevars):
                self.refuse("write", f"it sets `{name}`")

    @_listens
    def unmodelled(self, frame: FrameType, syntax: str) -> None:
        self.refuse("syntax", _SYNTAX.get(syntax, f"it uses {syntax}"))

    # The start and the end.

    def _guard_library_globals(self) -> None:
        """A library's function is taken to read each global that it names, through modules too."""
        for module, name in self._settings:
            self._guards.read(Source(name), dict.get, vars(sys.modules[module]), name, ABSENT)
        for code, namespace in self._library_code:
            self._guards.names.update(code.co_names)
            pending, seen = [namespace], {id(namespace)}
            for known in pending:
                module = Source(known.get("__name__"))
                for name in known.keys() & code.co_names:
                    value = self._guards.read(module.attribute(name), dict.get, known, name, ABSENT)
                    if type(value) is types.ModuleType and id(vars(value)) not in seen:
                        seen.add(id(vars(value)))
                        if package_of_module(value.__name__) in (*MODELLING, "tensorflow"):
                            pending.append(vars(value))

    def _check_writes(self, owner: Any, counted: dict[str, Any]) -> None:
        """Finds what a library has changed, which shows only afterwards."""
        for source, attributes, name, before in self._outside.changed_attributes():
            if not self._is_tracing:
                return self.refuse("write", f"each call changes `{source}`")
            # A library keeps notes of its own on a graph, but a placeholder must not stay behind.
            if any(map(tf.is_symbolic_tensor, tf.nest.flatten(attributes.get(name)))):
                attributes.pop(name) if before is ABSENT else attributes.update({name: before})
                self.refuse("write", f"each call changes `{source}`")
        if source := self._guards.first_change(owner):
            return self.refuse("write", f"each call changes `{source}`")
        for what, count in self._counters.items():
            before = counted[what]
            if count == random.getstate and self.record.idle_draws:
                before = _after_draws(before, self.record.idle_draws)
            if count() != before:
                self.refuse("random", what)

    @contextlib.contextmanager
    def recording(self, owner: Any, variables: Sequence[Any] = ()) -> Iterator[Record]:
        """Around one call of `owner` that is given these variables. Hold the lock `tracing`."""
        counted = {what: count() for what, count in self._counters.items()}
        self._root, outside = sys._getframe(2), self._outside
        with collector_paused():
            try:
                outside.adopt(owner, OWNER, is_owner=True)
                for at, variable in enumerate(variables):
                    outside.adopt(variable, ARGUMENTS.item(at))
                if not values.has_watched_attributes(owner):
                    self.refuse("state", "its class keeps state that cannot be seen")
                self._is_on, listening.recorder = not self.record.refusal, self
                sys.settrace(self._on_entry)
                yield self.record
            except _Abandoned:
                pass
            finally:
                sys.settrace(None)
                self._is_on, listening.recorder, self._root = False, _PLAIN, None
                outside.unhook()
                self._callees.restore()
        self.record.outside_ids = outside.ids()
        if not self.record.refusal:
            try:
                self._guard_library_globals()
                self._check_writes(owner, counted)
            except Exception as error:
                self.fail(error)


def _after_draws(state: Any, count: int) -> Any:
    stream = random.Random(0)
    stream.setstate(state)
    for _ in range(count):
        stream.random()
    return stream.getstate()
