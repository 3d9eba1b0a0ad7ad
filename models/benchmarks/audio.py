"""A classifier of raw sound, with seeded weights."""

import keras

from .vision import calibrated
from .workload import Workload, inference, noise

_SAMPLES = 32_000


def audio_cnn(batch: int) -> Workload:
    layers = keras.layers
    sound = keras.Input((_SAMPLES, 1))
    x = layers.Conv1D(64, 80, strides=4, padding="same", activation="relu")(sound)
    for width in (64, 128, 256, 512):
        x = layers.MaxPooling1D(4)(x)
        for rate in (1, 2):
            x = layers.Conv1D(width, 3, padding="same", dilation_rate=rate)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
    model = keras.Model(sound, layers.Dense(35)(layers.GlobalAveragePooling1D()(x)))
    return inference(calibrated(model), noise(batch, _SAMPLES, 1))
