"""Takes the steps of `fit` and `evaluate` one right after another, where no callback needs each.

Keras itself still takes an epoch's first step, its last, and one for each move of the progress bar.
"""

import functools
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import tensorflow as tf

from ....shared.patching import Patch
from ...compat import keras_parts
from ...compat.keras_parts import Epoch
from ...config import Config
from ...events import log
from ...hooks.keras.loops import is_keras, is_unwatched, is_usual, running
from ...process.interrupts import contained
from ...state import here

# Keras's bar is drawn no more often than this.
_SECONDS_BETWEEN_CALLBACKS = 0.05
_FEW_STEPS = 8


def _may_skip_callbacks(epoch: Epoch) -> bool:
    """Where the data may end unannounced, Keras must not need the logs of its last step."""
    model, step = running()
    if step == "predict" or (epoch.steps or _FEW_STEPS) < _FEW_STEPS or not is_usual():
        return False
    logs_are_metrics = is_keras(getattr(model, f"{step}_step")) and is_keras(model.compute_metrics)
    return (epoch.is_exact or logs_are_metrics) and is_unwatched()


def _unwatched(steps: Iterator[Any], epoch: Epoch) -> Iterator[Any]:
    (model, name), callbacks = running(), here.callbacks
    take_step, known = getattr(model, f"{name}_function"), vars(model)
    stop = "stop_training" if name == "train" else "stop_evaluating"
    log.add("rewritten", model.name, f"its {name} steps run without a callback after each")
    due, unreported, has_run_out = 0.0, None, False
    for step in steps:
        at, iterator = epoch.parts_of(step)
        if perf_counter() > due or at + 1 == epoch.steps or known.get(stop) or here.plain:
            yield step
            due, unreported = perf_counter() + _SECONDS_BETWEEN_CALLBACKS, None
            continue
        try:
            unreported = at, take_step(iterator)
        except (StopIteration, tf.errors.OutOfRangeError):
            has_run_out = True
            break
    if unreported:
        getattr(callbacks, f"on_{name}_batch_end")(*unreported)
    if has_run_out:
        raise tf.errors.OutOfRangeError(None, None, "End of sequence")


def _skipping(original: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    @functools.wraps(original)
    def steps(self: Any) -> Iterator[Any]:
        with contained():
            epoch = keras_parts.epoch_of(self) if here.loop and here.callbacks else None
            if epoch and _may_skip_callbacks(epoch):
                return _unwatched(original(self), epoch)
        return original(self)

    return steps


def patches(config: Config, keras: Any) -> list[Patch]:
    if keras_parts.is_legacy(keras):
        return [Patch(keras_parts.legacy_adapters(keras).DataHandler, "steps", _skipping)]
    return [Patch(keras_parts.TFEpochIterator, keras_parts.name_of_epoch_steps(), _skipping)]
