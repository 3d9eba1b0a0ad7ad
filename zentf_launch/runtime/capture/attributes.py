"""Guards what a call's Python could read: attributes, containers, classes, cells and globals."""

import array
import collections
import contextlib
import functools
import itertools
import operator
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..ownership import MODELLING, is_library, package_of_value
from .reads import Reads

SCALARS = (bool, int, float, complex, str, bytes, type(None))
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_BUFFERS = (np.ndarray, bytearray, array.array)
# Their objects hold nothing that decides what a layer computes.
_UNREAD = ("tensorflow.", "logging.", "builtins.", "_thread.", "threading.")
_WRAPPERS = (
    types.CellType,
    functools.partial,
    property,
    types.MethodType,
    staticmethod,
    classmethod,
)
# Modules of the standard library whose objects only hold attributes.
_PLAIN = ("argparse", "collections")
_HEAP_TYPE = 1 << 9
_MOST_VALUES = 500_000
_ABSENT = object()
# In place of the holder of an entry: the object that is called, or a module.
ROOT, GLOBAL = -1, -2
Parts = list[tuple[Any, Any]]


class TooLarge(Exception):
    """Comparing it before each call would take longer than the call."""


class _Lookup:
    """A live view of some entries of some dictionaries."""

    def __init__(self, places: Iterable[tuple[dict[str, Any], str]]) -> None:
        self._dictionaries, self._names = [*zip(*places, strict=True)] or [(), ()]

    def __iter__(self) -> Iterator[Any]:
        return map(dict.get, self._dictionaries, self._names, itertools.repeat(_ABSENT))


class _Members:
    """A live view of attributes that are in no dictionary, such as slots."""

    def __init__(self, holder: Any, names: list[str]) -> None:
        self._holder, self.names = holder, names

    def __iter__(self) -> Iterator[Any]:
        for name in self.names:
            try:
                yield getattr(self._holder, name)
            except (AttributeError, ValueError):  # An empty slot or cell.
                yield _ABSENT


@functools.lru_cache(maxsize=1024)
def _member_names(kind: type) -> list[str]:
    if issubclass(kind, types.CellType):
        return ["cell_contents"]
    if issubclass(kind, functools.partial):
        return ["func", "args", "keywords"]
    if issubclass(kind, property):
        return ["fget"]
    if issubclass(kind, types.MethodType):
        return ["__func__", "__self__"]
    if issubclass(kind, staticmethod | classmethod):
        return ["__func__"]
    slotted = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (each for base in slotted for each in vars(base).items())
    return [name for name, value in members if isinstance(value, types.MemberDescriptorType)]


