"""Compares an executable with the graph that the program traced, on the program's own arguments."""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..assumptions.precision import Precision
from ..compat import core
from ..engines import inner_sizes
from ..engines.contract import Executable
from ..state import runtime

# A gradient that should be zero is pure rounding, so small tensors are judged beside the others.
_FLOOR_OF_RESULTS, _FLOOR_OF_UPDATES = 0.005, 0.001
# An update may be off by this many times what TensorFlow's own moves when its inputs are rounded.
_TIMES_THE_NOISE = 4
# A value that lies at a kink, such as a clip's, crosses it in only some draws of rounded inputs.
_DRAWS_OF_NOISE = 8
_SLIGHT_ERROR, _SLIGHT_ERROR_OF_UPDATES = 0.05, 0.5
# The program itself chose a coarser or a finer type.
_TOLERANCE_SCALES = {tf.bfloat16: 200, tf.float16: 50, tf.float64: 1e-5}
_EPSILONS = {tf.bfloat16: 2**-7, tf.float16: 2**-10, tf.float64: 2**-52}


class Wrong(Exception):
    """A build's answer is not TensorFlow's. The message says by how much.

    `error` is that amount, in the measure of the limit that was passed.
    """

    def __init__(self, text: str, error: float = 1.0, *, is_slight: bool | None = None) -> None:
        super().__init__(text)
        # Whether rounding could have done it, by flipping one ReLU or one close label.
        self.error = error
        self.is_slight = error <= _SLIGHT_ERROR if is_slight is None else is_slight


class _Inconclusive(Exception):
    """The reference raised an error or the build declined, so this call shows nothing."""


def empty_variable(like: Any) -> Any:
    """The handle of a new one, which has no value yet."""
    name = core.context.anonymous_name()
    return tf.raw_ops.VarHandleOp(dtype=like.dtype, shape=like.shape, shared_name=name)


class Snapshot:
    """One call's arguments, with what its variables held.

    The `frozen` variables are read only when needed: a write to one ends the challenge anyway.
    """

    def __init__(
        self, args: Sequence[Any], variables: Mapping[int, Any], frozen: Collection[int] = ()
    ) -> None:
        self._args, self._variables = list(args), variables
        self._values = {at: self._read(args, at) for at in variables if at not in frozen}

    def _read(self, args: Sequence[Any], at: int) -> Any:
        return tf.raw_ops.ReadVariableOp(resource=args[at], dtype=self._variables[at].dtype)

    def args(self, edit: Callable[[Any], Any] = lambda x: x, *, frozen: bool = False) -> list[Any]:
        """With new variables. They share memory with the program's until either is written."""
        copies = list(map(edit, self._args))
        for at in self._variables if frozen else self._values:
            value = edit(self._values[at] if at in self._values else self._read(self._args, at))
            copies[at] = self.variable(value)
        return copies

    @staticmethod
    def variable(value: Any) -> Any:
        """The handle of a new one."""
        handle = empty_variable(value)
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)
        return handle

    def values(self, args: Sequence[Any], places: Iterable[int]) -> list[Any]:
        return [self._read(args, at) for at in places]

    def run(self, executable: Executable, written: Iterable[int]) -> tuple[Any, list[Any]]:
        """The results, and the values that the written variables were left with."""
        args = self.args()
        return executable(args), self.values(args, written)


def _array(tensor: Any) -> Any:
    if tensor.dtype == tf.variant:
        return np.zeros(())
    if tensor.dtype == tf.resource:
        return np.zeros(tensor.shape)
    array = np.asarray(core.array_of(tensor))
    return array.astype(np.float32) if tensor.dtype in (tf.bfloat16, tf.float16) else array


def _largest(array: Any) -> float:
    if array.dtype.kind not in "fc":
        return 0
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def finite_parts(found: Any, wanted: Any, label_tolerance: float) -> tuple[Any, Any] | None:
    """As arrays, with zero for what is not finite. None for integers, which are compared here."""
    if found.dtype != wanted.dtype or found.shape != wanted.shape:
        raise Wrong("its answer differs in shape or type")
    a, b = _array(found), _array(wanted)
    if b.dtype.kind not in "fc":
        if b.size and (share := float(np.mean(a != b))) > label_tolerance:
            is_slight = share <= _SLIGHT_ERROR or share * b.size < 2
            raise Wrong("its answer differs in its integers", share, is_slight=is_slight)
        return None
    if (finite := np.isfinite(b)).all() and np.isfinite(a).all():
        return a, b
    if not np.array_equal(np.isfinite(a), finite) or not np.array_equal(
        a[~finite], b[~finite], equal_nan=True
    ):
        raise Wrong("its answer differs in its non-finite values")
    return np.where(finite, a, 0), np.where(finite, b, 0)


def compare_results(found: Sequence[Any], wanted: Sequence[Any], precision: Precision) -> float:
    """The largest error, as a share of its result's largest value. Raises `Wrong`."""
    largest = 0.0
    if len(found) != len(wanted):
        raise Wrong("it gives another number of results")
    with np.errstate(all="ignore"):
        floor = _FLOOR_OF_RESULTS * min(1, max((_largest(_array(x)) for x in wanted), default=0))
        for ours, theirs in zip(found, wanted, strict=True):
            if parts := finite_parts(ours, theirs, precision.label_tolerance):
                scale = 1 if precision.is_lowered else _TOLERANCE_SCALES.get(theirs.dtype, 1)
                error = _largest(parts[0] - parts[1]) / max(_largest(parts[1]), floor, 1e-30)
                if error > scale * precision.tolerance:
                    raise Wrong(f"its answer is off by {error:.1e} of the largest value", error)
                largest = max(largest, error)
    return largest


