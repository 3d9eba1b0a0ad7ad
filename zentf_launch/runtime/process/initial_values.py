"""Variables whose initial value is computed at their first use, or never, if they are assigned.

Whatever reads or writes a variable must ask it for its handle. So a variable that waits has its
handle put aside, and gets it back once it holds a value.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require

_ASIDE = "_zentf_waiting"
_waiting: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()


class _Aside(NamedTuple):
    handle: Any
    compute: Callable[[], Any]


def postpone(variable: Any, compute: Callable[[], Any]) -> None:
    """`compute` must give the same value at any time, and have no other effect."""
    _waiting[id(variable)] = variable
    vars(variable)[_ASIDE] = _Aside(variable.handle, compute)
    del vars(variable)[core.VARIABLE_HANDLE]


def _fill(variable: Any, value: Any = None) -> None:
    if not (aside := vars(variable).get(_ASIDE)):
        return
    with tf.init_scope(), core.context.eager_mode(), tf.device(aside.handle.device):
        value = aside.compute() if value is None else value
        with _lock:
            if _ASIDE in vars(variable):
                tf.raw_ops.AssignVariableOp(resource=aside.handle, value=value)
                vars(variable)[core.VARIABLE_HANDLE] = aside.handle
                del vars(variable)[_ASIDE], _waiting[id(variable)]


def fill_all() -> None:
    for reference in _waiting.valuerefs() if _waiting else ():
        if (variable := reference()) is not None:
            _fill(variable)


class _HandleOnDemand:
    """Python asks this only for a variable that has no handle among its own attributes."""

    def __get__(self, variable: Any, kind: type) -> Any:
        if variable is not None:
            _fill(variable)
            if core.VARIABLE_HANDLE in vars(variable):
                return vars(variable)[core.VARIABLE_HANDLE]
        raise AttributeError(f"{kind.__name__!r} object has no attribute {core.VARIABLE_HANDLE!r}")


def _assigning(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def assign(self: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        is_ready = _ASIDE in vars(self) and type(value) in (core.EagerTensor, np.ndarray)
        fits = is_ready and self.shape == value.shape and self.dtype == value.dtype
        if fits and tf.executing_eagerly():
            _fill(self, value := tf.convert_to_tensor(value))
        return original(self, value, *args, **kwargs)

    return assign


def patches(config: Any) -> list[Patch]:
    require(core.context.eager_mode, core.handle_in, core.creators_of)
    return [
        Patch(
            core.ResourceVariable, core.VARIABLE_HANDLE, lambda _: _HandleOnDemand(), may_add=True
        ),
        Patch(core.ResourceVariable, "assign", _assigning),
    ]
