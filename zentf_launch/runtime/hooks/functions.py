"""Steps in where any traced function is executed: tf.function, Keras, SavedModels, gradients."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require
from ..config import Config
from ..state import exact_results, runtime
from ..targets.hooked import hook
from .keras import jit_compile


def _calling(call_flat: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_flat)
    def run(function: Any, *args: Any) -> Any:
        if runtime.is_on and core.context_of(function).executing_eagerly():
            with core.record.stop_recording():
                if not (found := runtime.functions.get(function.name)):
                    found = hook(function, args, jit_compile.is_refused_by_calling_model())
                if found and found.arity == len(args):
                    return found(function, args) or None
        return call_flat(function, *args)

    return run


def _exact_under_tapes(call_flat: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_flat)
    def run(function: Any, *args: Any) -> Any:
        if not core.record.could_possibly_record():
            return call_flat(function, *args)
        with exact_results():
            return call_flat(function, *args)

    return run


def _forgetting(remove_function: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(remove_function)
    def remove(self: Any, name: Any) -> None:
        runtime.functions.pop(name, None)
        remove_function(self, name)

    return remove


def patches(config: Config) -> list[Patch]:
    require(core.InterpolateRuntimeError, core.set_handle_data, core.handle_data, core.shape_of)
    require(core.record, core.is_deterministic, core.context_of, core.functions_of)
    require(core.handle_data_of, core.handle_of)
    atomic, context = core.AtomicFunction, core.context.Context
    is_usual = len(inspect.signature(context.call_function).parameters) == 4
    if not (is_usual and hasattr(atomic, "children")):
        raise TypeError("functions are called in another way")
    found = [Patch(atomic, "call_flat", _calling), Patch(context, "remove_function", _forgetting)]
    if config.int8_tolerance:
        found.append(Patch(atomic, "call_flat", _exact_under_tapes))
    return found