def are_identical(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and _array(a).tobytes() == _array(b).tobytes())


def _size(array: Any) -> float:
    """The root of the mean square."""
    if not (largest := _largest(np.asarray(array))):
        return 0.0
    return largest * math.sqrt(np.mean(np.square(np.abs(array) / largest)))


def _update(before: Any, after: Any) -> Any:
    a, b = _array(before), _array(after)
    if b.dtype.kind not in "fc":
        return np.zeros(())
    return np.nan_to_num(b - a if a.shape == b.shape else b, posinf=0, neginf=0)


def compare_updates(
    before: Sequence[Any],
    found: Sequence[Any],
    wanted: Sequence[Any],
    precision: Precision,
    noise: Callable[[], Iterable[Sequence[float]]] = tuple,
) -> None:
    """A step changes a weight by little, so it is the change that must be right. Raises `Wrong`.

    `noise` gives, for each draw of rounded inputs, how far each of TensorFlow's own updates moved.
    """
    with np.errstate(all="ignore"):
        sizes = [_size(_update(*pair)) for pair in zip(before, wanted, strict=True)]
        floor = _FLOOR_OF_UPDATES * statistics.median_low([x for x in sizes if x] or [0])
        for at, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            if not (parts := finite_parts(ours, theirs, 0)):
                continue
            rounding = _EPSILONS.get(theirs.dtype, 2**-23) * _size(parts[1])
            allowed = precision.update_tolerance * sizes[at] + rounding + floor
            error = _size(parts[0] - parts[1])
            if error > allowed and all(error > allowed + _TIMES_THE_NOISE * x[at] for x in noise()):
                share = error / max(sizes[at], 1e-30)
                text = f"its update of a variable is off by {share:.1e} of that update"
                raise Wrong(text, share, is_slight=share <= _SLIGHT_ERROR_OF_UPDATES)


class Comparison:
    """A sample of a traced function's call. The reference runs on it at most once."""

    is_complete = True

    def __init__(
        self, snapshot: Snapshot, reference: Executable, written: Sequence[int], outputs: Any = None
    ) -> None:
        """`outputs` are the reference's, if it has just run this call and written nothing."""
        self.snapshot, self.outputs = snapshot, outputs
        self._reference, self._written = reference, written

    def _run_reference(self, edit: Callable[[Any], Any] = lambda x: x) -> tuple[Any, Any, Any]:
        # On copies of all variables: a gather would slow down the program's own for good.
        args = self.snapshot.args(edit, frozen=True)
        before = self.snapshot.values(args, self._written)
        return self._reference(args), before, self.snapshot.values(args, self._written)

    @cached_property
    def _wanted(self) -> tuple[Any, Any, Any]:
        try:
            return self._run_reference() if self.outputs is None else (self.outputs, [], [])
        except tf.errors.OpError:
            return None, None, None

    def wanted(self) -> Any:
        """The reference's results, or None if it raised an error."""
        return self._wanted[0]

    def _run_on_rounded_inputs(self, precision: Precision, seed: int = 0) -> tuple[Any, Any, Any]:
        signs = np.random.default_rng(seed)

        def rounded(x: Any) -> Any:
            if not x.dtype.is_floating:
                return x
            nudges = precision.epsilon * signs.integers(-1, 2, x.shape, np.int8).astype("float32")
            return x + x * tf.cast(nudges, x.dtype)

        return self._run_reference(rounded)

    def _noise(self, precision: Precision, seed: int) -> list[float]:
        """An optimizer divides a gradient by its own size, so one that should be zero is random."""
        _, *usual = self._wanted
        _, *moved = self._run_on_rounded_inputs(precision, seed)
        return [
            _size(_update(a, b) - _update(c, d)) for a, b, c, d in zip(*usual, *moved, strict=True)
        ]

    def is_only_rounding(self, wrong: Wrong, precision: Precision) -> bool:
        """Whether TensorFlow's own results move about as far when its inputs are rounded."""
        for seed in range(_DRAWS_OF_NOISE):
            moved = self._run_on_rounded_inputs(precision, seed)[0]
            try:
                compare_results(moved, self.wanted(), precision)
            except Wrong as noise:
                if wrong.error <= _TIMES_THE_NOISE * noise.error:
                    return True
        return False

    def error_of(self, executable: Executable, precision: Precision) -> float | None:
        """The error of the results, or None if this call can show nothing. Raises `Wrong`."""
        wanted, before, after = self._wanted
        runtime.build_thread.stop_if_ending()
        noise_of = cache(partial(self._noise, precision))

        def measured_noise() -> Iterable[list[float]]:
            return map(noise_of, range(_DRAWS_OF_NOISE))

        try:
            with inner_sizes.admitted_on_success():
                found, state = (
                    (None, []) if wanted is None else self.snapshot.run(executable, self._written)
                )
                if found is None:
                    raise _Inconclusive
                error = compare_results(found, wanted, precision)
                compare_updates(before, state, after, precision, measured_noise)
        except (_Inconclusive, tf.errors.OpError):
            return None
        return error

    def verify(self, executable: Executable, precision: Precision) -> bool:
        """False if this call can show nothing. Raises `Wrong`."""
        return self.error_of(executable, precision) is not None
