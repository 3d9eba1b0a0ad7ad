"""Eager steps as research code writes them, with little or no Keras."""

import itertools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .workload import Workload, integers, noise

layers = keras.layers


class Linear(tf.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.w = tf.Variable(noise(inputs, outputs, scale=inputs**-0.5))
        self.b = tf.Variable(tf.zeros(outputs))

    def __call__(self, x: Any) -> Any:
        return tf.matmul(x, self.w) + self.b


class Perceptron(tf.Module):  # type: ignore[misc]
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = [Linear(a, b) for a, b in itertools.pairwise(widths)]

    def __call__(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = tf.nn.relu(layer(x))
        return self.layers[-1](x)


class Adam:
    """Its count of steps is a variable, so that a `tf.function` around the step is right too."""

    def __init__(self, weights: Any) -> None:
        self.weights, self.steps = list(weights), tf.Variable(0.0)
        self.means, self.squares = ([tf.Variable(0 * x) for x in weights] for _ in range(2))
        self.state = [*self.weights, *self.means, *self.squares, self.steps]

    def apply(self, gradients: Any) -> None:
        self.steps.assign_add(1.0)
        rate = 1e-4 * tf.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        for at, (weight, gradient) in enumerate(zip(self.weights, gradients, strict=True)):
            self.means[at].assign(0.9 * self.means[at] + 0.1 * gradient)
            self.squares[at].assign(0.999 * self.squares[at] + 0.001 * tf.square(gradient))
            weight.assign_sub(rate * self.means[at] / (tf.sqrt(self.squares[at]) + 1e-3))


def step_modules(batch: int) -> Workload:
    model = Perceptron(32, 128, 64, 10)
    optimizer = Adam(model.trainable_variables)

    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    inputs = [noise(batch, 32), integers(10, batch)]
    return Workload(step, inputs, optimizer.weights, batch, state=optimizer.state)


def step_physics(batch: int) -> Workload:
    """Fits u'' = -sin(x), on bare variables."""
    sizes = (1, 32), (32, 32), (32, 32), (32, 1)
    kernels = [tf.Variable(noise(*x, scale=x[0] ** -0.5, seed=at)) for at, x in enumerate(sizes)]
    biases = [tf.Variable(tf.zeros(outputs)) for _, outputs in sizes]
    weights = kernels + biases

    def u(x: Any) -> Any:
        for kernel, bias in zip(kernels[:-1], biases, strict=False):
            x = tf.tanh(x @ kernel + bias)
        return x @ kernels[-1] + biases[-1]

    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            with tf.GradientTape() as second:
                second.watch(x)
                with tf.GradientTape() as first:
                    first.watch(x)
                    value = u(x)
                slope = first.gradient(value, x)
            residual = second.gradient(slope, x) + tf.sin(x)
            loss = tf.reduce_mean(residual**2) + tf.reduce_mean(u(tf.zeros((1, 1))) ** 2)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(1e-3 * gradient)
        return loss

    return Workload(step, [noise(batch, 1)], weights, batch, state=weights)


def _built(optimizer: Any, weights: Any) -> Any:
    optimizer.build(weights)
    return optimizer


def step_gan(batch: int) -> Workload:
    def network(*widths: int) -> Any:
        hidden = [x for n in widths[1:-1] for x in (layers.Dense(n), layers.LeakyReLU())]
        return keras.Sequential([keras.Input(widths[:1]), *hidden, layers.Dense(widths[-1])])

    maker, critic = models = network(16, 64, 64, 32), network(32, 64, 64, 1)
    adam = keras.optimizers.Adam
    optimizers = [_built(adam(1e-4, epsilon=1e-3), each.trainable_variables) for each in models]
    entropy = keras.losses.BinaryCrossentropy(from_logits=True)

    def step(real: Any, codes: Any) -> Any:
        with tf.GradientTape() as first, tf.GradientTape() as second:
            of_real, of_fake = critic(real), critic(maker(codes))
            fooling = entropy(tf.ones_like(of_fake), of_fake)
            telling = entropy(tf.ones_like(of_real), of_real) + entropy(0 * of_fake, of_fake)
        pairs = (first, fooling), (second, telling)
        for (tape, loss), model, optimizer in zip(pairs, models, optimizers, strict=True):
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return fooling, telling

    state = [each for holder in (*models, *optimizers) for each in holder.variables]
    inputs = [noise(batch, 32), noise(batch, 16)]
    return Workload(step, inputs, maker.trainable_variables, batch, state=state)


def step_style(batch: int) -> Workload:
    """Trains a picture through a frozen VGG19."""
    vgg = keras.applications.VGG19(include_top=False, weights=None)
    names = "block1_conv1", "block2_conv1", "block3_conv1", "block4_conv1"
    features = keras.Model(vgg.input, [vgg.get_layer(name).output for name in names])
    features.trainable = False

    def grams(x: Any) -> list[Any]:
        return [tf.einsum("bijc,bijd->bcd", y, y) / (y.shape[1] * y.shape[2]) for y in features(x)]

    wanted = grams(255 * tf.sigmoid(noise(batch, 96, 96, 3, seed=1)))
    picture = tf.Variable(tf.sigmoid(noise(batch, 96, 96, 3)))
    optimizer = _built(keras.optimizers.Adam(1e-4, epsilon=0.1), [picture])

    def step() -> Any:
        with tf.GradientTape() as tape:
            pairs = zip(grams(255 * picture), wanted, strict=True)
            loss = tf.add_n([tf.reduce_mean((a - b) ** 2) for a, b in pairs])
        optimizer.apply_gradients([(tape.gradient(loss, picture), picture)])
        picture.assign(tf.clip_by_value(picture, 0.0, 1.0))
        return loss

    return Workload(step, [], [picture], batch, state=[picture, *optimizer.variables])


def step_episode(batch: int) -> Workload:
    """An actor and a critic. One tape spans `batch` moves of a pendulum that is in NumPy."""
    hidden = layers.Dense(128, "relu")(given := keras.Input((2,)))
    model = keras.Model(given, [layers.Dense(2, "softmax")(hidden), layers.Dense(1)(hidden)])
    optimizer = _built(keras.optimizers.Adam(1e-4, epsilon=1e-3), model.trainable_variables)
    huber = keras.losses.Huber()

    def episode() -> Any:
        state, moves = np.array([0.1, 0.0], "float32"), []
        with tf.GradientTape() as tape:
            for at in range(batch):
                chances, value = model(tf.expand_dims(tf.convert_to_tensor(state), 0))
                push = int(float(chances[0, 1]) > at % 2)
                moves.append((tf.math.log(chances[0, push]), value[0, 0], -abs(float(state[0]))))
                state += 0.05 * np.array([state[1], push - 0.5 - math.sin(state[0])], "float32")
            loss = sum(
                huber(tf.constant([reward]), value[None])
                - chance * tf.stop_gradient(reward - value)
                for chance, value, reward in moves
            )
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    state = [*model.variables, *optimizer.variables]
    return Workload(episode, [], model.trainable_variables, batch, state=state, by_expert=episode)
