"""Judges what a call's Python calls, or hands to other code: by the object, never by its name.

The user's functions are instrumented in turn, a library's entry points run, and all else is
refused. A function is instrumented by exchanging its code for as long as the call is recorded.
"""

import abc
import collections
import dataclasses
import enum
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...process.ownership import MODELLING, is_library, package_of_code, package_of_value
from .. import libraries
from ..libraries.numpy import ARRAY_METHODS
from ..libraries.standard import READERS
from ..refusals import Kind
from . import instrumented, values
from .outside import Outside
from .record import Reached
from .sources import Source
from .values import ABSENT, SCALARS, Sort, is_users, lookup_in_class, sort_of

_METACLASSES = (type, abc.ABCMeta, enum.EnumMeta)
_FACTORIES = (dataclasses.MISSING, list, dict, set, tuple)
# The methods that `dataclass` writes and that only read or fill in the object's own fields.
_OF_DATACLASSES = ("__init__", "__eq__", "__hash__")


def _name_of(callee: Any) -> tuple[str, str]:
    """The module and the qualified name under which a library offers it."""
    if type(callee) is np.ufunc:
        return "numpy", "ufunc"
    module = getattr(callee, "__module__", None) or "builtins"
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", "")
    if type(callee) is types.FunctionType and not libraries.is_librarys_module(module):
        # A library's wrapper has taken the name of the user's function.
        return callee.__globals__.get("__name__", ""), callee.__code__.co_name
    owner = getattr(callee, "__objclass__", None) or getattr(callee, "__self__", None)
    return (owner.__module__ if isinstance(owner, type) else module), name


