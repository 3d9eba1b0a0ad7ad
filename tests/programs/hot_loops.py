"""Calls three functions until the hook has ruled on each, and checks that no step ran twice."""

import sys
import time

import keras
import numpy as np
import tensorflow as tf

notes = sys.modules["_zentf_launch.runtime.options"]._notes


def until_noted(call, *words):
    calls, deadline = 0, time.monotonic() + 100
    while not any(all(word in note for word in words) for note in list(notes)):
        assert time.monotonic() < deadline, (words, notes)
        call()
        calls += 1
    return calls


count, weights = tf.Variable(0), tf.Variable(tf.eye(256))


@tf.function
def step(x):
    count.assign_add(1)
    return tf.tanh(x @ weights)


x = tf.ones((64, 256))
assert until_noted(lambda: step(x), "step: XLA") == count.numpy()
np.testing.assert_allclose(step(x), np.tanh(1), rtol=1e-5)

for options, verdict in (({}, "XLA"), ({"jit_compile": False}, "says jit_compile=False")):
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(256)])
    model.compile("sgd", "mse", **options)
    until_noted(lambda model=model: model.predict_on_batch(x), "one_step_on_data", verdict)
