"""Hears each step of the user's instrumented code, and guards it, judges it or refuses it."""

import builtins
import collections
import dis
import functools
import sys
import types
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...compat import core
from ...process.ownership import package_of_module
from ..libraries.standard import READERS
from . import values
from .instrumented import Listener
from .record import place_of
from .sources import Source
from .values import ABSENT, SCALARS, Sort, sort_of

if TYPE_CHECKING:
    from .recorder import Recorder

# These built-ins ask about their first argument's class, and read nothing else of it.
_ASK_FOR_CLASS = (isinstance, issubclass, callable, super)
_MUTABLE = (Sort.CONTAINER, Sort.ARRAY, Sort.INSTANCE)
_SYNTAX = {"except": "it catches an exception", "class": "it defines a class"}
_SYNTAX |= dict.fromkeys(("Import", "ImportFrom"), "it imports a module")


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType, *operations: str) -> frozenset[str]:
    return frozenset(x.argval for x in dis.get_instructions(code) if x.opname in operations)


def is_global(code: CodeType, name: str) -> bool:
    return name in code.co_names and name in _names_in(code, "LOAD_GLOBAL")


def is_in_a_body() -> bool:
    """A traced loop or branch runs its Python once, however often it is taken."""
    graph = core.default_graph()
    return bool(graph.building_function and graph.outer_graph.building_function)


class Instead(NamedTuple):
    """What instrumented code gets in place of the listener's usual answer."""

    value: Any


def listens(note: Callable[..., Instead | None]) -> Any:
    """Makes a listener's method from one that takes notes. A fault there is a refusal.

    The note is given the instrumented frame as well.
    """
    carry_on = getattr(Listener, note.__name__)

    @functools.wraps(note)
    def listen(self: "UsersCode", /, *args: Any, **kwargs: Any) -> Any:
        found = self.take_note(note, sys._getframe(1), args, kwargs)
        return found.value if found else carry_on(self, *args, **kwargs)

    return listen


