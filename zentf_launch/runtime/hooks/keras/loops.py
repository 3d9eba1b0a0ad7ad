"""Counts fit, evaluate and predict, and knows whether the one that is running is a usual one."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ....shared.patching import Patch, definer
from ...assumptions.exclusions import WHY, exclusions, run_excluded
from ...compat import core, keras_parts
from ...config import Config
from ...process.interrupts import contained
from ...process.ownership import KERAS, package_of_value
from ...reporting import usage
from ...reporting.usage import Site
from ...state import here, runtime

# Method: its kind in the report, and the step that it runs.
_LOOPS = {
    "fit": ("fit", "train"),
    "train_on_batch": ("fit", "train"),
    "evaluate": ("predict", "test"),
    "test_on_batch": ("predict", "test"),
    "predict": ("predict", "predict"),
    "predict_on_batch": ("predict", "predict"),
}
# Keras gathers large batches on other threads, which is worth its pipeline if there are many.
_LARGE_BATCH_BYTES, _FEW_BATCHES = 4_000_000, 16
_EPOCHS_BEFORE_AN_EARLY_STOP = 10
_BATCH_HOOKS = [f"on_{x}batch_{y}" for x in ("", "train_", "test_") for y in ("begin", "end")]


def is_keras(function: Any) -> bool:
    """A tf.function counts as the function that it wraps."""
    return package_of_value(inspect.unwrap(function)) in KERAS


def _has_usual_step(model: Any, step: str) -> bool:
    """Only Keras's own step function is known to read one batch, and to do no more with it."""
    function = getattr(model, f"{step}_function")
    return is_keras(getattr(model, f"make_{step}_function")) and (
        function is None or is_keras(function)
    )


def running() -> tuple[Any, str]:
    """The model, and its step: train, test or predict."""
    assert here.loop
    return here.loop


def is_unwatched_evaluation() -> bool:
    return bool(here.loop and here.loop[1] == "test" and is_unwatched())


def _ignores_batches(callback: Any) -> bool:
    hooks = [getattr(callback, name) for name in _BATCH_HOOKS]
    if not KERAS.issuperset(map(package_of_value, hooks)):
        return False
    owners = {each.__qualname__.partition(".")[0] for each in hooks} - {"Callback"}
    # A subclass of the user's may have changed what such a hook calls.
    return all(is_keras(type(callback)) and keras_parts.goes_by_epochs(callback, x) for x in owners)


def is_unwatched() -> bool:
    """Whether no callback of the loop that is running needs single batches just now."""
    with contained():
        return bool(here.callbacks and all(map(_ignores_batches, here.callbacks.callbacks)))
    return False


def is_fitting() -> bool:
    return bool(here.loop and here.loop[1] == "train")


def is_usual() -> bool:
    """Whether the loop that is running may be fed from memory."""
    if here.loop is None or here.plain or runtime.forked or not tf.executing_eagerly():
        return False
    model, step = here.loop
    # fit makes the validation's iterator too.
    return (
        all(
            _has_usual_step(model, each) for each in ((step, "test") if step == "train" else [step])
        )
        and not (model.run_eagerly or tf.config.functions_run_eagerly())
        and not getattr(model, "autotune_steps_per_execution", False)
        and not (tf.distribute.has_strategy() or keras_parts.has_own_strategy(model))
    )


def _arrays(value: Any) -> list[Any]:
    if type(value) in (tuple, list, dict) and len(value):
        values = value.values() if type(value) is dict else value
        return [array for each in values for array in _arrays(each)]
    pandas = sys.modules.get("pandas")
    frames = (pandas.DataFrame, pandas.Series) if pandas else ()
    if type(value) in (np.ndarray, core.EagerTensor, *frames) and len(value.shape):
        return [value]
    raise TypeError


def is_in_memory(data: tuple[Any, ...], batch_size: Any) -> bool:
    """Whether `data` is arrays of one length, in batches that are worth taking directly."""
    size = 32 if batch_size is None else batch_size
    try:
        arrays = _arrays([data[0], *(each for each in data[1:] if each is not None)])
    except TypeError:
        return False
    rows = arrays[0].shape[0]
    if type(size) is not int or size < 1 or not rows or any(x.shape[0] != rows for x in arrays):
        return False
    if rows <= _FEW_BATCHES * size:
        return True
    return bool(4 * size * sum(np.prod(x.shape[1:]) for x in arrays) < _LARGE_BATCH_BYTES)


def _shapes(args: Any, kwargs: Any) -> Any:
    try:
        return tuple(tuple(x.shape) for x in _arrays(args[0] if args else kwargs.get("x")))
    except TypeError:
        return None


def _counted(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    kind, step = _LOOPS[name]

    @functools.wraps(original)
    def loop(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_covered = exclusions.any and exclusions.covers(self, self.name, f"{self.name}.{name}")
        if is_covered and not here.is_excluded:
            return run_excluded(loop, self, *args, **kwargs)
        if here.site:
            # Such as validation, which is no part of a step.
            here.site.end_step(counts=False)
        site, outer = usage.site(kind, f"{self.name}.{name}"), here.loop
        site.reason = WHY if is_covered else site.reason
        shapes = _shapes(args, kwargs) if Site.measuring and name != "fit" else None
        here.loop, steps_ahead, here.steps_ahead = (self, step), here.steps_ahead, 0
        # Validation is part of a fit, and comes as often as its epochs.
        length, callbacks = here.loop_length, here.callbacks
        if kwargs.get("callbacks") is not callbacks:
            here.callbacks = None
        here.loop_length = length[0] if outer else 1, kwargs.get("steps")
        was_eager, here.runs_eagerly = here.runs_eagerly, keras_parts.asks_to_run_eagerly(self)
        try:
            return site.run(functools.partial(original, self, *args, **kwargs), shapes=shapes)
        finally:
            here.loop, here.steps_ahead, here.runs_eagerly = outer, steps_ahead, was_eager
            here.loop_length, here.callbacks = length, callbacks

    return loop


def _foreseeing(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """A loop tells its callbacks how long it will be."""

    @functools.wraps(original)
    def set_params(self: Any, params: Any) -> None:
        original(self, params)
        if here.loop and here.site:
            with contained():  # The number of steps may be unknown.
                here.callbacks = self if is_keras(type(self)) else None
                epochs = params["epochs"]
                if any("Stop" in type(each).__name__ for each in self.callbacks):
                    epochs = min(epochs, _EPOCHS_BEFORE_AN_EARLY_STOP)
                here.loop_length = epochs, params["steps"]
                steps = params["steps"] * epochs
                at_once = steps > 1 and getattr(here.loop[0], "steps_per_execution", None)
                here.steps_ahead = steps // int(at_once or 1)

    return set_params


def patches(config: Config, keras: Any) -> list[Patch]:
    loops = [Patch(definer(keras.Model, x), x, functools.partial(_counted, x)) for x in _LOOPS]
    return [Patch(keras.callbacks.CallbackList, "set_params", _foreseeing), *loops]
