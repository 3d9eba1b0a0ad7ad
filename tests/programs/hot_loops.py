"""Calls functions until the hook has ruled on each, and checks that no step ran twice."""

import re
import sys
import tempfile
import time

import keras
import numpy as np
import tensorflow as tf

log = sys.modules["_zentf_launch.runtime.events"].log
RACED = r"xla (kept|dropped): [\d.]+ times the speed"


def until_noted(call, pattern):
    calls, deadline, known = 0, time.monotonic() + 100, set(log)
    while not any(re.match(pattern, str(event)) for event in set(log) - known):
        assert time.monotonic() < deadline, (pattern, list(log))
        call()
        calls += 1
    return calls


count, weights = tf.Variable(0), tf.Variable(tf.eye(256))


@tf.function
def step(x):
    count.assign_add(1)
    return tf.tanh(x @ weights)


x = tf.ones((64, 256))
assert until_noted(lambda: step(x), f"step: {RACED}") == count.numpy()
np.testing.assert_allclose(step(x), np.tanh(1), rtol=1e-5)

model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(256)])
model.compile("sgd", "mse", jit_compile=False)
until_noted(lambda: model.train_on_batch(x, x), r"\w+_step_on_\w+: the program says jit_compile=F")

# Neither that model's refusal nor the False that every saved model holds binds a loaded one.
with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/model.keras")
    loaded = keras.saving.load_model(f"{folder}/model.keras")
until_noted(lambda: loaded.train_on_batch(x, x), rf"\w+_step_on_\w+: {RACED}")
