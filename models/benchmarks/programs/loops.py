"""Times one main loop, from its first call, so tracing and compilation count.

The answer is the last result's mean size and largest value.

Arguments: (eager | fit | alternate | recurrent | SUITE_MODEL BATCH) STEPS
"""

import sys
import time

import keras
import numpy as np
import tensorflow as tf
from zentf_launch.models.benchmarks.loading import load

name, steps = sys.argv[1], int(sys.argv[-1])
keras.utils.set_random_seed(0)
if name == "eager":
    x = tf.ones((8, 8))

    def run() -> object:
        return tf.nn.relu(tf.matmul(x, x) + x)
elif name == "fit":
    data = np.random.standard_normal((4096, 512)).astype("float32")
    model = keras.Sequential([keras.layers.Dense(width, "tanh") for width in (512, 512, 1)])
    # At the default rate, rounding grows until even Eigen's and oneDNN's losses differ.
    model.compile(keras.optimizers.Adam(1e-4), "mse")

    def run() -> object:
        return model.fit(data, data[:, :1], verbose=0).history["loss"]
elif name == "alternate":
    data = np.random.standard_normal((64, 16)).astype("float32")
    model, target = (
        keras.Sequential(
            [keras.Input((16,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(4)]
        )
        for _ in range(2)
    )
    model.compile("sgd", "mse")

    def run() -> object:
        values = target.predict(data, verbose=0)
        model.fit(data, data[:, :4] + values / 2, verbose=0)
        target.set_weights(model.get_weights())
        return values
elif name == "recurrent":
    x, y = (tf.random.uniform(shape) for shape in ((32, 40, 16), (32, 4)))
    recurrent = keras.layers.LSTM(64, return_sequences=True), keras.layers.GRU(64)
    model = keras.Sequential([keras.Input((40, 16)), *recurrent, keras.layers.Dense(4)])
    optimizer = keras.optimizers.Adam(1e-5)

    @tf.function  # type: ignore[untyped-decorator]
    def run() -> object:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss
else:
    run = load(name, int(sys.argv[2])).run

start = time.perf_counter()
for _ in range(steps):
    result = run()
print(f"loop: {time.perf_counter() - start:.3f} s")
values = np.asarray(result)
# The mean alone is the same for every softmax.
print(f"answer: {np.abs(values).mean():.6e} {values.max():.6e}")
