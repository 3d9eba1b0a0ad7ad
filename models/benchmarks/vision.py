"""Image classifiers at their published sizes, with seeded weights."""

from typing import Any

import keras
import numpy as np

from .workload import Workload, inference, noise


def calibrated(model: Any) -> Any:
    """Give batch norm real statistics.

    With the initial ones the signal fades to nothing, and any answer would compare as right.
    """
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(rng.uniform(0.3, 0.7, layer.gamma.shape))
            layer.beta.assign(rng.uniform(0.2, 0.6, layer.beta.shape))
    model(noise(2, *model.input_shape[1:], seed=1), training=True)
    return model


def resnet50(batch: int) -> Workload:
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    return inference(calibrated(model), noise(batch, 224, 224, 3))


def mobilenetv2(batch: int) -> Workload:
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    return inference(calibrated(model), noise(batch, 224, 224, 3))
