"""Steps in where a layer, a model, a loss, a metric or an optimizer is called eagerly."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from ....shared.patching import Patch, definer
from ...assumptions.exclusions import exclusions, run_excluded
from ...compat import core, keras_parts
from ...compat.lookup import require
from ...config import Config
from ...process.ownership import MODELLING, package_of_value
from ...state import here, runtime
from ...tracer.eager_calls import eager_calls_of, state_without_calls


def _tracing(
    keras: keras_parts.Keras, kind: str, original: Callable[..., Any]
) -> Callable[..., Any]:
    model, symbolic = keras.package.Model, keras.symbolic_tensor_type

    def is_symbolic(x: Any) -> bool:
        return type(x[0] if type(x) is list and x else x) is symbolic

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if exclusions.any and exclusions.covers(self, getattr(self, "name", None)):
            return run_excluded(original, self, *args, **kwargs)
        is_eager = runtime.is_on and not here.caller_may_be_traced and tf.executing_eagerly()
        if not is_eager or (args and is_symbolic(args[0])):
            return original(self, *args, **kwargs)
        # Keras 2's optimizers take a `zip`, and at once make a list of it.
        if args and type(args[0]) is zip and kind == "optimizer":
            args = list(args[0]), *args[1:]
        calls = eager_calls_of(self, "model" if isinstance(self, model) else kind)
        return calls(self, original, args, kwargs, keras)

    return method


def _with_subclasses(kind: Any) -> Iterator[Any]:
    yield kind
    for each in kind.__subclasses__():
        yield from _with_subclasses(each)


def patches(config: Config, package: Any) -> list[Patch]:
    require(core.atomic_of, core.captures_of, core.flat_call_of, core.strategies_of)
    require(core.dtype_number_of, core.uid, core.graph_gradients, core.atomic_of_graph)
    require(core.record_backward, core.possible_gradients, core.resume_tapes, core.pause_tapes)
    require(core.tangents_of, core.is_watched, core.tell_tapes, core.tell_watchers)
    require(core.function_type_of)
    keras = runtime.keras_packages[package.__name__] = keras_parts.Keras(package)
    layer, optimizer = (functools.partial(_tracing, keras, kind) for kind in ("layer", "optimizer"))
    metrics = dict.fromkeys(_with_subclasses(package.metrics.Metric))
    updating = (
        x for x in metrics if "update_state" in vars(x) and package_of_value(x) in MODELLING
    )
    return [
        Patch(keras.sidecar_type, "__getstate__", lambda _: state_without_calls, may_add=True),
        Patch(package.layers.Layer, "__call__", layer),
        Patch(package.losses.Loss, "__call__", layer),
        *(
            Patch(each, "update_state", layer)
            for each in updating
            if each is not package.metrics.Metric
        ),
        *(Patch(definer(kind, name), name, optimizer) for kind, name in keras.updates()),
    ]
