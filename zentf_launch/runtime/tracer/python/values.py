"""Sorts values by how their state can be seen. What fits no other sort is opaque."""

import collections
import enum
import functools
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...compat import core
from ...process.ownership import is_library, package_of_value
from .. import libraries
from .host_values import HostValue

SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
# Stands for an attribute, an item or a global that does not exist.
ABSENT = object()
_CONTAINERS = (
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
    *(dict, list, tuple, set, frozenset, bytearray, types.MappingProxyType),
)
_FUNCTIONS = (
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodWrapperType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
# Each of these passes a call on to the members that are named.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
}
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Sort(enum.Enum):
    """How much of a value can change, and where such a change shows."""

    # Nothing in Python can change, as in a dtype or a tensor. A variable's value is in the graph.
    VALUE = enum.auto()
    CONTAINER = enum.auto()
    ARRAY = enum.auto()
    MODULE = enum.auto()
    CLASS = enum.auto()
    FUNCTION = enum.auto()
    WRAPPER = enum.auto()
    # All of its state is in its attributes.
    INSTANCE = enum.auto()
    OPAQUE = enum.auto()


def is_users(value: Any) -> bool:
    """Of a function or a class."""
    return not is_library(package_of_value(value))


def is_python_class(kind: type) -> bool:
    """A class that is written in C keeps state that Python cannot list."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ".py"
    is_mutable = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    has_layout = bool(kind.__dictoffset__) or "__slots__" in kind.__dict__
    return is_mutable and has_layout and file.endswith((".py", ".pyc"))


def _has_plain_state(base: type) -> bool:
    if base is object or base is types.SimpleNamespace or base in _CONTAINERS or base in SCALARS:
        return True
    return is_python_class(base) and (is_users(base) or libraries.is_plain_class(base))


def is_transparent(kind: type) -> bool:
    """Whether all the state of its objects is in their attributes and items."""
    return all(map(_has_plain_state, kind.__mro__))


def _sort_of_class(kind: type) -> Sort:
    if kind in SCALARS or kind is HostValue:
        return Sort.VALUE
    if issubclass(kind, type):
        return Sort.CLASS
    if issubclass(kind, types.ModuleType):
        return Sort.MODULE
    if kind in _FUNCTIONS or libraries.is_function_type(kind):
        return Sort.FUNCTION
    if kind in _WRAPPERS:
        return Sort.WRAPPER
    if kind is np.ndarray:
        return Sort.ARRAY
    if kind in _CONTAINERS or core.is_tracking_wrapper(kind):
        return Sort.CONTAINER
    if is_transparent(kind):
        return Sort.CONTAINER if issubclass(kind, _CONTAINERS) else Sort.INSTANCE
    return Sort.VALUE if libraries.is_value_type(kind) and not is_users(kind) else Sort.OPAQUE


_sorts: "weakref.WeakKeyDictionary[type, Sort]" = weakref.WeakKeyDictionary()


def sort_of(value: Any) -> Sort:
    if (found := _sorts.get(kind := type(value))) is None:
        found = _sorts[kind] = _sort_of_class(kind)
    return Sort.OPAQUE if found is Sort.ARRAY and value.dtype.hasobject else found


def has_watched_attributes(value: Any) -> bool:
    """Whether it is an instance of a Python class, and so can report each read of an attribute."""
    kind, sort = type(value), sort_of(value)
    if sort is Sort.CONTAINER:
        return is_python_class(kind) and not core.is_tracking_wrapper(kind)
    return sort is Sort.INSTANCE and is_python_class(kind)


def members_of(wrapper: Any) -> list[tuple[str, Any]]:
    return [(name, getattr(wrapper, name)) for name in _WRAPPERS[type(wrapper)]]


def attributes_of(value: Any) -> dict[str, Any] | None:
    """An object's `__dict__`, fetched without running any of its class's code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):  # A proxy's class may have borrowed another's descriptor.
        return None
    return found if issubclass(type(found), dict) else None


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def lookup_in_class(classes: Iterable[type], name: str) -> Any:
    for base in classes:
        if (found := base.__dict__.get(name, ABSENT)) is not ABSENT:
            return found
    return ABSENT


def builtin_base(container: Any) -> Any:
    """The built-in class whose methods read this container without running a subclass's code."""
    return next(base for base in _CONTAINERS if issubclass(type(container), base))


def is_mapping(container: Any) -> bool:
    return issubclass(type(container), dict | types.MappingProxyType)


class _Items:
    """A live view of a sequence or set whose class may have replaced `__iter__`."""

    def __init__(self, container: Any) -> None:
        self._container, self._iterate = container, builtin_base(container).__iter__

    def __iter__(self) -> Any:
        return self._iterate(self._container)


def views_of(container: Any) -> list[Iterable[Any]]:
    """Live views of all that it holds: its items, or its keys and then its values."""
    base = builtin_base(container)
    if is_mapping(container):
        return [base.keys(container), base.values(container)]
    return [container if type(container) is base else _Items(container)]
