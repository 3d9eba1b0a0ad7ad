"""One eager call of a Keras object, taken apart into its tensors and all else that decides it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..arguments import signature
from . import attached

# Hugging Face's dictionaries of inputs.
_ENCODINGS = ("BatchEncoding", "BatchFeature")


def _described(args: Any) -> Any:
    return [[type(x).__name__, dict(x)] if type(x).__name__ in _ENCODINGS else x for x in args]


class Call:
    """Raises TypeError for arguments that only Keras can classify."""

    __slots__ = (
        "args",
        "kind",
        "kwargs",
        "links",
        "method",
        "owner",
        "sizes",
        "surroundings",
        "tensors",
    )

    def __init__(
        self,
        owner: Any,
        method: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
        surroundings: compat.Surroundings,
    ) -> None:
        self.owner, self.method, self.args, self.kwargs = owner, method, args, kwargs
        self.surroundings, self.tensors = surroundings, list[Any]()
        described = signature((_described(args), kwargs), self.tensors, len)
        self.links = attached.gather(self.tensors)
        distinct = len(set(map(id, self.tensors)))
        attached_kinds = [signature(x, [], len) for x in self.tensors] if self.links else ()
        # Calls of one kind differ in values and sizes alone.
        self.kind = described, surroundings, distinct, self.links, *attached_kinds
        self.sizes = tuple(
            [x.shape if type(x) is np.ndarray else compat.shape_of(x) for x in self.tensors]
        )

    def eager(self) -> Any:
        return self.method(self.owner, *self.args, **self.kwargs)

    def on(self, placeholders: Sequence[Any]) -> Any:
        """The same call, with these in place of its tensors."""
        attached.restore(placeholders, self.links)
        given = {id(x): each for x, each in zip(self.tensors, placeholders, strict=True)}
        order = iter(placeholders)
        args, kwargs = tf.nest.map_structure(
            lambda x: next(order) if id(x) in given else x, (self.args, self.kwargs)
        )
        return self.method(self.owner, *args, **kwargs)
