"""Lets layers of one kind and configuration run on one trace, each with its own variables."""

import weakref
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from . import libraries
from .python.record import Record
from .python.values import SCALARS, Sort, sort_of


class Shared:
    """A trace and the variables that it was made with. It lives while one layer runs on it."""

    def __init__(self, trace: Any, variables: list[Any], named: list[Any]) -> None:
        # The key of `traces` holds the ids of `named`, which Python could otherwise reuse.
        self.trace, self.variables, self._named = trace, variables, named


traces: "weakref.WeakValueDictionary[Hashable, Shared]" = weakref.WeakValueDictionary()


def configuration(record: Record) -> tuple[Hashable, list[Any]]:
    """A key that is equal for calls which read the same, and the objects that it names by id."""
    labels = {name for each in libraries.loaded() for name in each.labels}
    named: list[Any] = []

    def essence(value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS or kind is tf.TensorShape:
            return kind, value if kind is bytes else repr(value)
        if kind is tuple:
            return tuple(map(essence, value))
        if issubclass(kind, tf.Variable):
            return repr(value.shape), value.dtype, value.trainable
        # What was read inside these has guards of its own.
        is_read = id(value) in record.reached.values
        if is_read and sort_of(value) in (Sort.CONTAINER, Sort.ARRAY, Sort.INSTANCE):
            return kind
        named.append(value)
        return id(value)

    guards: list[Any] = [*record.guards.reads.values(), *record.guards.contents.values()]
    telling = (each for each in guards if labels.isdisjoint(each.source.names()))
    found = frozenset((each.source, essence(each.expected)) for each in telling)
    return (found, len(record.variables)), named
