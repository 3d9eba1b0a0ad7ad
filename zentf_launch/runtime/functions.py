"""Steps in where any traced function is executed: tf.function, Keras, SavedModels, gradients."""

import inspect
import threading
from typing import Any

from tensorflow.python.eager import context, record
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.ops import handle_data_util

from . import writes
from .options import brief, options, warn_once
from .runner import Runner


def install() -> None:
    atomic, interpolated = atomic_function.AtomicFunction, atomic_function.InterpolateRuntimeError
    call_flat, remove_function = atomic.call_flat, context.Context.remove_function
    if len(inspect.signature(context.Context.call_function).parameters) != 4 or not hasattr(
        atomic, "children"
    ):
        raise TypeError("functions are called in another way")
    runners: dict[bytes, tuple[Runner, list[tuple[int, Any]]] | None] = {}
    creating = threading.RLock()

    def create(function: Any, args: Any) -> tuple[Runner, list[tuple[int, Any]]] | None:
        with creating:
            if function.name not in runners:
                try:
                    outputs = enumerate(
                        each.dtype._handle_data for each in function.function_type.flat_outputs
                    )
                    runners[function.name] = (
                        Runner(function, args),
                        [each for each in outputs if each[1]],
                    )
                except Exception as error:
                    warn_once(
                        "rewrite",
                        f"could not optimise a function ({brief(error)}); it runs unchanged",
                    )
                    runners[function.name] = None
            return runners[function.name]

    def run(function: Any, *args: Any) -> Any:
        eager = function._bound_context.executing_eagerly()
        if not eager or len(args) != len(function.cached_definition.signature.input_arg):
            return call_flat(function, *args)
        if (found := runners.get(function._name) or create(function, args)) is None:
            if options.frozen_weights:
                writes.thaw_all()
            return call_flat(function, *args)
        with interpolated(function), record.stop_recording():
            outputs = found[0](function, args)
        for at, handle_data in found[1]:
            handle_data_util.set_handle_data(outputs[at], handle_data.shape_inference)
        return outputs or None

    def remove(self: Any, name: Any) -> None:
        runners.pop(name, None)
        remove_function(self, name)

    atomic.call_flat, context.Context.remove_function = run, remove
