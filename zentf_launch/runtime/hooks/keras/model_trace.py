"""One trace of a model's call, which gives results of the same types, structure and masks."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ... import compat
from ...graph import effects
from ...selection import verify
from ...tensors import tensor_of
from ..arguments import packer
from ..functions import call_trace
from .shortcuts import dense_as_one_product

Shape = tuple[int | None, ...]


class Untraceable(Exception):
    """The message says why."""


def _with_masks(results: Any) -> tuple[list[Any], list[int]]:
    """The tensors, followed by their masks, and which tensors those belong to."""
    tensors = [each for each in tf.nest.flatten(results) if each is not None]
    if not tensors or not all(isinstance(each, tf.Tensor) for each in tensors):
        raise Untraceable("it returns something other than dense tensors")
    masks = {at: m for at, x in enumerate(tensors) if (m := compat.mask_of(x)) is not None}
    return [*tensors, *masks.values()], list(masks)


class ModelTrace:
    def __init__(
        self,
        name: str,
        call: Callable[[Sequence[Any]], Any],
        tensors: Sequence[Any],
        shapes: Sequence[Shape],
    ) -> None:
        """`call` runs the model on other tensors. None in `shapes` leaves a size open."""

        def flat(*placeholders: Any) -> list[Any]:
            with dense_as_one_product():
                self._structure = call(placeholders)
            outputs, self._masked = _with_masks(self._structure)
            return outputs

        flat.__name__ = re.sub(r"\W", "_", name, flags=re.ASCII)
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True)]
        # AutoGraph takes seconds on a large model, and only a branch on a tensor needs it.
        quick = tf.function(tf.autograph.experimental.do_not_convert(flat), autograph=False)
        try:
            self._trace = quick.get_concrete_function(*specs)
        except tf.errors.OperatorNotAllowedInGraphError:
            self._trace = tf.function(flat).get_concrete_function(*specs)
        ops = effects.op_types([compat.atomic_of(self._trace)])
        self.is_pure, self._shapes = effects.is_pure(ops), shapes
        if op := effects.unrepeatable(ops):
            raise Untraceable(f"{op} keeps state or a random stream")
        if not self.is_pure and any(None in shape for shape in shapes):
            raise Untraceable("it writes variables, and its shapes change")
        self._pack = packer(self._structure)
        self._gaps = [each is None for each in tf.nest.flatten(self._structure)]
        # Keras and Hugging Face treat a size of 1 apart, so each pattern of ones is checked.
        self.checked: set[Any] = set()

    def fits(self, shapes: Sequence[Shape]) -> bool:
        pairs = (
            pair
            for ours, theirs in zip(self._shapes, shapes, strict=True)
            for pair in zip(ours, theirs, strict=True)
        )
        return all(size if wanted is None else size == wanted for wanted, size in pairs)

    def __call__(self, tensors: Sequence[Any]) -> Any:
        tensors = [tensor_of(x) if type(x) is np.ndarray else x for x in tensors]
        outputs = call_trace(self._trace, tensors, list)
        for at in reversed(self._masked):
            setattr(outputs[at], compat.MASK, outputs.pop())
        if self._pack:
            return self._pack(outputs)
        given = iter(outputs)
        flat = [None if gap else next(given) for gap in self._gaps]
        return tf.nest.pack_sequence_as(self._structure, flat)

    def check(self, tensors: Sequence[Any], wanted: Any, precision: str) -> None:
        """Against the eager call's results. One that writes variables cannot be run again."""
        found = self(tensors) if self.is_pure else self._structure
        tf.nest.assert_same_structure(found, wanted)
        (ours, masked), (theirs, wanted_masked) = _with_masks(found), _with_masks(wanted)
        if masked != wanted_masked or type(wanted) not in (type(found), compat.EagerTensor):
            raise Untraceable("its trace returns other types or masks")
        if self.is_pure and (wrong := verify.complaint_about(ours, theirs, precision)):
            raise Untraceable(f"as a trace, {wrong}")
