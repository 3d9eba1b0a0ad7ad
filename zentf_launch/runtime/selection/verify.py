"""Compares a new executable with TensorFlow, on the program's own arguments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..engines.contract import Executable

# Relative to a tensor's largest value.
_TOLERANCES = {"fp32": 2e-4, "bf16": 0.15}
# A gradient that should be zero is pure rounding, so small tensors are judged beside the largest.
_FLOOR_OF_RESULTS, _FLOOR_OF_VARIABLES = 0.005, 0.02
# An optimizer divides small gradients by their own size.
_SLACK_OF_VARIABLES = 5
_MOST_LABELS_CHANGED_BY_BF16 = 0.25


class Snapshot:
    """One call's arguments, with what its variables held."""

    def __init__(
        self,
        args: Sequence[Any],
        variables: Mapping[int, Any],
        results: Sequence[Any] | None = None,
    ) -> None:
        """`results` are TensorFlow's, where the call has run already and has changed nothing."""
        self._args, self.results = list(args), results and list(results)
        self._values = {at: _read(args[at], held.dtype) for at, held in variables.items()}

    def args(self) -> list[Any]:
        """With new variables. They share memory with the program's until either is written."""
        copies = list(self._args)
        for at, value in self._values.items():
            copies[at] = tf.raw_ops.VarHandleOp(
                dtype=value.dtype, shape=value.shape, shared_name=compat.context.anonymous_name()
            )
            tf.raw_ops.AssignVariableOp(resource=copies[at], value=value)
        return copies

    def run(self, executable: Executable, written: Iterable[int]) -> tuple[Any, list[Any]]:
        """The results, and the values that the written variables were left with."""
        args = self.args()
        outputs = executable(args)
        return outputs, [_read(args[at], self._values[at].dtype) for at in written]


def _read(handle: Any, dtype: Any) -> Any:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)


def _array(tensor: Any) -> Any:
    if tensor.dtype == tf.variant:
        return np.zeros(())
    if tensor.dtype == tf.resource:
        return np.zeros(tensor.shape)
    array = np.asarray(compat.array_of(tensor))
    return array.astype(np.float32) if tensor.dtype in (tf.bfloat16, tf.float16) else array


def _largest(array: Any) -> float:
    if array.dtype.kind not in "fc":
        return 0
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def _error(found: Any, wanted: Any, floor: float, precision: str) -> float:
    if found.dtype != wanted.dtype or found.shape != wanted.shape:
        return math.inf
    a, b = _array(found), _array(wanted)
    if b.dtype.kind not in "fc":
        changed = float(np.mean(a != b)) if b.size else 0
        flips = precision == "bf16" and changed <= max(
            _MOST_LABELS_CHANGED_BY_BF16, 1 / (b.size or 1)
        )
        return 0 if flips or not changed else math.inf
    finite = np.isfinite(b)
    if not np.array_equal(np.isfinite(a), finite) or not np.array_equal(
        a[~finite], b[~finite], equal_nan=True
    ):
        return math.inf
    with np.errstate(all="ignore"):
        difference = _largest(np.asarray(a - b))
    # The program itself chose a coarser or a finer type.
    scale = {tf.bfloat16: 200, tf.float16: 50, tf.float64: 1e-5}.get(wanted.dtype, 1)
    return difference / max(_largest(b), floor, 1e-30) / (scale if precision == "fp32" else 1)


def _worst(found: Sequence[Any], wanted: Sequence[Any], floor: float, precision: str) -> float:
    if len(found) != len(wanted):
        return math.inf
    floor *= min(1, max((_largest(_array(each)) for each in wanted), default=0))
    errors = (_error(a, b, floor, precision) for a, b in zip(found, wanted, strict=True))
    return max(errors, default=0)


def error_of(
    executable: Executable,
    reference: Executable,
    snapshot: Snapshot,
    written: Sequence[int],
    precision: str,
) -> float | None:
    """The largest relative error, or None if these arguments can show nothing."""
    try:
        known = snapshot.results
        wanted, wanted_state = (known, []) if known else snapshot.run(reference, written)
        found, state = snapshot.run(executable, written)
    except tf.errors.OpError:
        return None
    if found is None or wanted is None:
        return None
    return max(
        _worst(found, wanted, _FLOOR_OF_RESULTS, precision),
        _worst(state, wanted_state, _FLOOR_OF_VARIABLES, precision) / _SLACK_OF_VARIABLES,
    )


def complaint_about(found: Sequence[Any], wanted: Sequence[Any], precision: str) -> str | None:
    return complaint(_worst(found, wanted, _FLOOR_OF_RESULTS, precision), precision)


def complaint(error: float, precision: str) -> str | None:
    if error <= _TOLERANCES[precision]:
        return None
    if error == math.inf:
        return "its answer differs in shape, type, integers or non-finite values"
    return f"its answer is off by {error:.1e} of the largest value"
