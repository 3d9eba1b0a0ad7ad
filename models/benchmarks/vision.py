"""Image models at their published sizes, with seeded weights."""

from typing import Any

import keras
import numpy as np

from .workload import Workload, inference, noise


def calibrated(model: Any, mean: float = 0, scale: float = 1) -> Any:
    """Give batch norm real statistics.

    With the initial ones the signal fades to nothing, and any answer would compare as right.
    """
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(rng.uniform(0.3, 0.7, layer.gamma.shape))
            layer.beta.assign(rng.uniform(0.2, 0.6, layer.beta.shape))
    model(mean + noise(2, *model.input_shape[1:], scale=scale, seed=1), training=True)
    return model


def resnet50(batch: int) -> Workload:
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    return inference(calibrated(model), noise(batch, 224, 224, 3))


def mobilenetv2(batch: int) -> Workload:
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    return inference(calibrated(model), noise(batch, 224, 224, 3))


def efficientnetv2(batch: int) -> Workload:
    model = keras.applications.EfficientNetV2B0(weights=None, classifier_activation=None)
    return inference(calibrated(model, 128, 50), 128 + noise(batch, 224, 224, 3, scale=50))


def xception(batch: int) -> Workload:
    model = keras.applications.Xception(weights=None, classifier_activation=None)
    return inference(calibrated(model), noise(batch, 299, 299, 3))


def unet(batch: int) -> Workload:
    layers = keras.layers

    def convolved(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = picture = keras.Input((256, 256, 3))
    skipped = []
    for width in (16, 32, 64, 128):
        skipped.append(convolved(x, width))
        x = layers.MaxPooling2D()(skipped[-1])
    x = convolved(x, 256)
    for skip in reversed(skipped):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = convolved(layers.Concatenate()([x, skip]), skip.shape[-1])
    model = keras.Model(picture, layers.Conv2D(4, 1, activation="softmax")(x))
    return inference(calibrated(model), noise(batch, 256, 256, 3))


def vit(batch: int) -> Workload:
    layers, width, heads = keras.layers, 384, 6
    picture = keras.Input((224, 224, 3))
    x = layers.Reshape((196, width))(layers.Conv2D(width, 16, strides=16)(picture))
    x = x + np.asarray(noise(196, width, scale=0.02))
    for _ in range(12):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, width // heads)(normed, normed)
        hidden = layers.Dense(4 * width, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(hidden)
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
    return inference(keras.Model(picture, layers.Dense(1000)(pooled)), noise(batch, 224, 224, 3))
