"""Remembers which trace a tf.function call leads to.

TensorFlow works that out anew on every call, which takes longer than a small model does. Only
calls with tensors, arrays and literals, outside any distribution strategy, take the short way.
"""

import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..config import Config
from .functions import caught

_LITERALS = (bool, int, str, type(None))
# Their traces depend on more than type and shape.
_HANDLES = (tf.resource.as_datatype_enum, tf.variant.as_datatype_enum)
_MOST_SIGNATURES = 256


def _signature(value: Any, tensors: list[Any]) -> Any:
    """Collects the tensors. Raises TypeError for a value that only TensorFlow can classify."""
    kind = type(value)
    if kind is compat.EagerTensor and (dtype := compat.dtype_number_of(value)) not in _HANDLES:
        tensors.append(value)
        return dtype, compat.shape_of(value)
    if kind is tuple or kind is list:
        return kind, *[_signature(each, tensors) for each in value]
    if kind is dict:
        return kind, *[(name, _signature(value[name], tensors)) for name in sorted(value)]
    if kind in _LITERALS:
        return kind, value
    if kind is np.ndarray and value.dtype.kind in "fiub":
        tensors.append(value)
        return kind, value.dtype, value.shape
    raise TypeError


class _Route:
    """Takes the arguments' tensors to one trace, and its outputs back."""

    def __init__(self, trace: Any, given: list[Any], taken: list[Any]) -> None:
        self._trace = weakref.ref(trace)
        pairs = enumerate(zip(given, taken, strict=True))
        self._arrays = [(at, b.dtype) for at, (a, b) in pairs if type(a) is np.ndarray]
        self._is_one_tensor = isinstance(trace.structured_outputs, tf.Tensor)

    def __call__(self, tensors: list[Any]) -> Any:
        trace: Any = self._trace()
        for at, dtype in self._arrays:
            tensors[at] = tf.constant(tensors[at], dtype)
        atomic = compat.atomic_of(trace)
        if compat.record.could_possibly_record() or not (found := caught.get(atomic.name)):
            return compat.flat_call_of(trace)(tensors, trace.captured_inputs)
        outputs = found(atomic, tensors + trace.captured_inputs)
        return outputs[0] if self._is_one_tensor else trace.function_type.pack_output(outputs)


def _route(function: Any, args: Any, kwargs: Any, tensors: list[Any]) -> _Route | None:
    """To the trace that the call just used, if that takes exactly `tensors` and always will."""

    def is_same(given: Any, taken: Any) -> bool:
        if type(given) is not np.ndarray:
            return given is taken
        # Arrays are converted anew, so only their contents can show their order.
        others = (x for x in tensors if x is not given and type(x) is np.ndarray)
        return np.array_equal(given.astype(taken.dtype.as_numpy_dtype), taken) and not any(
            np.array_equal(other, given) for other in others
        )

    try:
        trace, taken = compat.trace_of_call(function, args, kwargs) or (None, [])
        if trace is not None and len(taken) == len(tensors) and all(map(is_same, tensors, taken)):
            return _Route(trace, tensors, taken)
    except Exception:  # A release that looks traces up in another way keeps the long one.
        pass
    return None


def install(config: Config) -> None:
    compat.require("in_save_context", "trace_function", "dtype_number_of", "retracing_detector")
    call = compat.Function.__call__
    # For each function: how many traces it had, and the routes that were right then.
    known: weakref.WeakKeyDictionary[Any, tuple[int, dict[Any, _Route | None]]]
    known = weakref.WeakKeyDictionary()

    def remembering_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors: list[Any] = []
        try:
            plain = tf.executing_eagerly() and not (
                compat.runs_eagerly(function)
                or compat.strategies_of(compat.default_graph())
                or compat.in_save_context()
            )
            key = _signature((args, kwargs) if kwargs else args, tensors) if plain else None
            traces = function.experimental_get_tracing_count()
        except (TypeError, AttributeError):
            key = None
        if key is None:
            return call(function, *args, **kwargs)
        key, remembered = (bool(kwargs), key), known.get(function)
        if remembered is None or remembered[0] != traces:
            # A new trace may fit better than a remembered one.
            remembered = known[function] = traces, {}
        routes = remembered[1]
        if route := routes.get(key):
            # Or TensorFlow would see only the calls that trace, and warn of them.
            compat.retracing_detector.called_without_tracing(compat.detector_key_of(function))
            return route(tensors)
        result = call(function, *args, **kwargs)
        # One tensor in two places would hide a difference in their order.
        is_new = key not in routes and len(set(map(id, tensors))) == len(tensors)
        if is_new and traces == function.experimental_get_tracing_count():
            if len(routes) >= _MOST_SIGNATURES:
                routes.clear()
            routes[key] = _route(function, args, kwargs, tensors)
        return result

    compat.Function.__call__ = remembering_call
