"""Which traced loops give the gradients that the eager loop would.

A traced loop gives zeros to all that enters it. An eager one gives None to what its steps did not
use, and an optimizer then skips that weight, where zeros would let its momentum and decay act.
"""

from collections.abc import Collection, Iterable
from typing import Any

import tensorflow as tf

from ..graph import effects
from ..process.ownership import package_of

_WITHOUT_GRADIENT = frozenset("StopGradient ZerosLike OnesLike Floor Ceil Round Rint".split())
_GATHERS = frozenset({"GatherV2", "GatherNd", "ResourceGather", "ResourceGatherNd"})
# Inner control flow may skip a weight, and a loop makes a gather's `IndexedSlices` dense.
_CHANGED_IN_A_BODY = effects.BRANCHES | effects.LOOPS | _GATHERS


def carries_gradient(tensor: Any) -> bool:
    dtype = tensor.dtype
    return bool(dtype.is_floating or dtype.is_complex or dtype in (tf.resource, tf.variant))


def _upstream(tensors: Iterable[Any]) -> set[int]:
    """The ids of the tensors that a gradient of these reaches."""
    found, pending = set[int](), list(tensors)
    while pending:
        if id(tensor := pending.pop()) not in found and carries_gradient(tensor):
            found.add(id(tensor))
            pending += () if tensor.op.type in _WITHOUT_GRADIENT else tensor.op.inputs
    return found


def _is_over_time_steps(loop: Any) -> bool:
    """Keras's recurrence refuses an empty sequence, so it takes at least one step."""
    callers = ((package_of(frame.filename), frame.name) for frame in reversed(loop.traceback))
    maker = next((x for x in callers if x[0] not in ("tensorflow", "zentf_launch")), None)
    return maker in (("keras", "rnn"), ("tf_keras", "rnn"))


def is_plain_recurrence(loop: Any) -> bool:
    """Whether it takes at least one step, and each step is differentiated in the same way."""
    body = effects.body_of(loop).graph
    ops = {op.type for op in body.get_operations() if any(map(carries_gradient, op.outputs))}
    return not ops & _CHANGED_IN_A_BODY and _is_over_time_steps(loop)


def keeps_gradient_kinds(loop: Any, watched: Collection[int], results: Iterable[Any]) -> bool:
    """Each output that the results need must depend on each watched input, given by its id."""
    if not is_plain_recurrence(loop):
        return False
    body = effects.body_of(loop).graph
    given = {
        id(inner) for x, inner in zip(loop.inputs, body.inputs, strict=True) if id(x) in watched
    }
    needed = _upstream(results)
    outputs = zip(loop.outputs, body.outputs, strict=True)
    return all(given <= _upstream([inner]) for x, inner in outputs if id(x) in needed)
