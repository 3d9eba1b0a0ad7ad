"""Ops at the edges of what zentf handles, each against float64. Prints those that differ.

Each traced case also counts its calls, so a failure cannot be hidden by running it again.
"""

import numpy as np
import tensorflow as tf

nn, rng = tf.nn, np.random.default_rng(0)
IMAGE, KERNEL, DEPTHWISE = (2, 6, 6, 4), (3, 3, 4, 4), (3, 3, 4, 1)


def fused(convolve, activation):
    return lambda x, w: 2 * activation(nn.bias_add(convolve(x, w, [1] * 4, "SAME"), x[0, 0, 0]))


CASES = {
    "conv, leaky ReLU": (fused(nn.conv2d, lambda x: nn.leaky_relu(x, 0.3)), IMAGE, KERNEL),
    "depthwise, leaky ReLU": (fused(nn.depthwise_conv2d, nn.leaky_relu), IMAGE, DEPTHWISE),
    "conv, tanh": (fused(nn.conv2d, tf.tanh), IMAGE, KERNEL),
    "depthwise, ELU": (fused(nn.depthwise_conv2d, nn.elu), IMAGE, DEPTHWISE),
    "product, sum, tanh": (lambda x, w: 2 * tf.tanh(nn.bias_add(x @ w, w[0]) + x), (5, 7), (7, 7)),
    "padded channels": (
        lambda x, w: 2 * nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 1]]), w, 1, "VALID"),
        IMAGE,
        (3, 3, 5, 4),
    ),
    "grouped conv": (lambda x, w: nn.conv2d(x, w, 1, "SAME"), IMAGE, (3, 3, 2, 4)),
    "empty conv": (lambda x, w: nn.conv2d(x, w, 1, "SAME"), (0, 6, 6, 4), KERNEL),
    "empty pool": (lambda x: nn.avg_pool2d(x, 2, 2, "SAME"), (0, 6, 6, 4)),
    "explicit pool": (lambda x: nn.max_pool2d(x, 3, 2, [[0, 0], [1, 1], [0, 1], [0, 0]]), IMAGE),
    "pool of channels": (lambda x: nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), IMAGE),
    "empty sum": (tf.matmul, (5, 0), (0, 9)),
    "five dimensions": (tf.matmul, (2, 1, 3, 5, 7), (2, 1, 3, 7, 9)),
    "softmax of six": (nn.softmax, (2, 1, 1, 2, 3, 5)),
    "nothing selected": (
        lambda x, w: nn.softmax(tf.boolean_mask(x, x[:, 0] > 99) @ w),
        (5, 7),
        (7, 9),
    ),
}

calls, differing = tf.Variable(0), []
for name, (function, *shapes) in CASES.items():
    inputs = [tf.constant(rng.standard_normal(shape), tf.float32) for shape in shapes]
    # zentf has no float64 kernels.
    wanted = function(*(tf.cast(x, tf.float64) for x in inputs))

    def counted(*inputs, function=function):
        calls.assign_add(1)
        return function(*inputs)

    for found in (tf.function(counted, autograph=False)(*inputs), function(*inputs)):
        if found.shape != wanted.shape or not np.allclose(found, wanted, atol=1e-4):
            differing.append(name)
print(differing, int(calls) == len(CASES))
