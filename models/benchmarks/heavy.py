"""Models whose training is bound by arithmetic. They are plain Keras, for any of its back ends."""

import math
from typing import Any

import keras
import numpy as np

layers = keras.layers


def residual(convolution: Any) -> Any:
    """Seven 3 x 3 convolutions with batch norm and skips, 32 to 128 wide, on 32 x 32 pictures."""

    def normed(x: Any, width: int, kind: Any = convolution) -> Any:
        return layers.BatchNormalization()(kind(width, 3, padding="same", use_bias=False)(x))

    pictures = keras.Input((32, 32, 3))
    x = layers.ReLU()(normed(pictures, 32, layers.Conv2D))
    for width in (32, 64, 128):
        if width > x.shape[-1]:
            x = layers.MaxPooling2D()(x)
        skip = x if width == x.shape[-1] else layers.Conv2D(width, 1)(x)
        x = layers.ReLU()(skip + normed(layers.ReLU()(normed(x, width)), width))
    return keras.Model(pictures, layers.GlobalAveragePooling2D()(x))


def transformer() -> Any:
    """Two encoder blocks, 128 wide, on 64 tokens."""
    x = tokens = keras.Input((64, 128))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return keras.Model(tokens, layers.GlobalAveragePooling1D()(x))


def draw_weights(model: Any) -> None:
    """From NumPy, as each back end has a random stream of its own."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if "kernel" in weight.name:
            limit = math.sqrt(3 * weight.shape[-1] / math.prod(weight.shape))
            weight.assign(rng.uniform(-limit, limit, weight.shape).astype("float32"))
