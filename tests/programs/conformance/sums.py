"""Under AMP, operands are rounded to bf16, but sums are not: in bf16, 256 + 1 is 256."""

from functools import partial

import numpy as np
import tensorflow as tf
from harness import Trial, outcome

from zentf_launch.runtime.assumptions.precision import BF16

nn, ONES = tf.nn, [1, 1, 1, 1]
IMAGE, DEEP, VOLUME = (8, 28, 28, 8), (1, 4, 4, 704), (8, 10, 10, 10, 4)
PADDED = [[0, 0], [1, 1], [1, 1], [0, 0]]


def _pooled_gradient(x, kernel):
    """Hundreds of windows overlap in one corner's maximum, between two convolutions."""
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        peak = np.pad([[1]], 20).astype("float32")[None, :, :, None]
        y = nn.max_pool2d(nn.conv2d(x * peak, kernel, 1, "SAME"), 21, 1, "VALID")
        y = nn.conv2d(y, tf.ones_like(kernel), 1, "SAME")
    return tape.gradient(y, kernel)


def _with_gradients(function):
    def both(*operands):
        with tf.GradientTape() as tape:
            tape.watch(operands)
            y = function(*operands)
        return y, tape.gradient(y, operands)

    return both


SUMS = {
    "matmul": (tf.matmul, (4, 6272), (6272, 4)),
    "tall matmul": (tf.matmul, (6272, 4), (4, 4)),
    "batch matmul": (tf.matmul, (2, 4, 6272), (2, 6272, 4)),
    "einsum": (partial(tf.einsum, "abc,cd->abd"), (2, 4, 6272), (6272, 4)),
    "einsum with a sum": (partial(tf.einsum, "abc,cd->ad"), (2, 6272, 4), (4, 4)),
    "convolution": (partial(nn.conv2d, strides=1, padding="SAME"), IMAGE, (3, 3, 8, 8)),
    "deep convolution": (partial(nn.conv2d, strides=1, padding="SAME"), DEEP, (3, 3, 704, 704)),
    "padded convolution": (partial(nn.conv2d, strides=1, padding=PADDED), IMAGE, (3, 3, 8, 8)),
    "deep padded convolution": (
        partial(nn.conv2d, strides=1, padding=PADDED),
        DEEP,
        (3, 3, 704, 8),
    ),
    "dilated convolution": (
        lambda x, w: nn.conv2d(x, w, 1, "SAME", dilations=2),
        IMAGE,
        (3, 3, 8, 8),
    ),
    "depthwise": (partial(nn.depthwise_conv2d, strides=ONES, padding="SAME"), IMAGE, (3, 3, 8, 1)),
    "wide depthwise": (
        partial(nn.depthwise_conv2d, strides=ONES, padding="SAME"),
        (1, 28, 28, 2),
        (27, 27, 2, 1),
    ),
    "3-d convolution": (
        partial(nn.conv3d, strides=[1] * 5, padding="SAME"),
        VOLUME,
        (3, 3, 3, 4, 4),
    ),
}
CASES = {
    **SUMS,
    **{f"{name}'s gradients": (_with_gradients(f), *shapes) for name, (f, *shapes) in SUMS.items()},
    "grouped convolution": (partial(nn.conv2d, strides=1, padding="SAME"), DEEP, (3, 3, 352, 8)),
    "broadcast matmul": (tf.matmul, (2, 1, 4, 6272), (1, 3, 6272, 4)),
    "pooling's gradient": (_pooled_gradient, (1, 41, 41, 1), (1, 1, 1, 1)),
}


def check(engine, table, only):
    """Yields a line for each fault."""
    for name, (function, *shapes) in CASES.items():
        inputs = [tf.ones(shape) for shape in shapes]
        trial = Trial(engine, function, inputs, precision=BF16)
        snapshot = trial.snapshot(inputs)
        if not (found := trial.executable and outcome(snapshot, trial.executable, [])):
            continue
        wanted = outcome(snapshot, trial.traced.original, [])
        if isinstance(found, type) or isinstance(wanted, type):
            yield from [] if found is wanted else [f"{name}: {found!r:.70} for {wanted!r:.70}"]
            continue
        for ours, theirs in zip(found, wanted, strict=True):
            if not np.allclose(ours, theirs, rtol=0.01):
                yield f"{name}: off by {np.abs(ours - theirs).max()} of {np.max(theirs)}"
