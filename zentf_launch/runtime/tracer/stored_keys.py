"""Describes all that a recorded call read, in words that are the same in every process.

Two calls with one description do the same, so one's graph serves the other. Whatever has no such
description, as a tensor or a closure on a layer has not, makes a call unfit for the store.
"""

import enum
import functools
import itertools
import os
import sys
import threading
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.store import digest
from . import libraries
from .python.record import Record
from .python.sources import ARGUMENTS, OWNER, Source
from .python.values import ABSENT, SCALARS, Sort, members_of, sort_of

_SAID_BY_REPR = (tf.DType, tf.TensorShape, tf.TensorSpec, enum.Enum, np.generic)
_NAMED = (Sort.FUNCTION, Sort.CLASS)
# What was read inside these has guards of its own.
_GUARDED_INSIDE = (Sort.CONTAINER, Sort.INSTANCE)


class Indescribable(Exception):
    """The message is the type of the value."""


def _is_found_by_name(value: Any) -> bool:
    """Unlike a closure, whose name says nothing of what it holds."""
    module = sys.modules.get(getattr(value, "__module__", ""))
    names = getattr(value, "__qualname__", "").split(".")
    return functools.reduce(lambda x, name: getattr(x, name, None), names, module) is value


class Reads:
    """The digests of what a call read, and of the library files that those things come from."""

    def __init__(self, record: Record) -> None:
        self._record, self._modules = record, set[str]()
        self._labels = {name for each in libraries.loaded() for name in each.labels}
        self._variables = {id(each): at for at, each in enumerate(record.variables)}
        # Numbers, by id, for the model's objects and the ways to them. They show what is shared.
        self._objects: dict[int, int] = {}
        self._paths: dict[int, int | None] = {}
        self._numbers = itertools.count()
        self.values = digest(repr(self._all()))
        files = (vars(sys.modules.get(x, sys)).get("__file__") for x in sorted(self._modules))
        stamps = [(x.st_size, x.st_mtime_ns) for x in map(os.stat, filter(None, files))]
        self.files = digest(repr(stamps))

    def _path(self, source: Source) -> int | None:
        """None for one that starts in a library."""
        if (key := id(source)) not in self._paths:
            holder = source.holder
            is_own = self._path(holder) is not None if holder else source in (OWNER, ARGUMENTS)
            self._paths[key] = next(self._numbers) if is_own else None
        return self._paths[key]

    def _all(self) -> tuple[list[Any], list[str]]:
        """The model's part, in the order of the reads, and the libraries', which has no order."""
        guards, own, others = self._record.guards, list[Any](), list[Any]()
        reads: list[Any] = [*guards.reads.values(), *guards.contents.values()]
        for source, value in ((each.source, each.expected) for each in reads):
            is_own = self._path(source) is not None
            # A name can decide which input is which. Any other label says nothing.
            if source.key in self._labels and not source.is_item and type(value) is not str:
                continue
            if is_own:
                own.append((self._paths.get(id(source.holder)), source.key, self._own(value)))
            else:
                others.append((str(source), self._librarys(value)))
        for members in guards.classes.values():
            kind, names = self._librarys(members.kind), guards.names.intersection(members.expected)
            others += [(kind, name, self._librarys(members.expected[name])) for name in names]
        return own, sorted(map(repr, others))

    def _own(self, value: Any) -> Any:
        if (kind := type(value)) in SCALARS:
            return value
        if kind is tuple:
            return list(map(self._own, value))
        if (number := self._objects.get(id(value))) is not None:
            return (number,)
        self._objects[id(value)] = number = len(self._objects)
        return number, self._object(value, is_own=True)

    def _librarys(self, value: Any) -> Any:
        if (kind := type(value)) is tuple:
            return list(map(self._librarys, value))
        return value if kind in SCALARS else (self._object(value, is_own=False),)

    def _object(self, value: Any, *, is_own: bool) -> Any:
        kind, sort = type(value), sort_of(value)
        if value is ABSENT or issubclass(kind, _SAID_BY_REPR):
            return value is ABSENT or repr(value)
        if id(value) in self._variables:
            return self._variables[id(value)], str(value.shape), str(value.dtype), value.trainable
        if issubclass(kind, ModuleType):
            self._modules.add(name := vars(value).get("__name__", ""))
            return name
        if sort in _NAMED and (not is_own or _is_found_by_name(value)):
            self._modules.add(module := getattr(value, "__module__", None) or "")
            return module, getattr(value, "__qualname__", "")
        describe = self._own if is_own else self._librarys
        # What cannot change needs no guard, so it is described here.
        if sort is Sort.WRAPPER and is_own:
            return kind.__name__, describe(tuple(x for _, x in members_of(value)))
        if issubclass(kind, tuple | frozenset):
            items = [repr(describe(each)) for each in value]
            return self._librarys(kind), items if issubclass(kind, tuple) else sorted(items)
        is_read = sort in _GUARDED_INSIDE and id(value) in self._record.reached.values
        is_read = is_read and SCALARS.isdisjoint(kind.__mro__)
        is_librarys = not is_own and sort not in (Sort.VALUE, Sort.ARRAY)
        if is_read or is_librarys or kind in (threading.local, tf.name_scope):
            return self._librarys(kind)
        raise Indescribable(kind.__name__)