class Callees:
    """`refuse` is told of each thing that is not modelled."""

    def __init__(
        self, outside: Outside, reached: Reached, refuse: Callable[[Kind, str], None]
    ) -> None:
        self._outside, self._reached, self._refuse = outside, reached, refuse
        self._exchanged: dict[types.FunctionType, types.CodeType | None] = {}
        # The outside cells of the user's functions, by name.
        self.cells = collections.defaultdict[str, list[types.CellType]](list)
        # The cells that a name may mean in some instrumented code, by the ids of both.
        self._meanings = collections.defaultdict[tuple[int, str], dict[int, types.CellType]](dict)
        self._read_in_full: set[tuple[int, bool]] = set()

    def made(self, function: types.FunctionType) -> None:
        """A function that the call has made is instrumented already."""
        self._exchanged[function] = None
        self._note_cells(function)

    def _note_cells(self, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            for each in (sharing := [code]):
                self._meanings[id(each), name][id(cell)] = cell
                sharing += (x for x in each.co_consts if name in getattr(x, "co_freevars", ()))

    def cells_in(self, code: types.CodeType, name: str) -> list[types.CellType]:
        return list(self._meanings.get((id(code), name), {}).values())

    def is_outside(self, name: str, cell: types.CellType) -> bool:
        return any(each is cell for each in self.cells.get(name, ()))

    def restore(self) -> None:
        self._reached.functions.update(x for x, code in self._exchanged.items() if code)
        while self._exchanged:
            function, code = self._exchanged.popitem()
            if code and instrumented.is_instrumented(function.__code__):
                function.__code__ = code
            instrumented.restore(function)

    def prepare(self, function: Any) -> None:
        """Instruments the user's function, or those that a library's function has wrapped."""
        if function in self._exchanged:
            return
        self._exchanged[function], code = None, function.__code__
        source = self._outside.source_of(function) or Source(code.co_name)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if is_library(package := package_of_code(code, function.__globals__)):
            for name, cell in cells if package != "zentf_launch" else ():
                self._prepare_wrapped(cell, source.attribute(name))
            return
        for name, cell in cells:
            self.cells[name].append(cell)
        self._outside.adopt(function, source)
        self._outside.read(source.attribute("__code__"), instrumented.own_code, function)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := self._outside.read(source.attribute(name), getattr, function, name):
                self._outside.contents(defaults)
        if twin := instrumented.twin_of(instrumented.plain_code(code)):
            self._exchanged[function], function.__code__ = code, twin
            self._note_cells(function)

    def _prepare_wrapped(self, cell: types.CellType, source: Source) -> None:
        try:
            wrapped = cell.cell_contents
        except ValueError:  # The cell is empty.
            return
        if type(wrapped) in (types.FunctionType, types.MethodType):
            self._outside.adopt(wrapped, source)
            self.prepare_member(wrapped)

    def prepare_member(self, member: Any) -> None:
        """For a method or a property that Python may run without a call that is seen."""
        if type(member) is types.FunctionType:
            self.prepare(member)
        elif sort_of(member) is Sort.WRAPPER:
            self.prepare_member(values.members_of(member)[0][1])

    def prepare_special_method(self, member: Any) -> None:
        """A method of a built-in base acts on its own object alone, and stores are seen anyway."""
        if sort_of(member) in (Sort.FUNCTION, Sort.WRAPPER) or callable(member):
            inner = getattr(member, "__func__", member)
            if type(inner) is types.FunctionType:
                self.prepare(inner)
                if inner.__code__.co_filename == "<string>" and inner.__name__ in _OF_DATACLASSES:
                    self._reached.generated.add(id(inner.__code__))
            elif not hasattr(inner, "__objclass__") and getattr(inner, "__name__", "") != "__new__":
                self.judge(inner)

    def _unknown(self, callee: Any) -> None:
        known = self._outside.source_of(callee)
        if known is None and sort_of(callee) in (Sort.FUNCTION, Sort.CLASS):
            known = Source(_name_of(callee)[1])
        self._refuse("callable", f"it calls `{known or type(callee).__name__}`")

    def _judge_class(self, kind: type) -> None:
        if not is_users(kind):
            return None if libraries.is_entry_point(*_name_of(kind)) else self._unknown(kind)
        if issubclass(kind, Exception):
            return None
        fields = kind.__dict__.get("__dataclass_fields__", {}).values()
        is_plain = all(each.default_factory in _FACTORIES for each in fields)
        if not (is_plain and type(kind) in _METACLASSES and values.is_transparent(kind)):
            return self._unknown(kind)
        self._outside.adopt_class(kind)
        for base in kind.__mro__:
            if is_users(base) and "__init__" in base.__dict__:
                self.prepare_special_method(base.__dict__["__init__"])

    def _judge_builtin_method(self, method: Any, receiver: Any) -> None:
        sort, name = sort_of(receiver), method.__name__
        source = self._outside.source_of(receiver)
        if sort is Sort.CONTAINER and source and name not in READERS:
            self._refuse("write", f"it changes `{source}`")
        elif (
            sort is Sort.CONTAINER
            or type(receiver) in SCALARS
            or ((sort is Sort.ARRAY or isinstance(receiver, np.generic)) and name in ARRAY_METHODS)
        ):
            self.use(receiver)
        elif not (sort is Sort.INSTANCE and source is None and name == "__init__"):
            self._unknown(method)

    def _judge_function(self, function: Any) -> None:
        receiver = getattr(function, "__self__", None)
        if type(function) is types.FunctionType:
            self.prepare(function)
            if is_users(function):
                return
        elif receiver is not None and sort_of(receiver) not in (Sort.MODULE, Sort.CLASS):
            return self._judge_builtin_method(function, receiver)
        if not libraries.is_entry_point(*_name_of(function)):
            self._unknown(function)

    def judge(self, callee: Any) -> types.CodeType | None:
        """Returns the instrumented code that will get the call's arguments, if there is one."""
        sort = sort_of(callee)
        if sort is Sort.FUNCTION:
            self._judge_function(callee)
            code = getattr(callee, "__code__", None)
            return code if code and instrumented.is_instrumented(code) else None
        if sort is Sort.WRAPPER:
            inner, *bound = (member for _, member in values.members_of(callee))
            if type(callee) is types.MethodType and self._is_tracked(*bound):
                self._judge_builtin_method(callee, *bound)
                return None
            code = self.judge(inner)
            for each in bound:
                if code is None:
                    self.use(each)
                elif sort_of(each) is Sort.CONTAINER:
                    self._outside.contents(each)
            return code
        if sort is Sort.CLASS:
            self._judge_class(callee)
        elif values.has_watched_attributes(callee):
            self._outside.adopt_class(type(callee))
            method = lookup_in_class(type(callee).__mro__, "__call__")
            return None if method is ABSENT else self.judge(method)
        elif isinstance(callee, tf.types.experimental.Callable):
            self._judge_traced(callee)
        elif self._outside.source_of(callee) or not self._is_entry_points_product(callee):
            self._unknown(callee)
        return None

    @staticmethod
    def _is_tracked(receiver: Any) -> bool:
        """Keras and TensorFlow put a layer's lists and dictionaries into classes of their own."""
        kind = type(receiver)
        return sort_of(receiver) is Sort.CONTAINER and libraries.is_tracking_class(kind)

    @staticmethod
    def _is_entry_points_product(value: Any) -> bool:
        return libraries.is_entry_point(*_name_of(type(value)))

    def _judge_traced(self, function: Any) -> None:
        """TensorFlow simplifies the algebra in a tf.function, which it must not do in a trace."""
        python = inspect.unwrap(getattr(function, "python_function", function))
        if package_of_value(python) not in MODELLING:
            self._unknown(function)

    def use(self, value: Any, *, by_library: bool = False) -> None:
        """For a value that code which is not instrumented may read in full, or call.

        A library is trusted with the objects that it holds, such as its locks.
        """
        pending, seen, outside = [value], {id(value)}, self._outside
        for value in pending:
            if (sort := sort_of(value)) is Sort.VALUE:
                continue
            if source := outside.source_of(value):
                if (id(value), by_library) in self._read_in_full:
                    continue
                self._read_in_full.add((id(value), by_library))
            for each in self._parts(value, sort, source, by_library):
                if id(each) not in seen:
                    seen.add(id(each))
                    pending.append(each)

    def use_all(self, given: list[Any], *, by_library: bool) -> None:
        for value in given:
            if value is not ABSENT and type(value) not in SCALARS:
                self.use(value, by_library=by_library)

    def _parts(self, value: Any, sort: Sort, source: Source | None, by_library: bool) -> list[Any]:
        """Takes one step of `use`, and returns the values that are used along with this one."""
        outside, parts = self._outside, []
        if sort in (Sort.CONTAINER, Sort.ARRAY):
            parts = outside.contents(value)
        if values.has_watched_attributes(value):
            if source is None and is_users(type(value)):
                outside.adopt_class(type(value))
                parts += (values.attributes_of(value) or {}).values()
        elif sort is Sort.INSTANCE and (attributes := values.attributes_of(value)) is not None:
            if source:
                outside.adopt(attributes, source.attribute("__dict__"))
            parts.append(attributes)
        elif type(value) is weakref.ref:
            outside.adopt(referent := value(), source or Source("weakref"))
            parts.append(referent)
        elif by_library and self._is_librarys_own(value, sort):
            self.prepare_member(value)
        elif sort in (Sort.FUNCTION, Sort.WRAPPER, Sort.CLASS) or callable(value):
            self.judge(value)
        elif source and sort in (Sort.OPAQUE, Sort.MODULE):
            is_plumbing = sort is Sort.MODULE or package_of_value(value) in ("python", "tensorflow")
            if not (by_library and is_plumbing):
                self._refuse("object", f"it uses `{source}`, whose state cannot be seen")
        return parts

    @staticmethod
    def _is_librarys_own(value: Any, sort: Sort) -> bool:
        """What a modelling library holds of its own making is trusted, entry point or not."""
        if sort is Sort.CLASS:
            return not is_users(value)
        if type(value) in (property, staticmethod, classmethod):
            return not is_users(values.members_of(value)[0][1])
        if type(value) is types.FunctionType and "." in value.__qualname__:  # A method.
            return not is_users(value)
        is_function = type(value) in (types.FunctionType, types.MethodType)
        return is_function and package_of_value(value) in (*MODELLING, "zentf_launch")
