"""Models called as most programs call them: by `predict`, or eagerly."""

from typing import Any

import keras

from .vision import calibrated
from .workload import Workload, noise

layers = keras.layers


def _eager(model: Any, batch: int) -> Workload:
    x = noise(batch, *model.input_shape[1:]).numpy()
    return Workload(model, [x], model.trainable_weights, batch)


def predict_mlp(batch: int) -> Workload:
    hidden = [layers.Dense(256, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((64,)), *hidden, layers.Dense(10)])
    x = noise(batch, 64).numpy()
    return Workload(lambda x: model.predict(x, verbose=0), [x], model.trainable_weights, batch)


def eager_mobilenetv2(batch: int) -> Workload:
    return _eager(calibrated(keras.applications.MobileNetV2(weights=None)), batch)


def eager_lstm(batch: int) -> Workload:
    return _eager(
        keras.Sequential([keras.Input((50, 32)), layers.LSTM(128), layers.Dense(10)]), batch
    )
