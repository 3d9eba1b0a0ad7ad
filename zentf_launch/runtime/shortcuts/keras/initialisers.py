"""Puts off the random initial values of large weights, which a loader is about to overwrite.

The initialiser is still called at once, for a single value. That draws its seed, and gives its
warnings and errors. From then on it is a pure function, so a copy can make the whole value later.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ....shared.patching import Patch, definer
from ...compat import core, keras_parts
from ...config import Config
from ...process import initial_values
from ...state import runtime
from ...tracer.exclusive import tracing

# Fewer values are drawn about as quickly as they are put off.
_FEWEST_VALUES = 50_000
_PURE = "RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling"
# The draws, their scaling and their shift are in memory together.
_COPIES_WHILE_DRAWING = 3


def _is_usual_place() -> bool:
    """Whether a new variable is a plain one on the CPU, whose making nobody is watching."""
    context = core.context.context()
    is_watched = context.op_callbacks or core.creators_of(core.default_graph()) or tracing.locked()
    if is_watched or runtime.forked or not (runtime.is_on and tf.executing_eagerly()):
        return False
    is_placed = context.device_name and not context.device_name.endswith("CPU:0")
    return not is_placed and len(tf.config.list_logical_devices()) == 1


class _Postponing:
    """Stands in for one weight's initialiser."""

    def __init__(self, initialiser: Any) -> None:
        self._initialiser = initialiser
        self.compute: Callable[[], Any] | None = None

    def __call__(self, shape: Any, dtype: Any) -> Any:
        one = self._initialiser([1] * len(shape), dtype=dtype)
        compute = functools.partial(keras_parts.unused_copy(self._initialiser), shape, dtype=dtype)
        size = _COPIES_WHILE_DRAWING * one.dtype.size * math.prod(shape)
        if not (one.dtype.is_floating and runtime.memory.has_room_for(size)):
            return compute()
        self.compute = compute
        return tf.raw_ops.Empty(shape=shape, dtype=one.dtype, init=False)

    def hand_over(self, variable: Any) -> None:
        if self.compute:
            initial_values.postpone(variable, self.compute)


def _stand_in_for(package: Any, initialiser: Any, shape: Any) -> _Postponing | None:
    kind = type(initialiser)
    is_pure = (
        kind.__module__.startswith(f"{package.__name__}.src.")
        and any(kind.__call__ is getattr(package.initializers, x).__call__ for x in _PURE)
        and keras_parts.has_fixed_seed(initialiser)
    )
    if not (is_pure and isinstance(shape, tuple | list | tf.TensorShape) and shape):
        return None
    is_large = all(type(x) is int and x > 0 for x in shape) and math.prod(shape) >= _FEWEST_VALUES
    return _Postponing(initialiser) if is_large and _is_usual_place() else None


def _in_keras_3(package: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def initialise(self: Any, initializer: Any) -> None:
        stand_in = _stand_in_for(package, initializer, self.shape)
        original(self, stand_in or initializer)
        if stand_in:
            stand_in.hand_over(getattr(self, keras_parts.INNER_VARIABLE))

    return initialise


def _in_keras_2(package: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def make_variable(*args: Any, **kwargs: Any) -> Any:
        is_plain = not any(map(kwargs.get, ("layout", "caching_device")))
        given = kwargs.get("initializer"), kwargs.get("shape")
        if not (stand_in := is_plain and _stand_in_for(package, *given)):
            return original(*args, **kwargs)
        stand_in.hand_over(variable := original(*args, **kwargs | {"initializer": stand_in}))
        return variable

    return make_variable


def patches(config: Config, package: Any) -> list[Patch]:
    owner, name = keras_parts.variable_maker(package)
    wrap = _in_keras_2 if keras_parts.is_legacy(package) else _in_keras_3
    runtime.on_turning_off["initial values"] = initial_values.fill_all
    runtime.before_fork["initial values"] = initial_values.fill_all
    if not hasattr(owner, name):  # The first releases of Keras 3 make the value elsewhere.
        return []
    owner = definer(owner, name) if isinstance(owner, type) else owner
    return [Patch(owner, name, functools.partial(wrap, package))]
