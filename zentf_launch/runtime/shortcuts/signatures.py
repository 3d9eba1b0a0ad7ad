"""Remembers which trace a tf.function call leads to.

TensorFlow works that out anew on every call, which takes longer than a small model does. Only
calls with tensors, arrays, iterators and literals, outside any strategy, take the short way.
"""

import functools
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require
from ..compat.tensors import tensor_of
from ..config import Config
from ..process.interrupts import contained
from ..reporting import usage
from ..reporting.usage import Site
from ..state import here, runtime
from ..targets.arguments import packer, signature
from ..targets.hooked import call_trace

_MOST_SIGNATURES = 256
_CALLS_THAT_TENSORFLOW_REMEMBERS = 10


class _Shortcut:
    """Takes the arguments' tensors to one trace, and its outputs back."""

    def __init__(self, trace: Any, given: list[Any], taken: list[Any]) -> None:
        self._trace = weakref.ref(trace)
        pairs = enumerate(zip(given, taken, strict=True))
        self._arrays = [
            (at, b.dtype.as_numpy_dtype) for at, (a, b) in pairs if type(a) is np.ndarray
        ]
        self._pack = packer(trace.structured_outputs)
        self.name, self.calls = core.atomic_of(trace).name, 0

    def __call__(self, tensors: list[Any]) -> Any:
        trace: Any = self._trace()
        for at, dtype in self._arrays:
            tensors[at] = tensor_of(tensors[at].astype(dtype, copy=False))
        return call_trace(trace, tensors, self._pack or trace.function_type.pack_output)


def _shortcut(function: Any, args: Any, kwargs: Any, tensors: list[Any]) -> _Shortcut | None:
    """To the trace that the call just used, if that takes exactly `tensors` and always will."""

    def is_same(given: Any, taken: Any) -> bool:
        if type(given) is not np.ndarray:
            return given is taken
        # Arrays are converted anew, so only their contents can show their order.
        others = (x for x in tensors if x is not given and type(x) is np.ndarray)
        return np.array_equal(given.astype(taken.dtype.as_numpy_dtype), taken) and not any(
            np.array_equal(other, given) for other in others
        )

    # A release that looks traces up in another way keeps the long one.
    with contained():
        trace, taken = core.trace_of_call(function, args, kwargs) or (None, [])
        if trace is not None and len(taken) == len(tensors) and all(map(is_same, tensors, taken)):
            return _Shortcut(trace, tensors, taken)
    return None


def _iterator_key(tensors: list[Any], value: Any) -> object:
    """An iterator's elements never change their type, so a key of its own stands for that."""
    if type(value) is not core.OwnedIterator:
        raise TypeError
    tensors.append(handle := core.resource_of(value))
    return vars(handle).setdefault("zentf_key", object())


def _noting_traces(call: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
    traces, start = function.experimental_get_tracing_count(), perf_counter()
    result = call(function, *args, **kwargs)
    if traces != function.experimental_get_tracing_count() and tf.executing_eagerly():
        site = here.site or usage.site("function", getattr(function, "__name__", "function"))
        site.traces += 1
        site.seconds_tracing += perf_counter() - start
    return result


def _remembering(call: Callable[..., Any]) -> Callable[..., Any]:
    # For each function: how many traces it had, and the shortcuts that were right then.
    known: weakref.WeakKeyDictionary[Any, tuple[int, dict[Any, _Shortcut | None]]]
    known = weakref.WeakKeyDictionary()

    @functools.wraps(call)
    def remembering_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors: list[Any] = []
        try:
            usual = (
                runtime.is_on
                and tf.executing_eagerly()
                and not (
                    here.plain
                    or core.runs_eagerly(function)
                    or core.strategies_of(core.default_graph())
                    or core.in_save_context()
                )
            )
            given = (args, kwargs) if kwargs else args
            other = functools.partial(_iterator_key, tensors)
            key = signature(given, tensors, other=other) if usual else None
            traces = function.experimental_get_tracing_count()
        except (TypeError, AttributeError):
            key = None
        if key is None:
            return _noting_traces(call, function, args, kwargs)
        key, remembered = (bool(kwargs), key), known.get(function)
        if remembered is None or remembered[0] != traces:
            # A new trace may fit better than a remembered one.
            remembered = known[function] = traces, {}
        shortcuts = remembered[1]
        if shortcut := shortcuts.get(key):
            if shortcut.calls < _CALLS_THAT_TENSORFLOW_REMEMBERS:
                # Or TensorFlow would see only the calls that trace, and warn of them.
                core.retracing_detector.called_without_tracing(core.detector_key_of(function))
                shortcut.calls += 1
            if Site.measuring and not here.site and (found := runtime.functions.get(shortcut.name)):
                if not found.site.gauge.wants_plain:
                    return found.site.run(shortcut, tensors, shapes=shortcut)
                return found.site.run(
                    lambda: call(function, *args, **kwargs) if here.plain else shortcut(tensors),
                    shapes=shortcut,
                )
            return shortcut(tensors)
        result = _noting_traces(call, function, args, kwargs)
        # One tensor in two places would hide a difference in their order.
        is_new = key not in shortcuts and len(set(map(id, tensors))) == len(tensors)
        if is_new and traces == function.experimental_get_tracing_count():
            if len(shortcuts) >= _MOST_SIGNATURES:
                shortcuts.clear()
            shortcuts[key] = _shortcut(function, args, kwargs, tensors)
        return result

    return remembering_call


def patches(config: Config) -> list[Patch]:
    require(core.in_save_context, core.trace_function, core.dtype_number_of)
    require(core.retracing_detector, core.atomic_of, core.runs_eagerly, core.strategies_of)
    require(core.detector_key_of, core.captures_of, core.flat_call_of, core.resource_of)
    return [Patch(core.Function, "__call__", _remembering)]