def _is_unread(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(_UNREAD) and is_library(package_of_value(kind))


@functools.lru_cache(maxsize=1024)
def _is_users(kind: type) -> bool:
    return not is_library(package_of_value(kind))


def is_transparent(value: Any) -> bool:
    """Whether a walk sees all of its state."""
    kind: Any = type(value)
    if isinstance(value, (*_SEQUENCES, *_BUFFERS, dict, types.MappingProxyType, tf.Module)):
        return True
    if isinstance(value, _WRAPPERS) or value is _ABSENT or kind is types.SimpleNamespace:
        return True
    # A class that is written in C, or derives from one, keeps state that Python cannot list.
    is_python = all(is_python_class(base) for base in kind.__mro__[:-1])
    package = package_of_value(kind)
    return is_python and (
        package in MODELLING or not is_library(package) or kind.__module__ in _PLAIN
    )


def is_python_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ".py"
    return bool(kind.__flags__ & _HEAP_TYPE) and file.endswith((".py", ".pyc"))


def _is_record(holder: Any, name: str, value: Any) -> bool:
    """What Keras notes about training and saving. The user may have an attribute of that name."""
    if name not in compat.RECORDS:
        return False
    is_keras = any(package_of_value(base) in MODELLING for base in type(holder).__mro__)
    is_like_one = name[0] == "_" or value is None or type(value) is bool or callable(value)
    return is_keras and (is_like_one or package_of_value(value) in MODELLING)


class Walk:
    """Takes values apart into what the call could read of them."""

    def __init__(self, reads: Reads | None) -> None:
        self._reads = reads
        # Live views of all that was taken apart.
        self.views: list[Iterable[Any]] = []
        self.buffers: list[tuple[Any, bytes]] = []

    def _members(self, holder: Any, names: list[str]) -> Parts:
        if names:
            self.views.append(view := _Members(holder, names))
            return list(zip(names, view, strict=True))
        return []

    def _attributes(self, holder: Any, known: Any, *, is_users: bool) -> Parts:
        reads = self._reads
        if is_users and reads and not reads.is_reflective:
            # A subclass often keeps things, such as a replay buffer, that its call never looks at.
            names = [name for name in known if name in reads.names or name[:2] == "__"]
            self.views += [known.keys(), _Lookup((known, name) for name in names)]
        else:
            names = list(known)
            self.views += [known.keys(), known.values()] if is_users else [known.values()]
        named = reads.users_names if reads else ()
        parts = ((name, known[name]) for name in names)
        return [each for each in parts if each[0] in named or not _is_record(holder, *each)]

    def _of_class(self, kind: type) -> Parts:
        if _is_unread(kind):
            return []
        known, reads = vars(kind), self._reads
        self.views.append(known.values())
        # `copy` and `pickle` leave this note on a class.
        parts = [each for each in known.items() if each[0] != "__slotnames__"]
        if _is_users(kind) and reads and not reads.is_reflective:
            parts = [each for each in parts if each[0] in reads.names or each[0][:2] == "__"]
        return [*parts, *(("__base__", base) for base in kind.__bases__)]

    def _of_function(self, function: Any) -> Parts:
        if self._reads and id(function.__code__) not in self._reads.users:
            return (
                []
                if is_library(package_of_value(function))
                else self._members(function, ["__code__"])
            )
        if not self._reads and is_library(package_of_value(function)):
            return []
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        members = self._members(function, ["__code__", "__defaults__", "__kwdefaults__"])
        return [*members, *cells, *self._attributes(function, vars(function), is_users=True)]

    def _of_container(self, value: Any) -> Parts:
        if isinstance(value, dict | types.MappingProxyType):
            plain: Mapping[Any, Any] = getattr(value, "__wrapped__", value)
            self.views += [plain.keys(), plain.values()]
            return [((key,), each) for key, each in plain.items()]
        if isinstance(value, _SEQUENCES):
            items = compat.storage_of(value)
            self.views += [] if isinstance(value, tuple | frozenset) else [items]
            return list(enumerate(items))
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            self.buffers.append((value, value.tobytes()))
            return list(enumerate(value.flat))
        if isinstance(value, _BUFFERS):
            self.buffers.append((value, _bytes_of(value)))
        return []

    def parts(self, value: Any) -> Parts:
        """Each with its key: a name for an attribute, a number or a tuple for an item."""
        kind: Any = type(value)
        if isinstance(value, type):
            return self._of_class(value)
        if kind is types.FunctionType:
            return self._of_function(value)
        if isinstance(value, types.ModuleType):
            return []
        found = self._of_container(value)
        if kind.__module__ == "builtins" or not _is_unread(kind) or isinstance(value, tf.Module):
            found += self._members(value, _member_names(kind))
            if isinstance(known := getattr(value, "__dict__", None), dict):
                found += self._attributes(value, known, is_users=_is_users(kind))
            found.append(("__class__", kind))
        return found


def _bytes_of(buffer: Any) -> bytes:
    if isinstance(buffer, np.ndarray):
        return repr((buffer.shape, buffer.dtype)).encode() + buffer.tobytes()
    return bytes(buffer)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (*SCALARS, tuple) and repr(a) == repr(b))


