"""The locals of the program's functions are freed when those return, as under plain Python."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from running_hook import wait_for_builds

pytestmark = pytest.mark.flags("--audit", "auto")
X, CALLS = np.ones((600, 4), "float32"), 40


class Local:
    """Stands for a file, which is flushed only when it is freed."""


def network(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(4)])
    model.compile("sgd", "mse")
    return model


def a_function(keras):
    weights = tf.Variable(tf.eye(4))
    function = tf.function(lambda x: tf.tanh(x @ weights))
    return lambda at: function(X)


def a_function_that_raises_now_and_then(keras):
    weights = tf.Variable(tf.eye(4))
    function = tf.function(lambda x, row: tf.gather(x @ weights, row))
    return lambda at: function(X, tf.constant(999 if at % 7 == 6 else 0))


def a_model_that_raises_now_and_then(keras):
    model = keras.Sequential([keras.layers.Embedding(5, 2), keras.layers.Dense(2)])
    return lambda at: model(tf.constant([[9 if at % 7 == 6 else 0]]))


def a_step_under_a_tape(keras):
    model = network(keras)

    def step(at):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(X[: 2 + at % 3]) ** 2)
        weights = model.trainable_variables
        model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return step


def a_call_that_is_refused(keras):
    seen = []

    class Counting(keras.layers.Layer):
        def call(self, x):
            seen.append(1)
            return x + 1

    layer = Counting()
    return lambda at: layer(X)


def a_gradient_that_cannot_be_traced(keras):
    class Branching(keras.layers.Layer):
        def call(self, x):
            return tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: x)

    layer, x = Branching(), tf.constant(X)

    def step(at):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        tape.gradient(y, x)

    return step


def predict(keras):
    model = network(keras)
    return lambda at: model.predict(X, batch_size=8, verbose=0) if at < 5 else None


def fit(keras):
    model = network(keras)
    return lambda at: model.fit(X, X, batch_size=200, verbose=0) if at < 5 else None


def calls_that_keep_a_local(work):
    def caller(at):
        local = Local()
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            work(at)
        return weakref.ref(local)

    gc.disable()
    try:
        return {at for at in range(CALLS) if (wait_for_builds(), caller(at)())[1]}
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make",
    [
        *(a_function, a_function_that_raises_now_and_then, a_model_that_raises_now_and_then),
        *(a_step_under_a_tape, a_call_that_is_refused, a_gradient_that_cannot_be_traced),
        *(predict, fit),
    ],
)
def test_no_cycle_of_ours_holds_the_programs_frames(keras, hook, make):
    with hook.aside():
        under_python = calls_that_keep_a_local(make(keras))
    assert calls_that_keep_a_local(make(keras)) <= under_python
    assert hook.answered.total()
