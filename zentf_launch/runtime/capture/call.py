"""One eager call of a Keras object, taken apart into its tensors and all else that decides it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..arguments import signature
from . import attached


class Call:
    """Raises TypeError for arguments that only Keras can classify."""

    def __init__(
        self, owner: Any, method: Callable[..., Any], args: Any, kwargs: Any, keras: compat.Keras
    ) -> None:
        self.owner, self.method, self.args, self.kwargs = owner, method, args, kwargs
        self.keras, self.surroundings = keras, keras.surroundings()
        self.is_taped = compat.record.could_possibly_record()
        self.tensors, self.variables = list[Any](), list[Any]()
        described = self._describe((args, kwargs) if kwargs else args)
        self.links = attached.gather(tensors := self.tensors)
        details = [self.links, *[signature(x, [], len) for x in tensors]] if self.links else ()
        distinct = len(set(map(id, tensors)))
        # Calls of one kind differ in values and sizes alone.
        self.kind = method, described, self.surroundings, self.is_taped, distinct, *details
        self.sizes = tuple(
            [x.shape if type(x) is np.ndarray else compat.shape_of(x) for x in tensors]
        )

    def _describe(self, value: Any) -> Any:
        return signature(value, self.tensors, len, self._describe_other)

    def _describe_other(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, self.keras.variable_types):
            self.variables.append(value)
            return id(value)
        if kind is float:
            return kind, value.hex()
        if kind is tf.IndexedSlices:
            return kind, self._describe((value.values, value.indices, value.dense_shape))
        # Such as Hugging Face's encodings and outputs, and the lists that Keras tracks.
        if isinstance(value, Mapping):
            return kind, self._describe(dict(value))
        if isinstance(value, list | tuple):
            return kind, self._describe(list(value))
        raise TypeError

    def eager(self) -> Any:
        return self.method(self.owner, *self.args, **self.kwargs)

    def is_intact(self) -> bool:
        """Whether the arguments are still what they were: a call can edit a list or a mask."""
        try:
            again = Call(self.owner, self.method, self.args, self.kwargs, self.keras)
        except TypeError:
            return False
        return again.kind[1] == self.kind[1] and [*map(id, again.tensors)] == [
            *map(id, self.tensors)
        ]

    def on(self, placeholders: Sequence[Any]) -> Any:
        """The same call, with these in place of its tensors."""
        attached.restore(placeholders, self.links)
        given, order = set(map(id, self.tensors)), iter(placeholders)

        def replaced(x: Any) -> Any:
            if type(x) is tf.IndexedSlices:
                return tf.IndexedSlices(*map(replaced, (x.values, x.indices, x.dense_shape)))
            return next(order) if id(x) in given else x

        args, kwargs = tf.nest.map_structure(replaced, (self.args, self.kwargs))
        return self.method(self.owner, *args, **kwargs)
