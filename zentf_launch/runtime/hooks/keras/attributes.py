"""Notices any change to what a model's Python could read: attributes, lists, layers and methods."""

import itertools
import operator
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ... import compat

# Their objects hold nothing that decides what a layer computes.
_UNREAD = ("tensorflow.", "logging.", "builtins")
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_SCALARS = (bool, int, float, str, bytes, type(None))
_MOST_VALUES = 500_000


class TooLarge(Exception):
    pass


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (*_SCALARS, tuple) and repr(a) == repr(b))


class Attributes:
    """As they were when this was made."""

    def __init__(self, model: Any) -> None:
        self.objects: list[Any] = []
        # Live views of every container, whose values are compared by identity on each call.
        self._views: list[Iterable[Any]] = []
        # The same, without Keras's records of training and of graphs that use the layers.
        self.essence: list[Any] = []
        self._arrays: list[tuple[Any, bytes]] = []
        pending, seen = [model], set()
        while pending:
            if id(value := pending.pop()) not in seen and type(value) not in _SCALARS:
                seen.add(id(value))
                inner = self._enter(value)
                self.essence += inner
                pending += inner
                if len(self.essence) > _MOST_VALUES:
                    raise TooLarge
        for kind in dict.fromkeys(base for each in self.objects for base in type(each).__mro__):
            if kind.__module__.startswith(_UNREAD):
                continue
            self._views.append(vars(kind).values())
            self.essence += (value for name, value in vars(kind).items() if name != "__slotnames__")
        self._values = list(itertools.chain.from_iterable(self._views))

    def _enter(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray):
            self._arrays.append((value, value.tobytes()))
        elif isinstance(value, tuple):
            return list(value)
        elif isinstance(value, list | set | dict):
            view = value.values() if isinstance(value, Mapping) else compat.storage_of(value)
            self._views.append(view)
            return list(view)
        elif not isinstance(value, _CODE) and type(getattr(value, "__dict__", None)) is dict:
            module = f"{type(value).__module__}."
            if not module.startswith(_UNREAD):
                self.objects.append(value)
                self._views.append(vars(value).values())
                return [each for name, each in vars(value).items() if name not in compat.RECORDS]
        return []

    def _arrays_are_unchanged(self) -> bool:
        return all(array.tobytes() == contents for array, contents in self._arrays)

    def are_untouched(self) -> bool:
        """Quick, but False also after a change that does not matter."""
        values = list(itertools.chain.from_iterable(self._views))
        return (
            len(values) == len(self._values)
            and all(map(operator.is_, values, self._values))
            and self._arrays_are_unchanged()
        )

    def match(self, later: "Attributes") -> bool:
        return (
            len(later.essence) == len(self.essence)
            and all(map(_is_same, later.essence, self.essence))
            and self._arrays_are_unchanged()
        )
