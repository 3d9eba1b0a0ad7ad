"""One trace of an eager call, which gives results of the same types, structure and attachments."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..arguments import packer
from ..engines.contract import Refusal
from ..graph import effects
from ..precision import Precision
from ..selection.hooked import call_trace
from ..selection.verify import Wrong, compare_results
from ..sizes import Sizes, is_exact
from ..tensors import tensor_of
from . import attached
from .call import Call
from .open_sizes import readers_noted
from .shortcuts import dense_as_one_matmul


class Untraceable(Refusal):
    """The call cannot be traced as it is. That may be bad luck, such as a signal handler."""

    may_pass = True


def _leaves(results: Any) -> tuple[list[Any], list[bool]]:
    """The tensors, and for each leaf whether it is one."""
    leaves = tf.nest.flatten(results)
    tensors = [each for each in leaves if each is not None]
    if not tensors or not all(isinstance(each, tf.Tensor) for each in tensors):
        raise Untraceable("it returns something other than dense tensors")
    return tensors, [each is not None for each in leaves]


def _with_attached(results: Any) -> tuple[list[Any], attached.Links]:
    tensors = _leaves(results)[0]
    try:
        return tensors, attached.gather(tensors)
    except TypeError as error:
        raise Untraceable(f"a result carries `{error}`, which a trace would lose") from None


class Trace:
    """`results` are those of `call`, run eagerly. None in `sizes` leaves a size open."""

    def __init__(self, name: str, call: Call, results: Any, sizes: Sizes) -> None:
        self._links = _with_attached(results)[1]
        self._is_tensor, traced = _leaves(results)[1], list[Any]()

        def flat(*placeholders: Any) -> list[Any]:
            with dense_as_one_matmul():
                traced[:] = [call.on(placeholders)]
            outputs = _leaves(traced[0])[0]
            attached.follow(outputs, self._links)
            return outputs

        flat.__name__ = re.sub(r"\W", "_", name, flags=re.ASCII)
        specs = [
            tf.TensorSpec(*each)
            for each in zip(sizes, (x.dtype for x in call.tensors), strict=True)
        ]
        # AutoGraph takes seconds on a large model, and only a branch on a tensor needs it.
        quick = tf.function(tf.autograph.experimental.do_not_convert(flat), autograph=False)
        try:
            with readers_noted() as self.doubts:
                self.function = quick.get_concrete_function(*specs)
        except tf.errors.OperatorNotAllowedInGraphError:
            self.function, self.doubts = (
                tf.function(flat).get_concrete_function(*specs),
                {"AutoGraph"},
            )
        ops = effects.op_types([compat.atomic_of(self.function)])
        self.is_pure, self._structure = effects.is_pure(ops), traced[0]
        if op := effects.unrepeatable(ops):
            raise Untraceable(f"{op} keeps state or a random stream")
        if not (self.is_pure or is_exact(sizes)):
            raise Refusal("it writes variables, and its shapes change")
        tf.nest.assert_same_structure(self._structure, results)
        self._pack = packer(self._structure)

    def __call__(self, tensors: Sequence[Any]) -> Any:
        tensors = [tensor_of(x) if type(x) is np.ndarray else x for x in tensors]
        outputs = call_trace(self.function, tensors, list)
        if self._links:
            attached.restore(outputs, self._links)
            outputs = outputs[: sum(self._is_tensor)]
        if self._pack:
            return self._pack(outputs)
        given = iter(outputs)
        flat = [next(given) if is_tensor else None for is_tensor in self._is_tensor]
        return tf.nest.pack_sequence_as(self._structure, flat)

    def verify(self, tensors: Sequence[Any], wanted: Any, precision: Precision) -> None:
        """Against the eager call's results. One that writes variables cannot be run again."""
        if not self.is_pure:
            return
        found = self(tensors)
        tf.nest.assert_same_structure(found, wanted)
        (ours, links), (theirs, wanted_links) = _with_attached(found), _with_attached(wanted)
        if links != wanted_links or type(wanted) is not type(found):
            raise Wrong("it returns other types or masks")
        compare_results(ours, theirs, precision)
