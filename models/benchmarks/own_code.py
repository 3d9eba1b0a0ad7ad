"""Models as tutorials and research code write them: subclassed, and trained by an eager tape."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .workload import Workload, integers, noise

layers = keras.layers


class Classifier(keras.Model):  # type: ignore[misc]
    """Runs its layers one after another."""

    def __init__(self, *parts: Any) -> None:
        super().__init__()
        self.parts = [*parts, layers.Dense(10)]

    def call(self, x: Any, training: bool = False) -> Any:
        for part in self.parts:
            x = part(x, training=training)
        return x


class Counting(Classifier):
    """Its `call` has a side effect, so only its layers can be traced."""

    calls = 0

    def call(self, x: Any, training: bool = False) -> Any:
        self.calls += 1
        return super().call(x, training)


class Block(keras.layers.Layer):  # type: ignore[misc]
    """One block of a transformer's encoder, with its attention written out."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.projection, self.output_layer = layers.Dense(3 * width), layers.Dense(width)
        self.wide, self.narrow = layers.Dense(4 * width, "gelu"), layers.Dense(width)
        self.norms = [layers.LayerNormalization() for _ in range(2)]

    def call(self, x: Any, training: bool = False) -> Any:
        parts = tf.reshape(self.projection(x), (tf.shape(x)[0], -1, 3, self.heads, self.depth))
        query, key, value = tf.unstack(tf.transpose(parts, (2, 0, 3, 1, 4)))
        weights = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / self.depth**0.5)
        attended = tf.reshape(tf.transpose(weights @ value, (0, 2, 1, 3)), tf.shape(x))
        x = self.norms[0](x + self.output_layer(attended))
        return self.norms[1](x + self.narrow(self.wide(x)))


def _perceptron(kind: type[Classifier] = Classifier) -> Classifier:
    return kind(layers.Dense(128, "relu"), layers.Dense(128, "relu"))


def _training(models: list[Any], x: Any, gradients_of: Callable[..., Any]) -> Workload:
    """`gradients_of` gives the scores, and each model's gradients."""
    # With the default epsilon, the rounding of a gradient near zero decides a whole step.
    optimizers = [keras.optimizers.Adam(1e-4, epsilon=1e-3) for _ in models]
    weights = [model.trainable_variables for model in models]
    for optimizer, own in zip(optimizers, weights, strict=True):
        optimizer.build(own)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step(x: Any, y: Any) -> Any:
        scores, gradients = gradients_of(x, lambda scores: loss(y, scores))
        for optimizer, found, own in zip(optimizers, gradients, weights, strict=True):
            optimizer.apply_gradients(zip(found, own, strict=True))
        return scores

    state = [each for holder in (*models, *optimizers) for each in holder.variables]
    return Workload(step, [x, integers(10, len(x))], weights[0], len(x), state=state)


def _tape(model: Any, x: Any) -> Workload:
    def gradients_of(x: Any, loss_of: Callable[[Any], Any]) -> Any:
        with tf.GradientTape() as tape:
            loss = loss_of(scores := model(x, training=True))
        return scores, [tape.gradient(loss, model.trainable_variables)]

    model(x)
    return _training([model], x, gradients_of)


def tape_mlp(batch: int) -> Workload:
    return _tape(_perceptron(), noise(batch, 32))


def tape_counting(batch: int) -> Workload:
    return _tape(_perceptron(Counting), noise(batch, 32))


def tape_cnn(batch: int) -> Workload:
    first, second = (layers.Conv2D(filters, 3, 2, activation="relu") for filters in (16, 32))
    model = Classifier(first, layers.BatchNormalization(), second, layers.Flatten())
    return _tape(model, noise(batch, 28, 28, 1))


def tape_lstm(batch: int) -> Workload:
    return _tape(Classifier(layers.LSTM(32)), noise(batch, 30, 8))


def tape_nested(batch: int) -> Workload:
    def gradients_of(x: Any, loss_of: Callable[[Any], Any]) -> Any:
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = loss_of(scores := model(x, training=True))
            loss += tf.reduce_sum(tf.square(inner.gradient(loss, x)))
        return scores, [outer.gradient(loss, model.trainable_variables)]

    (model := _perceptron())(x := noise(batch, 32))
    return _training([model], x, gradients_of)


def tape_two_models(batch: int) -> Workload:
    def gradients_of(x: Any, loss_of: Callable[[Any], Any]) -> Any:
        with tf.GradientTape() as first, tf.GradientTape() as second:
            loss = loss_of(scores := critic(maker(x, training=True), training=True))
        pairs = (first, maker), (second, critic)
        return scores, [tape.gradient(loss, model.trainable_variables) for tape, model in pairs]

    maker, critic = _perceptron(), _perceptron()
    critic(maker(x := noise(batch, 32)))
    return _training([maker, critic], x, gradients_of)


def _transformer() -> Any:
    blocks = [Block(64, 4) for _ in range(2)]
    return Classifier(layers.Embedding(1000, 64), *blocks, layers.GlobalAveragePooling1D())


def tape_transformer(batch: int) -> Workload:
    return _tape(_transformer(), integers(1000, batch, 32))


def own_transformer(batch: int) -> Workload:
    (model := _transformer())(ids := integers(1000, batch, 32))
    return Workload(model, [ids], model.trainable_weights, batch)


def predict_rows(batch: int) -> Workload:
    model = keras.Sequential([keras.Input((20,)), layers.Dense(64, "relu"), layers.Dense(3)])
    x = np.asarray(noise(batch, 20))
    predict = Workload(lambda x: model.predict(x, verbose=0), [x], model.trainable_weights, batch)
    predict.by_expert = tf.function(model)
    return predict