def _is_followed(holder: Any, key: Any) -> bool:
    """A library's class is guarded by the identity of its members, without what they hold."""
    return key == "__base__" or not isinstance(holder, type) or _is_users(holder)


class Attributes:
    """The state of `root` and of the globals in `reads`, as it was when this was made."""

    def __init__(self, root: Any, reads: Reads | None = None) -> None:
        self.reads, walk = reads, Walk(reads)
        # For each value: the place of its holder in this list, its key there, and the value.
        self.entries: list[tuple[int, Any, Any]] = []
        pending, seen = [(ROOT, root)], {id(root)}
        if reads:
            places = [(space, name) for (_, name), space in (reads.deep | reads.shallow).items()]
            walk.views.append(view := _Lookup(places))
            self.entries += [(GLOBAL, name, x) for (_, name), x in zip(places, view, strict=True)]
            pending += [(at, x) for at, (_, _, x) in enumerate(self.entries[: len(reads.deep)])]
        # Breadth first, so that a change is named by its shortest path.
        for at, holder in pending:
            for key, value in walk.parts(holder):
                if (
                    type(value) not in SCALARS
                    and id(value) not in seen
                    and _is_followed(holder, key)
                ):
                    seen.add(id(value))
                    pending.append((len(self.entries), value))
                self.entries.append((at, key, value))
            if len(self.entries) > _MOST_VALUES:
                raise TooLarge("it holds too many values to watch")
        self._views, self._buffers = walk.views, walk.buffers
        self._values = list(itertools.chain.from_iterable(self._views))

    def values(self) -> Iterator[Any]:
        return (value for _, _, value in self.entries)

    def _changed_buffer(self) -> Any:
        return next((x for x, contents in self._buffers if _bytes_of(x) != contents), None)

    def are_untouched(self) -> bool:
        """Quick, but False also after a change that does not matter."""
        # Another thread may be changing a container at this moment.
        with contextlib.suppress(RuntimeError):
            values = list(itertools.chain.from_iterable(self._views))
            return (
                len(values) == len(self._values)
                and all(map(operator.is_, values, self._values))
                and not (self._buffers and self._changed_buffer() is not None)
            )
        return False

    def path(self, at: int) -> str:
        if at < 0:
            return "self" if at == ROOT else ""
        holder, key, _ = self.entries[at]
        step = f".{key}" if isinstance(key, str) else f"[{key[0] if type(key) is tuple else key!r}]"
        return (self.path(holder) + step).lstrip(".")

    def first_change(self, later: "Attributes") -> str | None:
        """Its path, such as `self.cfg.temperature`."""
        for at, (ours, theirs) in enumerate(zip(self.entries, later.entries, strict=False)):
            if ours[0] != theirs[0] or not _is_same(ours[1], theirs[1]):
                # An attribute or an item has come or gone.
                is_new = theirs[1] not in [
                    key for holder, key, _ in self.entries if holder == theirs[0]
                ]
                return later.path(at) if is_new else self.path(at)
            if not _is_same(ours[2], theirs[2]):
                return self.path(at)
        if len(self.entries) != len(later.entries):
            longer = max(self, later, key=lambda each: len(each.entries))
            return longer.path(len(longer.entries) - 1)
        if (buffer := self._changed_buffer()) is not None:
            return self.path(next(at for at, x in enumerate(self.values()) if x is buffer))
        return None


class Unchanged:
    """The guard on a trace's Python. Its calls have an `owner`: the layer, loss or optimizer."""

    def __init__(self, attributes: Attributes) -> None:
        self._attributes, self._change = attributes, ""

    def holds(self, call: Any) -> bool:
        if (before := self._attributes).are_untouched():
            return True
        try:
            now = Attributes(call.owner, before.reads)
        except (TooLarge, RuntimeError):
            self._change = "self"
            return False
        if (change := before.first_change(now)) is None:
            self._attributes = now
            return True
        self._change = change
        return False

    def why(self) -> str:
        return f"`{self._change}` changed"