class UsersCode(Listener):
    """The listener of the thread that `recorder` records."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self._record, self._refuse = recorder, recorder.record, recorder.refuse
        self._outside, self._callees = recorder.outside, recorder.callees
        # The read of an attribute that is about to be made, and has its guard already.
        self.announced: tuple[int, str] | None = None
        # Each line from which instrumented code was called directly, with that code.
        self._direct_calls: set[tuple[int, int, int]] = set()
        # The containers that the call made, by id, each with the graph that was being built.
        self._made: dict[int, tuple[Any, Any]] = {}

    def take_note(
        self, note: Callable[..., Instead | None], frame: FrameType, args: Any, kwargs: Any
    ) -> Instead | None:
        try:
            if self._recorder.is_listening():
                return note(self, frame, *args, **kwargs)
        except Exception as error:
            self._recorder.fail(error)
        return None

    @listens
    def name(self, frame: FrameType, value: Any, name: str) -> None:
        code, read = frame.f_code, self._outside.read_variable
        if name in code.co_freevars:
            for cell in self._callees.cells.get(name, ()):
                if values.contents_of(cell) is value:
                    read(name, cell)
        elif is_global(code, name) and read(name, frame.f_globals) is ABSENT:
            read(name, vars(builtins))

    def _reads_attribute(self, frame: FrameType, holder: Any, name: str) -> None:
        sort, source = sort_of(holder), self._outside.source_of(holder)
        if type(holder) is not super and not self._may_read(holder, sort, source, name):
            what = f"it uses `{source or type(holder).__name__}`, whose state cannot be seen"
            return self._refuse("object", what)
        if name in self._recorder.notes and source:
            return self._refuse("state", f"it reads `{source.attribute(name)}`")
        for found in self._outside.attribute(holder, name):
            if found is holder or (name != "__dict__" and found is values.attributes_of(holder)):
                self._callees.use(found)
            else:
                self._prepare_descriptor(frame, found)
        if (id(holder), name) not in self._outside.settled:
            self.announced = id(holder), name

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

    @listens
    def attribute(self, frame: FrameType, holder: Any, name: str) -> None:
        self._reads_attribute(frame, holder, name)

    @listens
    def item(self, frame: FrameType, holder: Any, key: Any) -> None:
        self._callees.use(key)
        if issubclass(type(holder), collections.defaultdict) and not dict.__contains__(holder, key):
            self._writes(holder, None)
        if not self._outside.item(holder, key):
            self._callees.use(holder)

    @listens
    def contains(self, frame: FrameType, key: Any, holder: Any) -> None:
        self._callees.use(key)
        if not self._outside.membership(holder, key):
            self._callees.use(holder)

    @listens
    def identical(self, frame: FrameType, left: Any, right: Any) -> None:
        """A later call's argument might be the very object that this one is compared with."""
        is_given = [self._outside.source_of(each) is None for each in (left, right)]
        are_tensors = all(issubclass(type(each), tf.Tensor) for each in (left, right))
        are_containers = all(sort_of(x) in (Sort.CONTAINER, Sort.ARRAY) for x in (left, right))
        if (are_tensors and is_given[0] != is_given[1]) or (are_containers and any(is_given)):
            self._refuse("divergence", "it asks whether an argument is a certain object")

    @listens
    def used(self, frame: FrameType, value: Any) -> None:
        self._callees.use(value)

    @listens
    def iterated(self, frame: FrameType, value: Any) -> None:
        if sort_of(value) is Sort.CONTAINER and not values.has_watched_attributes(value):
            self._outside.contents(value)
        else:
            self._callees.use(value)

    @listens
    def tested(self, frame: FrameType, value: Any) -> None:
        sort = sort_of(value)
        is_always_true = sort in (Sort.FUNCTION, Sort.WRAPPER, Sort.CLASS, Sort.MODULE)
        if not (is_always_true or (sort is Sort.CONTAINER and self._outside.length(value))):
            self._callees.use(value)

    @listens
    def entered(self, frame: FrameType, manager: Any) -> None:
        self._callees.use(manager)
        if values.is_users(type(manager)):
            self._record.handler = place_of(frame.f_code, frame.f_lineno)

    @listens
    def tried(self, frame: FrameType) -> None:
        self._record.handler = place_of(frame.f_code, frame.f_lineno)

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

    @listens
    def call(self, frame: FrameType, callee: Any, /, *args: Any, **kwargs: Any) -> None:
        if not kwargs and self._reads_only_a_part(frame, callee, args):
            return
        if type(callee) is types.BuiltinMethodType and callee.__name__ not in READERS:
            self._changes_its_own(callee.__self__)
        targets = [kwargs.get("out"), *(args[callee.nin :] if type(callee) is np.ufunc else ())]
        for target in (each for each in targets if type(each) is np.ndarray):
            self._writes(target, None)
        if code := self._callees.judge(callee):
            self._note_direct_call(frame, code)
        else:
            self._callees.use_all([*args, *kwargs.values()], by_library=False)

    @listens
    def returned(self, frame: FrameType, value: Any) -> None:
        """Unless instrumented code takes the value, it may be read in full."""
        caller: Any = frame.f_back
        if self._outside.is_hook(caller.f_code):
            caller = caller.f_back
        if (id(caller.f_code), caller.f_lineno, id(frame.f_code)) not in self._direct_calls:
            self._callees.use(value)

    @listens
    def result(self, frame: FrameType, value: Any) -> None:
        self.announced = None
        self._record.steps.add(frame, value)

    def made(self, value: Any) -> Any:
        if type(value) is types.FunctionType and self._recorder.is_listening():
            self._callees.made(value)
            return value
        self._made[id(value)] = value, core.default_graph()
        return super().made(value)

    def _changes_its_own(self, holder: Any) -> None:
        """The call may change what it made, but not from inside a traced loop or branch."""
        sort, graph = sort_of(holder), core.default_graph()
        if sort is Sort.ARRAY and holder.base is not None:
            self._refuse("write", "it changes a view of an array")
        is_of_this_body = self._made.get(id(holder), (None, None))[1] is graph
        if sort in _MUTABLE and is_in_a_body() and not is_of_this_body:
            self._refuse("write", "it changes an object from inside a graph's loop or branch")

    def _writes(self, holder: Any, name: str | None) -> None:
        if source := self._outside.source_of(holder):
            what = f"it sets `{source.attribute(name)}`" if name else f"it changes `{source}`"
            self._refuse("write", what)
        self._changes_its_own(holder)

    @listens
    def store(self, frame: FrameType, holder: Any, name: str | None) -> None:
        self._writes(holder, name)

    @listens
    def updated(self, frame: FrameType, value: Any) -> None:
        """Before `value += ...`, which changes a list or an array in place."""
        self._record.steps.add(frame, value)
        if sort_of(value) in (Sort.CONTAINER, Sort.ARRAY) and not issubclass(type(value), tuple):
            self._writes(value, None)
        self._callees.use(value)

    @listens
    def declared(self, frame: FrameType, names: tuple[str, ...]) -> None:
        """After `global` or `nonlocal`. `variable` hears of plain assignments to these."""
        operations = "STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"
        for name in _names_in(frame.f_code, *operations).intersection(names):
            self._refuse("write", f"it sets `{name}`")

    @listens
    def variable(self, frame: FrameType, reader: Any, name: str) -> None:
        cells = reader.__closure__
        if not cells or self._callees.is_outside(name, *cells) or is_in_a_body():
            self._refuse("write", f"it sets `{name}`")

    @listens
    def unmodelled(self, frame: FrameType, syntax: str) -> None:
        self._refuse("syntax", _SYNTAX.get(syntax, f"it uses {syntax}"))
