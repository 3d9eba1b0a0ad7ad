"""Batches of arrays in memory, behind the face of a tf.data iterator.

Keras's own loops and step functions run on it unchanged. To a tf.function it is just the tensors
of the present batch, so the loop moves it on before each step.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..compat import core
from ..compat.tensors import tensor_of


class Present(NamedTuple):
    """As a tf.experimental.Optional."""

    value: Any

    def has_value(self) -> bool:
        return True

    def get_value(self) -> Any:
        return self.value


class _FeedSpec(tf.TypeSpec):  # type: ignore[misc]
    """Lets a tf.function take a `Feed` as the tensors of its batch."""

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    value_type = property(lambda self: Feed)
    _component_specs = property(lambda self: tf.nest.flatten(self.element_spec))

    def _serialize(self) -> Any:
        return (self.element_spec,)

    def _to_components(self, value: "Feed") -> Any:
        return list(value.tensors)

    def _from_components(self, components: Sequence[Any]) -> "Feed":
        return Feed(self.element_spec, iter([components])).advance()


class Feed(tf.data.Iterator):  # type: ignore[misc]
    """One pass over some `Batches`."""

    def __init__(self, spec: Any, batches: Iterator[Sequence[Any]], signature: Any = None) -> None:
        self._spec, self._batches, self.signature = spec, batches, signature
        self._is_flat = type(spec) is tuple and not any(map(tf.nest.is_nested, spec))
        self.tensors: Sequence[Any] = ()
        self.has_two_sizes = False
        # Takes that many of the next batches at once, if they come in the arrays' own order.
        self.take_stacked: Any = None
        self.count = 0

    element_spec = property(lambda self: self._spec)
    _type_spec = property(lambda self: _FeedSpec(self._spec))

    def advance(self) -> "Feed":
        self.tensors = next(self._batches)
        return self

    def get_next(self) -> Any:
        if self._is_flat:
            return tuple(self.tensors)
        return tf.nest.pack_sequence_as(self._spec, self.tensors)

    __next__ = get_next

    def get_next_as_optional(self) -> Present:
        return Present(self.get_next())

    def through_pipeline(self) -> Any:
        """A real iterator that is about to give the present batch, for the report to time."""
        rows, is_fixed = len(self.tensors[0]), tf.nest.flatten(self._spec)[0].shape[0] is not None
        dataset = tf.data.Dataset.from_tensor_slices(self.get_next())
        return iter(dataset.batch(rows, drop_remainder=is_fixed))


def _taker(tensor: Any) -> Callable[[Any], Any]:
    """Takes the rows that a slice or an array of indices names."""
    if tensor.dtype == tf.string:
        return lambda rows: tensor[rows] if type(rows) is slice else tf.gather(tensor, rows)
    array = core.array_of(tensor)
    return lambda rows: tensor_of(array[rows] if type(rows) is slice else array.take(rows, 0))


class Batches:
    """In place of the dataset that Keras would build. `orders` gives each epoch's permutation."""

    def __init__(self, arrays: Any, size: int, orders: Iterable[Any] = (None,)) -> None:
        self._tensors = [
            tensor_of(x)
            if type(x) is np.ndarray and x.dtype.kind == "f"
            else tf.convert_to_tensor(x)
            for x in tf.nest.flatten(arrays)
        ]
        self.rows, self.size, self.orders = core.shape_of(self._tensors[0])[0], size, orders
        self.count = -(-self.rows // size)
        batch = None if self.rows % size else size
        specs = [tf.TensorSpec((batch, *core.shape_of(x)[1:]), x.dtype) for x in self._tensors]
        self._spec = tf.nest.pack_sequence_as(arrays, specs)
        self._signature = repr(self._spec)

    def _batches(self, cursor: list[int]) -> Iterator[Sequence[Any]]:
        """`cursor` holds the first row of the next batch."""
        for order in self.orders:
            if order is None and self.count == 1:
                yield self._tensors
                continue
            takers, cursor[0] = list(map(_taker, self._tensors)), 0
            indices = None if order is None else np.asarray(tf.nest.flatten(order)[0])
            while (start := cursor[0]) < self.rows:
                rows, cursor[0] = slice(start, start + self.size), start + self.size
                yield [take(rows if indices is None else indices[rows]) for take in takers]

    def _stacked(self, cursor: list[int], count: int) -> list[Any]:
        start, cursor[0] = cursor[0], cursor[0] + count * self.size
        parts = (_taker(x)(slice(start, cursor[0])) for x in self._tensors)
        return [tf.reshape(x, (count, self.size, *x.shape[1:])) for x in parts]

    def __iter__(self) -> Feed:
        feed = Feed(self._spec, self._batches(cursor := [0]), self._signature)
        feed.count, feed.has_two_sizes = self.count, self.count > 1 and self.rows % self.size > 0
        if self.orders == (None,):
            feed.take_stacked = functools.partial(self._stacked, cursor)
        return feed
