"""Remembers which trace a tf.function call leads to.

TensorFlow works that out anew on every call, which takes longer than a small model does. Only
calls with plain eager tensors and literals, outside any distribution strategy, take the short way.
"""

import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import polymorphic_function, tracing_compilation
from tensorflow.python.framework import ops
from tensorflow.python.saved_model import save_context

_EAGER = tf.__internal__.EagerTensor
_LITERALS = (bool, int, str, type(None))
# Their traces depend on more than type and shape.
_HANDLES = (tf.resource.as_datatype_enum, tf.variant.as_datatype_enum)
_MOST_SIGNATURES = 64


def _signature(value: Any, tensors: list[Any]) -> Any:
    """Collects the tensors. Raises TypeError for a value that only TensorFlow can classify."""
    kind = type(value)
    if kind is _EAGER and (dtype := value._datatype_enum()) not in _HANDLES:
        tensors.append(value)
        return dtype, value._shape_tuple()
    if kind is tuple or kind is list:
        return kind, *[_signature(each, tensors) for each in value]
    if kind is dict:
        return kind, *[(name, _signature(value[name], tensors)) for name in sorted(value)]
    if kind in _LITERALS:
        return kind, value
    raise TypeError


def _trace_for(function: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
    """The trace that the call just used, if it takes exactly `tensors` and always will."""
    config = (
        function._no_variable_creation_config
        if function._created_variables
        else function._variable_creation_config
    )
    by_reference = config.function_captures and config.function_captures.capture_types
    if (
        by_reference
        or function._is_pure
        or any(type(each) not in _LITERALS for each in function._default_values.values())
    ):
        return None
    bound = function._function_type.bind_with_defaults(args, kwargs, function._default_values)
    trace = tracing_compilation.trace_function(bound.args, bound.kwargs, config)
    taken = trace.function_type.unpack_inputs(trace.function_type.bind(*bound.args, **bound.kwargs))
    return weakref.ref(trace) if list(map(id, taken)) == list(map(id, tensors)) else None


def install() -> None:
    call = polymorphic_function.Function._call
    known: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

    def remembering_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors: list[Any] = []
        try:
            plain = not (
                ops.get_default_graph()._distribution_strategy_stack
                or save_context.in_save_context()
            )
            # A new trace may fit better than the remembered one.
            traces = function.experimental_get_tracing_count()
            key = (
                (traces, _signature((args, kwargs), tensors))
                if plain and tf.executing_eagerly()
                else None
            )
        except (TypeError, AttributeError):
            key = None
        if key is None:
            return call(function, *args, **kwargs)
        remembered = known.setdefault(function, {})
        if (reference := remembered.get(key)) and (trace := reference()):
            return trace._call_flat(tensors, trace.captured_inputs)
        result = call(function, *args, **kwargs)
        # One tensor in two places would hide a difference in their order.
        is_new = key not in remembered and len(set(map(id, tensors))) == len(tensors)
        if (
            is_new
            and len(remembered) < _MOST_SIGNATURES
            and traces == function.experimental_get_tracing_count()
        ):
            try:
                remembered[key] = _trace_for(function, args, kwargs, tensors)
            except Exception:  # A release that looks traces up in another way keeps the long one.
                remembered[key] = None
        return result

    polymorphic_function.Function._call = remembering_call
