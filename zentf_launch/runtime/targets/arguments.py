"""Takes a call's arguments apart and puts its results together, faster than tf.nest does."""

import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..compat import core
from ..feeding.feed import Feed

Packer = Callable[[Sequence[Any]], Any]
_LITERALS = (bool, int, str, type(None))
# A trace for an argument of these dtypes depends on more than its dtype and shape.
_HANDLES = (tf.resource.as_datatype_enum, tf.variant.as_datatype_enum)


def _unknown(value: Any) -> Any:
    raise TypeError


def _literal_key(key: Any) -> Any:
    return key if type(key) is str else (type(key), key)


def signature(
    value: Any,
    tensors: list[Any],
    sized: Callable[[Any], Any] = tuple,
    other: Callable[[Any], Any] = _unknown,
    is_other: Callable[[Any], bool] | None = None,
) -> Any:
    """Collects the tensors. `other` describes any further value, or raises TypeError."""
    kind = type(value)
    if kind is core.EagerTensor and (dtype := core.dtype_number_of(value)) not in _HANDLES:
        tensors.append(value)
        return dtype, sized(core.shape_of(value))
    if kind is tuple or kind is list:
        return kind, *[signature(each, tensors, sized, other, is_other) for each in value]
    if kind is dict or kind is OrderedDict:
        # The tensors go in TensorFlow's order, but Python can see the dictionary's own.
        items = [signature(value[name], tensors, sized, other, is_other) for name in sorted(value)]
        return kind, tuple(map(_literal_key, value)), *items
    if is_other and is_other(value):
        return other(value)
    if kind in _LITERALS:
        return kind, value
    if kind is np.ndarray and value.dtype.kind in "fiub":
        tensors.append(value)
        return kind, value.dtype, sized(value.shape)
    if kind is Feed:
        tensors += value.tensors
        return kind, value.signature
    return other(value)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, tf.Tensor)


def _packer(structure: Any, places: Iterator[int], is_leaf: Callable[[Any], bool]) -> Packer:
    kind = type(structure)
    if kind is dict or kind is OrderedDict:
        parts = {name: _packer(structure[name], places, is_leaf) for name in sorted(structure)}
        named = [(name, parts[name]) for name in structure]
        return lambda flat: kind([(name, pack(flat)) for name, pack in named])
    if kind in (tuple, list):
        items = [_packer(each, places, is_leaf) for each in structure]
        return lambda flat: kind([pack(flat) for pack in items])
    if tf.nest.is_nested(structure) or not is_leaf(structure):
        raise TypeError
    return operator.itemgetter(next(places))


def packer(structure: Any, is_leaf: Callable[[Any], bool] = _is_tensor) -> Packer | None:
    """From flat leaves to `structure`, if that has only plain containers and such leaves."""
    try:
        return _packer(structure, itertools.count(), is_leaf)
    except TypeError:
        return None
