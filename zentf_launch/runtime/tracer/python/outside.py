"""Keeps track of the values that a call reached from outside itself, and guards each read of one.

The user's instrumented code reports its reads itself, so only the item or attribute that it took
gets a guard. Libraries and built-ins report nothing. So while a call is recorded, each class that
it meets reports reads of its objects' attributes, and a container that such code is given counts
as read in full. Whatever is not known here was made by the call, which may change it freely.
"""

import operator
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from ...compat import core
from .. import libraries
from ..libraries.numpy import ARRAY_LAYOUT
from . import values
from .guards import is_same
from .record import Reached
from .sources import Source
from .values import ABSENT, SCALARS, Sort, attributes_of, is_users, lookup_in_class, sort_of

_HOOK = "__getattribute__"
_MOST_GUARDED_BYTES = 1 << 26
_SLICES = (int, slice, type(None), type(...))


def _bytes_of(array: Any, key: Any) -> tuple[Any, ...]:
    if (part := np.asarray(array[key])).nbytes > _MOST_GUARDED_BYTES:
        raise ValueError("it reads an array that is too large to guard")
    return part.shape, part.dtype.str, part.tobytes()


def _layout_of(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype.str


def _slot_of(slot: Any, holder: Any) -> Any:
    try:
        return slot.__get__(holder)
    except AttributeError:
        return ABSENT


def is_plain_key(key: Any) -> bool:
    """Whether it can be kept for a guard, and hashed without running the user's code."""
    return type(key) in SCALARS or (type(key) is tuple and all(map(is_plain_key, key)))


def _is_plain_slice(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    bounds = [
        x for each in parts if type(each) is slice for x in (each.start, each.stop, each.step)
    ]
    return all(type(each) in _SLICES for each in (*parts, *bounds))


class Observer(Protocol):
    """What `Outside` reports to."""

    def attribute_read(self, holder: Any, name: str) -> None:
        """This thread is about to read an attribute of an object whose class is watched."""

    def special_method_found(self, member: Any) -> None:
        """A class of the user's has this method, which Python may call unseen."""

    def variable_found(self, variable: Any) -> None: ...


class Outside:
    """The outside values of one call."""

    def __init__(self, reached: Reached, observer: Observer) -> None:
        self._guards, self._observer, self._known = reached.guards, observer, reached.values
        self._ordinary, self.settled, self._met = reached.ordinary, reached.settled, reached.classes
        # What each object's attributes were when the call first met it.
        self._attributes: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
        self._hooked: dict[type, Any] = {}
        # The classes that this recording watches.
        self._classes: set[type] = set()

    def watch_again(self) -> None:
        """Watches what an earlier recording of the call reached. That has its guards already."""
        for kind in list(self._met):
            self.adopt_class(kind)
        for _, value in list(self._known.values()):
            if values.has_watched_attributes(value):
                self._watch(value)

    @staticmethod
    def is_hook(code: types.CodeType) -> bool:
        return code.co_name == "reporting" and code.co_filename == __file__

    def source_of(self, value: Any) -> Source | None:
        """Modules and classes outlive any call, however it came by them."""
        if found := self._known.get(id(value)):
            return found[0]
        if issubclass(type(value), type | types.ModuleType):
            return Source(value.__name__)
        return None

    def adopt(self, value: Any, source: Source, *, is_owner: bool = False) -> None:
        """Notes that the call has reached `value`, though it has read nothing of it yet."""
        if type(value) in SCALARS or id(value) in self._known or value is ABSENT:
            return
        self._known[id(value)], sort = (source, value), sort_of(value)
        if issubclass(type(value), tf.Variable):
            self._observer.variable_found(value)
        elif sort is Sort.WRAPPER:
            for name, member in values.members_of(value):
                self.adopt(member, source if name == "__func__" else source.attribute(name))
        elif sort is Sort.FUNCTION and type(value) is not types.FunctionType:
            self.adopt(getattr(value, "__self__", None), source.attribute("__self__"))
        elif sort is Sort.CONTAINER:
            self.adopt(core.storage_of(value), source)
        if not values.has_watched_attributes(value):
            return
        if is_owner:
            self._guards.expect_owner(value)
        else:
            self._guards.read(source.attribute("__class__"), type, value)
            if is_users(type(value)):
                self._guards.read(source.attribute("__dict__"), attributes_of, value)
        self._watch(value)

    def _watch(self, value: Any) -> None:
        if (attributes := attributes_of(value)) is not None:
            self._attributes[id(value)] = attributes, dict(attributes)
        self.adopt_class(type(value))

    def adopt_class(self, kind: type) -> None:
        if kind in self._classes:
            return
        self._classes.add(kind)
        self._met.add(kind)
        for base in filter(values.is_python_class, kind.__mro__):
            members = dict(base.__dict__)
            if base in self._hooked:
                members.pop(_HOOK)
                members |= {_HOOK: self._hooked[base]} if self._hooked[base] is not ABSENT else {}
            self._guards.expect_class(base, members)
            for name, member in members.items() if is_users(base) else ():
                if name[:2] == "__" and name != "__init__" and sort_of(member) is not Sort.CLASS:
                    self._observer.special_method_found(member)
        if values.is_python_class(kind) and not issubclass(kind, type | types.ModuleType):
            self._hook(kind)

    def _own_reader(self, kind: type) -> Any:
        """The `__getattribute__` that the class has when no call is being recorded."""
        readers = (self._hooked.get(x, x.__dict__.get(_HOOK, ABSENT)) for x in kind.__mro__)
        return next(each for each in readers if each is not ABSENT)

    def _hook(self, kind: type) -> None:
        read = self._own_reader(kind)
        thread = threading.get_ident()
        this_thread = threading.get_ident
        settled, on_read = self.settled, self._observer.attribute_read

        def reporting(holder: Any, name: str) -> Any:
            if (id(holder), name) not in settled and this_thread() == thread:
                on_read(holder, name)
            return read(holder, name)

        own = kind.__dict__.get(_HOOK, ABSENT)
        type.__setattr__(kind, _HOOK, reporting)
        self._hooked[kind] = own

    def unhook(self) -> None:
        while self._hooked:
            kind, own = self._hooked.popitem()
            type.__delattr__(kind, _HOOK) if own is ABSENT else type.__setattr__(kind, _HOOK, own)

    def read(self, source: Source, probe: Callable[..., Any], *arguments: Any) -> Any:
        """Makes a read, guards it, and adopts what it gave."""
        self.adopt(value := self._guards.read(source, probe, *arguments), source)
        return value

    def read_variable(self, name: str, storage: Any) -> Any:
        """Of a cell, or of a module's globals."""
        if type(storage) is types.CellType:
            return self.read(Source(name), values.contents_of, storage)
        return self.read(Source(name), dict.get, storage, name, ABSENT)

    def _of_class(self, classes: tuple[type, ...], name: str) -> Any:
        self._guards.names.add(name)
        member = lookup_in_class(classes, name)
        if member is not ABSENT:
            definer = next(each for each in classes if name in each.__dict__)
            self.adopt(member, Source(definer.__name__).attribute(name))
        return member

    def _own_attribute(self, holder: Any, source: Source, name: str) -> Any:
        attributes, at_first = self._attributes.get(id(holder)) or (attributes_of(holder),) * 2
        if attributes is None or at_first is None:
            return ABSENT
        value, source = at_first.get(name, ABSENT), source.attribute(name)
        self._guards.expect(source, value, dict.get, attributes, name, ABSENT)
        self.adopt(value, source)
        return attributes.get(name, ABSENT)

    def attribute(self, holder: Any, name: str) -> list[Any]:
        """Guards a read of an attribute. Returns what it found in the object and in its class."""
        kind, source = type(holder), self.source_of(holder)
        if source and (kind, name) in self._ordinary:
            return [self._own_attribute(holder, source, name), self._ordinary[kind, name]]
        if kind is super:
            classes = holder.__self_class__.__mro__
            return [self._of_class(classes[classes.index(holder.__thisclass__) + 1 :], name)]
        if (sort := sort_of(holder)) is Sort.CLASS:
            if values.is_python_class(holder):
                self.adopt_class(holder)
            return [self._of_class(holder.__mro__, name)]
        if is_watched := values.has_watched_attributes(holder):
            self.adopt_class(kind)
        member = self._of_class(kind.__mro__, name) if is_watched else ABSENT
        if source is None:
            return [member]
        if sort is Sort.ARRAY:
            self._guards.measure(source.attribute("shape"), _layout_of, holder)
            return [] if name in ARRAY_LAYOUT else [holder]
        if name == "__dict__" and (attributes := attributes_of(holder)) is not None:
            self.adopt(attributes, source.attribute(name))
            return [attributes]
        if type(member) is types.MemberDescriptorType:
            return [self.read(source.attribute(name), _slot_of, member, holder)]
        if sort is Sort.VALUE and type(getattr(holder, name, ())) in SCALARS:
            self._guards.measure(source.attribute(name), getattr, holder, name)
            return []
        if sort is Sort.CONTAINER and core.is_tracking_wrapper(kind):
            return [holder] if issubclass(type(core.storage_of(holder)), tuple) else []
        found = [self._own_attribute(holder, source, name), member]
        if is_watched and type(self._own_reader(kind)) is types.FunctionType:
            # Such a class may answer with any other attribute, as a configuration's aliases do.
            self.adopt(attributes := attributes_of(holder), source.attribute("__dict__"))
            found.append(attributes)
        elif is_watched and sort is Sort.INSTANCE:
            self._ordinary[kind, name] = member
        # A named tuple's fields, and those of a dictionary with `__getattr__`, are its items.
        is_method = callable(lookup_in_class(kind.__mro__, name))
        is_field = sort is Sort.CONTAINER and not is_method and found[0] is ABSENT
        return [*found, holder] if is_field else found

    def _plain(self, holder: Any) -> Any:
        """The built-in container behind `holder`, if no Python of a subclass stands between."""
        if sort_of(holder) is not Sort.CONTAINER or is_users(type(holder)):
            return None
        plain = core.storage_of(holder)
        is_python = type(getattr(type(plain), "__getitem__", None)) is types.FunctionType
        return None if is_python else plain

    def item(self, holder: Any, key: Any) -> bool:
        """Guards a read of one item. False if the whole holder must count as read."""
        if (source := self.source_of(holder)) is None:
            return self._plain(holder) is not None
        if sort_of(holder) is Sort.ARRAY and _is_plain_slice(key):
            try:
                self._guards.measure(source.item(key), _bytes_of, holder, key)
            except IndexError:
                return False
            return True
        plain = self._plain(holder)
        if issubclass(type(plain), dict) and is_plain_key(key):
            value = self.read(source.item(key), dict.get, plain, key, ABSENT)
            return value is not ABSENT or not hasattr(plain, "__missing__")
        if hasattr(plain, "index") and type(key) is int and -len(plain) <= key < len(plain):
            self.read(source.item(key), operator.getitem, plain, key)
            return True
        return False

    def membership(self, holder: Any, key: Any) -> bool:
        """Guards `key in holder`. False if the whole holder must count as read."""
        source, plain = self.source_of(holder), self._plain(holder)
        if not (source and issubclass(type(plain), dict | set | frozenset) and is_plain_key(key)):
            return False
        self._guards.read(source.item(key), operator.contains, plain, key)
        return True

    def length(self, holder: Any) -> bool:
        """Guards its length. False if the whole holder must count as read."""
        source, plain = self.source_of(holder), self._plain(holder)
        if source and sort_of(holder) is Sort.ARRAY:
            self._guards.measure(source.attribute("shape"), _layout_of, holder)
        elif source and plain is not None:
            self._guards.measure(Source(f"len({source})"), len, plain)
        return plain is not None or sort_of(holder) is Sort.ARRAY

    def contents(self, holder: Any) -> list[Any]:
        """Guards all that a container or an array holds. Returns its items, scalars aside."""
        source = self.source_of(holder)
        if sort_of(holder) is Sort.ARRAY:
            if source:
                self._guards.measure(source, _bytes_of, holder, ...)
            return []
        views = values.views_of(plain := core.storage_of(holder))
        if source is None:
            return [x for view in views for x in view if type(x) not in SCALARS]
        self._guards.expect_contents(source, plain, views)
        found = []
        for view in views:
            is_keyed = view is not views[0]
            for key, value in zip(views[0], view, strict=True) if is_keyed else enumerate(view):
                if type(value) not in SCALARS:
                    self.adopt(value, source.item(key))
                    found.append(value)
        return found

    def changed_attributes(self) -> Iterator[tuple[Source, dict[str, Any], str, Any]]:
        """The attributes that the call has changed, each with its dictionary and old value."""
        notes = {name for each in libraries.loaded() for name in each.notes}
        for key, (attributes, at_first) in self._attributes.items():
            now = dict(attributes)
            if len(now) != len(at_first) or not all(
                map(operator.is_, now.values(), at_first.values())
            ):
                for name in sorted((now.keys() | at_first.keys()) - notes):
                    if not is_same(now.get(name, ABSENT), before := at_first.get(name, ABSENT)):
                        yield self._known[key][0].attribute(name), attributes, name, before
