"""Steps in where a Keras model is called eagerly."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ....patching import Patch
from ... import compat
from ...capture.capture import Capture
from ...config import Config
from ...state import runtime


def patches(config: Config, keras: Any) -> list[Patch]:
    compat.require("atomic_of", "captures_of", "flat_call_of", "strategies_of", "dtype_number_of")
    own, surroundings_of = vars(keras.Model).get("__call__"), compat.call_surroundings(keras)
    symbolic = compat.symbolic_tensor_type(keras)

    def original(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if own:
            return own(model, *args, **kwargs)
        return super(keras.Model, model).__call__(*args, **kwargs)

    def capturing(inherited: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(inherited)
        def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
            holder = compat.sidecar_of(self) if runtime.is_on and tf.executing_eagerly() else None
            if holder is None or (args and type(args[0]) is symbolic):
                return original(self, *args, **kwargs)
            found = vars(holder).get("zentf_capture")
            if not found or (found.owner_id, found.generation) != (id(self), runtime.generation):
                found = holder.zentf_capture = Capture(self, "model")
            return found(self, original, args, kwargs, surroundings_of())

        return __call__

    return [Patch(keras.Model, "__call__", capturing)]
