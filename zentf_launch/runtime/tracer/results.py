"""All that Python can see of a call's results: their structure, and which are one object."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..engines.contract import Refusal
from ..targets.arguments import packer
from . import attached
from .python.host_values import HostValue, is_host_data
from .refusals import Untraceable

_TENSOR = object()
_NOT_TENSORS = "it returns something other than dense tensors"


def _leaves(results: Any) -> tuple[list[Any], list[Any]]:
    """The tensors, and all leaves with a mark in place of each tensor."""
    leaves = tf.nest.flatten(results)
    # An update returns the variable that it wrote.
    allowed = tf.Tensor | tf.Variable | str | None
    if not all(isinstance(each, allowed) or is_host_data(each) for each in leaves):
        raise Untraceable(_NOT_TENSORS)
    marked = [_TENSOR if isinstance(each, tf.Tensor) else each for each in leaves]
    return [each for each in leaves if isinstance(each, tf.Tensor)], marked


def with_attached(results: Any) -> tuple[list[Any], attached.Links]:
    """The tensors of a call's results, followed by the masks and logits attached to them."""
    tensors = _leaves(results)[0]
    try:
        return tensors, attached.gather(tensors)
    except TypeError as error:
        raise Untraceable(f"a result carries `{error}`, which a trace would lose") from None


def numbers_in(results: Any) -> list[Any]:
    """The Python numbers and NumPy arrays among a call's results."""
    return list(filter(is_host_data, tf.nest.flatten(results)))


def containers_in(value: Any) -> list[Any]:
    """The mutable containers in a value. A program can tell each of them from a copy."""
    if not tf.nest.is_nested(value):
        return []
    items = value.values() if isinstance(value, Mapping) else value
    inner = (
        [x for each in items for x in containers_in(each)] if isinstance(items, Collection) else []
    )
    return inner if isinstance(value, tuple) else [value, *inner]


def outline_of(value: Any) -> Any:
    """The types of its containers, and the order of their keys."""
    if isinstance(value, Mapping):
        return type(value), *[(key, outline_of(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), *map(outline_of, value)
    return None


class Results:
    """The form of an eager call's results, which its trace fills with new tensors.

    A result that is one of the call's arguments, a tensor that the program holds, or an earlier
    result is not computed. The trace hands out that very object, as the eager call did.
    """

    def __init__(
        self, eager: Any, arguments: Sequence[Any], outside: Collection[int], *, of_library: bool
    ) -> None:
        """`outside` has the ids of the objects that the call did not make.

        A library's own step passes empty lists along to mean "nothing", and any such list will do.
        """
        containers = [id(x) for x in containers_in(eager) if not (of_library and len(x) == 0)]
        if len(set(containers)) < len(containers) or any(x in outside for x in containers):
            raise Untraceable("it returns a container that it did not make, or one twice")
        (tensors, self.links), self._leaves = with_attached(eager), _leaves(eager)[1]
        self._count, self._outline = sum(x is _TENSOR for x in self._leaves), outline_of(eager)
        self._held = [each for each in tensors if id(each) in outside]
        # For each tensor, its place among the arguments, the held tensors and the graph's outputs.
        given, self._places = [*arguments, *self._held], list[int]()
        known = {id(each): at for at, each in enumerate(given)}
        for tensor in tensors:
            if id(tensor) not in known:
                known[id(tensor)] = len(given)
                given.append(tensor)
            self._places.append(known[id(tensor)])
        self._first_computed = first = len(arguments) + len(self._held)
        self._are_all_computed = self._places == list(range(first, first + len(tensors)))
        self.are_tensors_alone = self._count == len(self._leaves) and not self._held

    def outputs_among(self, traced: Any, placeholders: Sequence[Any]) -> list[Any]:
        """What the graph must compute, given the results of the call while it is traced."""
        if outline_of(traced) != self._outline:
            raise Refusal("its results have another structure when it is traced")
        if HostValue in map(type, tf.nest.flatten(outline_of(traced))):
            raise Untraceable("it returns a dictionary whose keys change")
        pairs = list(zip(tf.nest.flatten(traced), self._leaves, strict=True))
        # For each leaf that Python computes anew in each call, its slot in the `HostProgram`.
        self._hosted = {at: x.slot for at, (x, _) in enumerate(pairs) if type(x) is HostValue}
        fixed = [pair for at, pair in enumerate(pairs) if at not in self._hosted]
        if any(type(y) is np.ndarray for _, y in fixed):
            raise Untraceable(_NOT_TENSORS)
        if any(x != y for x, y in fixed if is_host_data(y) or type(y) is str):
            raise Refusal("it returns a number that depends on a size")
        if self._hosted:
            self._leaves = [None if at in self._hosted else x for at, x in enumerate(self._leaves)]
            traced = tf.nest.pack_sequence_as(traced, self._leaves)
        tensors = [each for each, leaf in pairs if leaf is _TENSOR]
        attached.follow(tensors, self.links)
        known = [*placeholders, *self._held]
        for tensor, place in zip(tensors, self._places, strict=True):
            if place == len(known):
                known.append(tensor)
            elif known[place] is not tensor:
                raise Refusal("which of its results are one object may depend on sizes or values")
        self._pack_as(traced)
        return known[self._first_computed :]

    def _pack_as(self, traced: Any) -> None:
        self._pack = packer(traced, lambda leaf: True) or partial(tf.nest.pack_sequence_as, traced)

    @property
    def form(self) -> Any:
        """All but the tensors, as plain data. None if they hold anything of the program's."""
        is_plain = not self._held and all(x is _TENSOR or x is None for x in self._leaves)
        return (self._outline, self._places, self.links) if is_plain else None

    def take_form_of(self, eager: Any, placeholder: Any) -> None:
        """In place of `outputs_among`, for a graph that an earlier run made for this `form`."""
        self._hosted = {}
        self._pack_as(tf.nest.map_structure(lambda x: x if x is None else placeholder, eager))

    def packed(
        self, outputs: list[Any], arguments: Sequence[Any], hosted: Sequence[Any] = ()
    ) -> Any:
        if not self._are_all_computed:
            known = [*arguments, *self._held, *outputs]
            outputs = [known[at] for at in self._places]
        if self.links:
            attached.restore(outputs, self.links)
            outputs = outputs[: self._count]
        if self._count == len(self._leaves):
            return self._pack(outputs)
        given = iter(outputs)
        flat = [next(given) if leaf is _TENSOR else leaf for leaf in self._leaves]
        for at, slot in self._hosted.items():
            flat[at] = hosted[slot]
        return self._pack(flat)
