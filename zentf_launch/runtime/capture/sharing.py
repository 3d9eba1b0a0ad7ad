"""Lets layers of one kind and configuration run on one trace, each with its own variables."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from .attributes import GLOBAL, SCALARS, Attributes, is_transparent


class Shared:
    """A trace and the variables that it was made with. It lives while one layer runs on it."""

    def __init__(self, trace: Any, variables: list[Any], attributes: Attributes) -> None:
        self.trace, self.variables = trace, variables
        # Its key names these by id.
        self._named = [each for each in attributes.values() if _essence(each) == id(each)]


traces: "weakref.WeakValueDictionary[Hashable, Shared]" = weakref.WeakValueDictionary()


def _essence(value: Any) -> Any:
    if type(value) in SCALARS or isinstance(value, tf.TensorShape):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, tf.Variable):
        return repr(value.shape), value.dtype, value.trainable
    is_plumbing = type(value).__module__ in ("_thread", "threading", "weakref")
    is_code = isinstance(value, type) or hasattr(value, "__code__")
    return type(value) if not is_code and (is_plumbing or is_transparent(value)) else id(value)


def configuration(attributes: Attributes) -> Hashable:
    """Equal for layers that trace to the same graph."""
    found, is_label = [], list[bool]()
    for holder, key, value in attributes.entries:
        is_label.append(
            (holder >= 0 and is_label[holder])
            or (isinstance(key, str) and bool(compat.LABELS.search(key)))
        )
        if not is_label[-1]:
            found.append((key, id(value) if holder == GLOBAL else _essence(value)))
    return tuple(found)


def variables_in(attributes: Attributes) -> list[Any]:
    """In an order that layers of one configuration share."""
    return [each for each in attributes.values() if isinstance(each, tf.Variable)]
