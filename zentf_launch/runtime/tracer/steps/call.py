"""One call of a step: its arguments and its state, taken apart as a layer's arguments are."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...compat import core, keras_parts
from ...state import runtime
from ...targets.arguments import signature
from .. import attached
from ..call import Call
from ..python.effects import Address, Place, is_dataset
from ..python.host_values import Hosts, is_host_data
from ..python.values import ABSENT, Sort, sort_of

# Longer lists are data, which belongs in an array. Each call would pay for going through them.
_MOST_NUMBERS, _MOST_LEAVES = 256, 2048
_BY_IDENTITY = (Sort.INSTANCE, Sort.FUNCTION, Sort.CLASS, Sort.MODULE, Sort.VALUE)


class _OutsideKeras:
    """A step is traced only outside Keras's calls and scopes, so nothing is passed down to it."""

    variable_types = ()

    def surroundings(self) -> keras_parts.Surroundings:
        found = (keras.surroundings() for keras in runtime.keras_packages.values())
        is_special = any(x.nested or x.autocast or x.special for x in found)
        return keras_parts.Surroundings(False, None, None, is_special or core.context.is_async())

    def pass_down(self, training: Any) -> None:
        pass


def _has_parts(value: Any) -> bool:
    """Whether it is taken apart like a container, as an `attrs` object is."""
    return type(value) is tf.IndexedSlices or bool(tf.nest.is_nested(value))


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class StepCall(Call):
    """`variables` are all the objects in it that are told by their identity."""

    def __init__(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        shape_for: Callable[[list[Any]], Any],
        state: list[Any] | None = None,
    ) -> None:
        self.numbers, self._shape_for, self._state = list[Any](), shape_for, state
        self._leaves = 0
        # The states of the random streams before the call, if it is a sample.
        self.streams: Sequence[tuple[Any, Any]] = ()
        super().__init__(function, _call, args, kwargs, _OutsideKeras())

    def _describe_all(self) -> Any:
        arguments = super()._describe_all()
        self.shape, self.given_numbers = self._shape_for(self.variables), len(self.numbers)
        self.places: list[Place] = self.shape.state
        self.state = self._state or [each.read() for each in self.places]
        unchanged = (at for at in range(self.given_numbers) if at not in self.shape.changing)
        self._fixed = [at for at in unchanged if type(self.numbers[at]) is not np.ndarray]
        fixed = [(at, repr(self.numbers[at])) for at in self._fixed]
        return arguments, self._describe(self.state), *fixed

    def _describe(self, value: Any) -> Any:
        return signature(value, self.tensors, len, self._describe_other, self._stays_in_python)

    def _stays_in_python(self, value: Any) -> bool:
        self._leaves += 1
        if self._leaves + len(self.tensors) > _MOST_LEAVES:
            raise TypeError
        return type(value) is int or is_dataset(value)

    def _describe_other(self, value: Any) -> Any:
        if is_host_data(value) and len(self.numbers) < _MOST_NUMBERS:
            self.numbers.append(value)
            return (value.dtype, value.shape) if type(value) is np.ndarray else type(value)
        is_object = sort_of(value) in _BY_IDENTITY and not _has_parts(value)
        if is_object and not is_host_data(value):
            self.variables.append(value)
            return id(value)
        if value is ABSENT:
            raise TypeError
        return super()._describe_other(value)

    def _again(self) -> "StepCall":
        return StepCall(self.owner, self.args, self.kwargs, lambda _: self.shape, self.state)

    def _as_seen(self) -> Any:
        return super()._as_seen(), list(map(id, self.numbers))

    @property
    def hosted(self) -> list[Any]:
        """What its trace's `HostProgram` is given."""
        return [*self.numbers, *self.tensors]

    def by_address(self, state: Sequence[Any]) -> dict[Address, Any]:
        return {place.address: value for place, value in zip(self.places, state, strict=True)}

    def standing_in(self, placeholders: Sequence[Any], hosts: Hosts) -> tuple[Any, Any, Any]:
        """The arguments, the keywords and the state, with these in place of all that changes."""
        attached.restore(placeholders, self.links)
        given, numbers = {}, itertools.count()
        for at, (x, placeholder) in enumerate(zip(self.tensors, placeholders, strict=True)):
            is_array = type(x) is np.ndarray
            at += len(self.numbers)
            given[id(x)] = hosts.given(at, x, placeholder) if is_array else placeholder

        def replaced(x: Any) -> Any:
            if type(x) is tf.IndexedSlices:
                return tf.IndexedSlices(*map(replaced, (x.values, x.indices, x.dense_shape)))
            if id(x) in given or type(x) is bool or not is_host_data(x):
                return given.get(id(x), x)
            return x if (at := next(numbers)) in self._fixed else hosts.given(at, x)

        args, kwargs, state = tf.nest.map_structure(replaced, (self.args, self.kwargs, self.state))
        return args, kwargs, self.by_address(state)
