"""What Keras hangs on a tensor, such as its mask or a softmax's logits, and must go with it."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..compat import core

_LITERALS = (bool, int, str, type(None))
# The place of a tensor, the name of its attribute, and that tensor's place or a literal in a tuple.
Links = tuple[tuple[int, str, int | tuple[Any]], ...]


def gather(tensors: list[Any]) -> Links:
    """Appends the tensors that are attached to these. Raises TypeError for any other object."""
    links: list[tuple[int, str, int | tuple[Any]]] = []
    for at, tensor in enumerate(tensors):
        for name, value in vars(tensor).items() if type(tensor) is core.EagerTensor else ():
            if type(value) is core.EagerTensor:
                place = next((to for to, each in enumerate(tensors) if each is value), len(tensors))
                tensors[place : place + 1] = [value]
                links.append((at, name, place))
            elif type(value) in _LITERALS:
                links.append((at, name, (value,)))
            else:
                raise TypeError(name)
    return tuple(links)


def follow(tensors: list[Any], links: Links) -> None:
    """Appends what `gather` appended for other tensors. Raises TypeError if one is missing."""
    for at, name, place in links:
        if place == len(tensors):
            tensors.append(getattr(tensors[at], name, None))
            if not isinstance(tensors[-1], tf.Tensor):
                raise TypeError(name)


def restore(tensors: Sequence[Any], links: Links) -> None:
    for at, name, place in links:
        setattr(tensors[at], name, tensors[place] if isinstance(place, int) else place[0])
