"""A whole program that calls a model three times, and so can gain nothing."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((64,)), *(keras.layers.Dense(64, "tanh") for _ in range(8))])
for scale in range(3):
    print(f"{np.abs(model(np.full((1, 64), scale + 1, 'float32'))).mean():.4f}")
