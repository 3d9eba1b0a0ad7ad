"""Writes one model in each format, and checks that the benchmark's loader gives its answers."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from zentf_launch.models.benchmarks.files import load
from zentf_launch.models.benchmarks.workload import ModelError

folder = Path(sys.argv[1])
model = keras.Sequential([keras.Input((None, 8)), keras.layers.Dense(4)])
model.save(folder / "model.keras")
model.save(folder / "model.h5")
model.export(folder / "saved")
traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec((None, None, 8)))
(folder / "model.pb").write_bytes(
    convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString()
)

for name in ("model.keras", "model.h5", "saved", "model.pb"):
    workload = load(str(folder / name), 1, [(2, 5, 8)])
    np.testing.assert_allclose(workload.run()[0], model(workload.inputs[0]), atol=1e-5)
    with np.testing.assert_raises_regex(ModelError, "pass --input-shape"):
        load(str(folder / name), 1, [])
