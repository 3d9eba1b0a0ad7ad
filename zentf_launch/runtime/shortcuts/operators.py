"""Sends arithmetic on eager floats and variables, and plain indexing, straight to their ops.

On a small tensor, TensorFlow's Python around each takes several times as long as the op.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.patching import Patch, definer
from ..compat import core
from ..compat.lookup import require
from ..config import Config
from ..process.interrupts import raise_if_interrupt
from ..state import here

# Given an eager tensor and what it meets, an op's name, inputs and attributes, if they are usual.
Shortcut = Callable[[Any, Any], Sequence[Any] | None]
_OPS = {"add": "AddV2", "sub": "Sub", "mul": "Mul", "truediv": "RealDiv"}
_FLOATS = tf.float32.as_datatype_enum, tf.float64.as_datatype_enum
_MASKS = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"
# TensorFlow gives larger indices another type, and its masks have a bit for each axis.
_LARGEST_INDEX, _MOST_AXES = 2**30, 16


def _dtype_of(value: Any) -> int | None:
    """Of an eager tensor, or of a variable, which the op's fast path reads by itself."""
    kind = type(value)
    if kind is core.ResourceVariable:
        return value.dtype.as_datatype_enum  # type: ignore[no-any-return]
    return core.dtype_number_of(value) if kind is core.EagerTensor else None


def _arithmetic(op: str, is_reflected: bool, x: Any, y: Any) -> Sequence[Any] | None:
    dtype, kind = _dtype_of(x), type(y)
    if dtype not in _FLOATS or core.promotes_as_numpy() or core.promotes_weakly():
        return None
    if kind is float or kind is int or _dtype_of(y) == dtype:
        return (op, None, y, x) if is_reflected else (op, None, x, y)
    return None


def _is_index(value: Any) -> bool:
    return type(value) is int and abs(value) < _LARGEST_INDEX


def _indexing(x: Any, key: Any) -> Sequence[Any] | None:
    parts = key if type(key) is tuple else (key,)
    if not 0 < len(parts) <= _MOST_AXES or core.slices_as_numpy():
        return None
    ranges, masks = [], dict.fromkeys(_MASKS, 0)
    for at, part in enumerate(parts):
        if _is_index(part):
            ranges.append((part, part + 1, 1))
            masks["shrink_axis_mask"] |= 1 << at
        elif part is None or part is ...:
            ranges.append((0, 0, 1))
            masks["new_axis_mask" if part is None else "ellipsis_mask"] |= 1 << at
        elif type(part) is slice and all(
            each is None or _is_index(each) for each in (part.start, part.stop, part.step)
        ):
            ranges.append((part.start or 0, part.stop or 0, 1 if part.step is None else part.step))
            masks["begin_mask"] |= (part.start is None) << at
            masks["end_mask"] |= (part.stop is None) << at
        else:
            return None
    attributes = (each for pair in masks.items() for each in pair)
    return "StridedSlice", None, x, *np.array(ranges, np.int32).T.copy(), *attributes


def _shortened(own: type, shortcut: Shortcut, original: Callable[..., Any]) -> Callable[..., Any]:
    context, library = core.context, core.pywrap_tfe

    @functools.wraps(original)
    def operator(*args: Any, **kwargs: Any) -> Any:
        is_usual = len(args) == 2 and type(args[0]) is own and not (kwargs or here.plain)
        if is_usual and context.executing_eagerly() and (call := shortcut(*args)):
            try:
                return library.TFE_Py_FastPathExecute(context.context(), *call)
            except Exception as error:
                # The original raises it again, in its own words.
                raise_if_interrupt(error)
        return original(*args, **kwargs)

    return operator


def patches(config: Config) -> list[Patch]:
    require(core.promotes_as_numpy, core.promotes_weakly, core.dtype_number_of)
    core.slices_as_numpy()
    shortcuts: dict[tuple[type, str], Shortcut] = {(core.EagerTensor, "__getitem__"): _indexing}
    for kind, (stem, op) in itertools.product(
        (core.EagerTensor, core.ResourceVariable), _OPS.items()
    ):
        shortcuts[kind, f"__{stem}__"] = functools.partial(_arithmetic, op, False)
        shortcuts[kind, f"__r{stem}__"] = functools.partial(_arithmetic, op, True)
    return [
        Patch(definer(kind, name), name, functools.partial(_shortened, kind, shortcut))
        for (kind, name), shortcut in shortcuts.items()
    ]
