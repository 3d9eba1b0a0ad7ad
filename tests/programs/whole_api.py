"""Prints every public name of TensorFlow and Keras, and uses what Keras imports for few."""

import sys
import types

import keras
import numpy as np
import tensorflow as tf

waiting = [x for x in ("IPython", "scipy.signal", "sklearn") if x not in sys.modules]
print("waited:", waiting, file=sys.stderr)


def walk(path, module, seen):
    for name in sorted(each for each in dir(module) if not each.startswith("_")):
        value = getattr(module, name)
        print(f"{path}.{name}", type(value).__name__)
        own = issubclass(type(value), types.ModuleType) and getattr(value, "__name__", "")
        if own and own.startswith(("keras.", "tensorflow._api.")) and own not in seen:
            seen.add(own)
            walk(f"{path}.{name}", value, seen)


import sklearn  # noqa: E402

print(type(sklearn), sklearn.base.BaseEstimator)
walk("keras", keras, {"keras.src"})
walk("tf", tf, {"keras.src"})
audio = sys.modules["keras.src.utils.audio_dataset_utils"]
print(vars(audio).get("signal") and audio.signal.resample(np.arange(4.0), 2))
