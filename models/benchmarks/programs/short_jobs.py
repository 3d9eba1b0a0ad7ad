"""Jobs of a few seconds, to be timed whole, on a first run and on a later one.

Arguments: (labels FILE.keras | classify | batches | fit | three_calls). The first saves its model
if the file is missing, as a benchmark's untimed round does. The last shows the fixed costs.
"""

import os
import sys
from typing import Any

import keras
import numpy as np
import tensorflow as tf

layers, random = keras.layers, np.random.default_rng(0)


def _top_score(model: Any) -> float:
    pictures = random.random((3, 1, 224, 224, 3), "float32")
    return float(max(model.predict(each, verbose=0).max() for each in pictures))


def labels() -> float:
    if not os.path.exists(path := sys.argv[2]):
        keras.applications.EfficientNetB0(weights=None, classifier_activation=None).save(path)
    return _top_score(keras.models.load_model(path))


def classify() -> float:
    return _top_score(keras.applications.MobileNetV2(weights=None, classifier_activation=None))


def batches() -> float:
    model = keras.applications.MobileNetV2((128, 128, 3), weights=None)
    score, pictures = tf.function(model), random.random((4, 128, 128, 3), "float32")
    return float(max(score(pictures + step / 400).numpy().max() for step in range(400)))


def fit() -> float:
    x = random.standard_normal((20_000, 30), "float32")
    model = keras.Sequential([layers.Dense(64, "tanh"), layers.Dense(64, "tanh"), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(1e-4), "mse")
    model.fit(x, x[:, 0] * x[:, 1], epochs=10, validation_split=0.2, verbose=0)
    return float(model.evaluate(x, x[:, 0] * x[:, 1], verbose=0))


def three_calls() -> float:
    model = keras.Sequential([keras.Input((64,)), *(layers.Dense(64, "tanh") for _ in range(8))])
    return float(
        sum(np.abs(model(np.full((1, 64), scale, "float32"))).mean() for scale in (1, 2, 3))
    )


keras.utils.set_random_seed(0)
job = {each.__name__: each for each in (labels, classify, batches, fit, three_calls)}[sys.argv[1]]
print(f"answer: {job():.3e}")
