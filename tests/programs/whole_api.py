"""Prints every public name of TensorFlow and Keras, and uses what Keras imports for few."""
# ruff: noqa: E402

import inspect
import random
import re
import sys
import types

# An import may draw from this stream, so one that waits could shift it.
random.seed(0)

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.util import dispatch

PACKAGES = "IPython", "pandas", "scipy.signal", "scipy.sparse", "sklearn"
print("waited:", [x for x in PACKAGES if x not in sys.modules], file=sys.stderr)
print(random.random())


def signature_of(value):
    text = str(inspect.signature(value)) if isinstance(value, types.FunctionType) else ""
    # Neither an address nor the order of a set is the same in two processes.
    return re.sub(r"0x\w+|\{.*?\}", "", text)


def walk(path, module, seen):
    for name in sorted(each for each in dir(module) if not each.startswith("_")):
        value = getattr(module, name)
        print(f"{path}.{name}", type(value).__name__, signature_of(value))
        own = issubclass(type(value), types.ModuleType) and getattr(value, "__name__", "")
        if own and own.startswith(("keras.", "tensorflow._api.")) and own not in seen:
            seen.add(own)
            walk(f"{path}.{name}", value, seen)


def predicted(rows):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    return model.predict(rows, verbose=0).round(4).tolist()


print(predicted(np.eye(2)))
print("waited still:", "pandas" not in sys.modules, file=sys.stderr)
import pandas
import sklearn

print(type(pandas), predicted(pandas.DataFrame(np.eye(2))))
print(type(sklearn), sklearn.base.BaseEstimator)
walk("keras", keras, {"keras.src"})
walk("tf", tf, {"keras.src"})
print(random.random(), np.random.random())
print(sorted(ops._gradient_registry.list()))
print(sorted((api.__name__, len(x)) for api, x in dispatch._TYPE_BASED_DISPATCH_SIGNATURES.items()))
print(sys.modules["tensorflow.python.ops.gen_math_ops"].TV_Abs_T.__constraints__)
audio = sys.modules["keras.src.utils.audio_dataset_utils"]
print(vars(audio).get("signal") and audio.signal.resample(np.arange(4.0), 2))
