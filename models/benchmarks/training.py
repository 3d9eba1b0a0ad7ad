"""One optimizer step of a classifier. Each run returns the logits that the step saw."""

from typing import Any

import keras
import tensorflow as tf

from .dense import perceptron
from .workload import Workload, integers, noise


def _training(model: Any, batch: int) -> Workload:
    optimizer = keras.optimizers.SGD(0.02, momentum=0.9)
    optimizer.build(model.trainable_weights)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="mean")

    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            # The penalty keeps gradients from sinking to denormals as the one batch is learnt.
            value = loss(y, logits) + 0.01 * tf.reduce_mean(tf.square(logits))
        optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)
        return logits

    inputs = [noise(batch, *model.input_shape[1:]), integers(10, batch)]
    state = [*model.weights, *optimizer.variables]
    return Workload(tf.function(step), inputs, model.trainable_weights, batch, state=state)


def train_mlp(batch: int) -> Workload:
    return _training(perceptron(), batch)


def train_cnn(batch: int) -> Workload:
    layers = [keras.Input((32, 32, 3))]
    for filters in (32, 64, 128):
        layers += [
            keras.layers.Conv2D(filters, 3, padding="same", activation="relu"),
            keras.layers.MaxPooling2D(),
        ]
    head = [keras.layers.Flatten(), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)]
    return _training(keras.Sequential([*layers, *head]), batch)


def train_lstm(batch: int) -> Workload:
    layers = [keras.Input((50, 128)), keras.layers.LSTM(256), keras.layers.Dense(10)]
    return _training(keras.Sequential(layers), batch)
