"""One eager call of a Keras object, taken apart into its tensors and all else that decides it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..compat import core
from ..process.ownership import is_library, package_of_value
from ..state import here
from ..targets.arguments import signature
from . import attached


def _is_named_tuple(value: Any) -> bool:
    """Of any other class of the user's, an object may hold more than its items."""
    return (
        isinstance(value, tuple) and hasattr(value, "_fields") and not getattr(value, "__dict__", 0)
    )


def run_plainly(run: Callable[[], Any], *, holds_parts_back: bool) -> Any:
    here.caller_may_be_traced = holds_parts_back
    try:
        return run()
    finally:
        here.caller_may_be_traced = False


class Call:
    """Raises TypeError for arguments that only Keras can classify."""

    def __init__(
        self,
        owner: Any,
        method: Callable[..., Any],
        args: Any,
        kwargs: Any,
        keras: Any,
    ) -> None:
        self.owner, self.method, self.args, self.kwargs = owner, method, args, kwargs
        self.keras, self.surroundings = keras, keras.surroundings()
        self.is_taped = core.record.could_possibly_record()
        self.tensors, self.variables = list[Any](), list[Any]()
        described = self._describe_all()
        tensors, repeats = self.tensors, None
        if len(tensors) > 1 and len(distinct := {id(x): x for x in tensors}) < len(tensors):
            places = {key: at for at, key in enumerate(distinct)}
            repeats = tuple(places[id(each)] for each in tensors)
            tensors[:] = distinct.values()
        self.links = attached.gather(tensors)
        details = [self.links, *[signature(x, [], len) for x in tensors]] if self.links else ()
        # Calls of one kind differ in values and sizes alone.
        self.kind = method, (described, repeats), self.surroundings, self.is_taped, *details
        self.sizes = tuple(
            [x.shape if type(x) is np.ndarray else core.shape_of(x) for x in tensors]
        )

    def _describe_all(self) -> Any:
        return self._describe((self.args, self.kwargs) if self.kwargs else self.args)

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
        # Hugging Face's encodings and outputs, and the lists that Keras tracks, hold only items.
        if not (is_library(package_of_value(kind)) or _is_named_tuple(value)):
            raise TypeError
        if isinstance(value, Mapping):
            return kind, self._describe(dict(value))
        if isinstance(value, list | tuple):
            return kind, self._describe(list(value))
        raise TypeError

    def eager(self) -> Any:
        return self.method(self.owner, *self.args, **self.kwargs)

    def _again(self) -> "Call":
        return Call(self.owner, self.method, self.args, self.kwargs, self.keras)

    def is_intact(self) -> bool:
        """Whether the arguments are still what they were: a call can edit a list or a mask."""
        try:
            again = self._again()
        except TypeError:
            return False
        return bool(again._as_seen() == self._as_seen())

    def _as_seen(self) -> Any:
        # Keras 2 marks an input that has no mask with a mask of None.
        links = [each for each in self.links if each[2] != (None,)]
        return self.kind[1], links, list(map(id, self.tensors))

    def on(self, placeholders: Sequence[Any]) -> Any:
        """The same call, with these in place of its tensors."""
        attached.restore(placeholders, self.links)
        given = dict(zip(map(id, self.tensors), placeholders, strict=True))

        def replaced(x: Any) -> Any:
            if type(x) is tf.IndexedSlices:
                return tf.IndexedSlices(*map(replaced, (x.values, x.indices, x.dense_shape)))
            return given.get(id(x), x)

        args, kwargs = tf.nest.map_structure(replaced, (self.args, self.kwargs))
        return self.method(self.owner, *args, **kwargs)
