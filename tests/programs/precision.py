"""Prints the relative error of a product and a convolution, and the dtypes that are seen."""

import json

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
x, w = (
    rng.standard_normal((2, 8, 8, 64), np.float32),
    tf.Variable(rng.standard_normal((64, 64), np.float32)),
)
wanted = x.astype(np.float64) @ w.numpy()
found = [
    tf.function(lambda x: tf.reshape(tf.reshape(x, (-1, 64)) @ w, x.shape))(x),
    tf.function(lambda x: tf.nn.conv2d(x, w[None, None], 1, "SAME"))(x),
]
errors = [float(np.abs(each - wanted).max() / np.abs(wanted).max()) for each in found]
print(json.dumps({"errors": errors, "dtypes": sorted({each.dtype.name for each in (*found, w)})}))
