"""Sends arithmetic on eager floats, and plain indexing, straight to their ops.

On a small tensor, TensorFlow's Python around each takes several times as long as the op.
"""

import functools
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


def _arithmetic(op: str, is_reflected: bool, x: Any, y: Any) -> Sequence[Any] | None:
    dtype, kind = core.dtype_number_of(x), type(y)
    if dtype not in _FLOATS or core.promotes_as_numpy() or core.promotes_weakly():
        return None
    if kind is float or kind is int or (kind is type(x) and core.dtype_number_of(y) == dtype):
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


def _shortened(shortcut: Shortcut, original: Callable[..., Any]) -> Callable[..., Any]:
    eager, context, library = core.EagerTensor, core.context, core.pywrap_tfe

    @functools.wraps(original)
    def operator(*args: Any, **kwargs: Any) -> Any:
        is_usual = len(args) == 2 and type(args[0]) is eager and not (kwargs or here.plain)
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
    shortcuts: dict[str, Shortcut] = {"__getitem__": _indexing}
    for stem, op in _OPS.items():
        shortcuts[f"__{stem}__"] = functools.partial(_arithmetic, op, False)
        shortcuts[f"__r{stem}__"] = functools.partial(_arithmetic, op, True)
    return [
        Patch(definer(core.EagerTensor, name), name, functools.partial(_shortened, shortcut))
        for name, shortcut in shortcuts.items()
    ]
