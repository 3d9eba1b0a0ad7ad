"""A short script, to be timed whole: what the hook costs when nothing can repay it."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.standard_normal((512, 64)).astype("float32")
model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, x[:, :1], epochs=2, verbose=0)
print(f"{model.evaluate(x, x[:, :1], verbose=0):.4f}")
