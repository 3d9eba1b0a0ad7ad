"""Keras 3: a step made of library code alone is traced once, and without needless gradients.

Keras 2 is left alone, as each of its traces draws new seeds for dropout.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import tensorflow as tf

from ....shared.patching import Patch, definer
from ...compat import keras_parts
from ...config import Config
from ...hooks.keras.loops import is_usual, running
from ...process.interrupts import contained
from ...state import here
from ...tracer.holdings import is_library_alone


@contextlib.contextmanager
def _variables_made_at_once() -> Iterator[None]:
    """TensorFlow traces a function again if it has to initialise variables, such as metrics."""
    made, start = [], perf_counter()

    def create(make: Callable[..., Any], **options: Any) -> Any:
        if tf.is_symbolic_tensor(options.get("initial_value")):
            return make(**options)
        with tf.init_scope():
            made.append(make(**options | {"experimental_enable_variable_lifting": False}))
        return made[-1]

    with tf.variable_creator_scope(create):
        yield
    if made and here.site:
        here.site.seconds_spared += perf_counter() - start


@contextlib.contextmanager
def _frozen_unwatched(model: Any) -> Iterator[None]:
    """A tape watches weights that only Keras knows to be frozen, and traces their gradients."""
    inner = (
        getattr(each, keras_parts.INNER_VARIABLE, None) for each in model.non_trainable_variables
    )
    watched = [each for each in inner if getattr(each, keras_parts.TRAINABLE, False)]
    try:
        for variable in watched:
            setattr(variable, keras_parts.TRAINABLE, False)
        yield
    finally:
        for variable in watched:
            setattr(variable, keras_parts.TRAINABLE, True)


def _is_keras_alone(model: Any) -> bool:
    # A model may be too large to look through.
    with contained(), tf.init_scope():
        return is_usual() and running()[0] is model and is_library_alone(model)
    return False


def _traced_once(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(original)
    def step(self: Any, data: Any) -> Any:
        if tf.executing_eagerly() or not _is_keras_alone(self):
            return original(self, data)
        with _variables_made_at_once(), _frozen_unwatched(self):
            return original(self, data)

    return step


def patches(config: Config, keras: Any) -> list[Patch]:
    steps = ("train_step", "test_step")
    return [Patch(definer(keras.Model, name), name, _traced_once) for name in steps]
