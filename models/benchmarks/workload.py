"""What every benchmark model hands to the worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf


class ModelError(Exception):
    """The model cannot be loaded or fed. The message names the file and the next step."""


@dataclass
class Workload:
    function: Callable[..., Any]
    inputs: Sequence[Any]
    weights: Sequence[Any] = field(default_factory=list)
    items: int = 1
    # Calls `function` once or, for a decoder, once for each token.
    driver: Callable[[Callable[..., Any]], Any] | None = None
    # For a training step: every variable that it changes.
    state: Sequence[Any] = field(default_factory=list)
    # The same work in NumPy, where there is such a thing.
    in_numpy: Callable[[], Any] | None = None
    # What an expert would call in place of `function`, if not just a tf.function around it.
    by_expert: Callable[..., Any] | None = None

    def run(self) -> list[Any]:
        result = self.driver(self.function) if self.driver else self.function(*self.inputs)
        return [np.asarray(value) for value in tf.nest.flatten(result)]


def noise(*shape: int, scale: float = 1.0, seed: int = 0) -> Any:
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)
    return tf.constant(values * np.float32(scale))


def integers(limit: int, *shape: int) -> Any:
    return tf.constant(np.random.default_rng([limit, *shape]).integers(limit, size=shape), tf.int32)


def inference(model: Any, *inputs: Any) -> Workload:
    def predict(*batch: Any) -> Any:
        return model(list(batch) if len(batch) > 1 else batch[0], training=False)

    return Workload(tf.function(predict), inputs, model.trainable_weights, inputs[0].shape[0])


def by_expert(workload: Workload) -> Workload:
    return replace(workload, function=workload.by_expert or tf.function(workload.function))
