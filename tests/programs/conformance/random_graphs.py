"""Seeded chains of listed ops, since fusion makes faults that single ops lack."""

import random

import numpy as np
import tensorflow as tf
from harness import Trial
from operands import V

SHAPE = (9, 9)
# TensorFlow computes these exactly, so whatever is made of them alone must agree to the bit.
EXACT = {
    "AddV2": tf.add,
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "RealDiv": lambda x, y: x / 41.0,
    "Square": lambda x, y: x * x - y * y,
    "Sqrt": lambda x, y: tf.sqrt(x),
    "Neg": lambda x, y: -x * 0.1,
    "Abs": lambda x, y: tf.abs(x),
    "Maximum": tf.maximum,
    "Minimum": lambda x, y: tf.minimum(x, 0.25),
    "Relu": lambda x, y: tf.nn.relu(x),
    "Floor": lambda x, y: tf.floor(x),
    "Round": lambda x, y: tf.round(x),
    "SelectV2": lambda x, y: tf.where(x > y, x, 3.0),
    "Equal": lambda x, y: tf.cast(x == y, tf.float32),
    "Cast": lambda x, y: tf.cast(tf.cast(x, tf.int32), tf.float32),
    "Transpose": lambda x, y: tf.transpose(x),
    "Max": lambda x, y: y - tf.reduce_max(x, 1, keepdims=True),
    "GatherV2": lambda x, y: tf.gather(x, tf.argmax(y, 1)),
    "ConcatV2": lambda x, y: tf.concat([x[:, :4], y[:, 4:]], 1),
}
_WEIGHTS = np.random.default_rng(0).standard_normal((3, 9, 9)).astype(np.float32) / 3
SMOOTH = {
    "MatMul": lambda x, y: tf.nn.relu(tf.nn.bias_add(x @ _WEIGHTS[0], _WEIGHTS[1, 0])),
    "Conv2D": lambda x, y: tf.nn.relu6(
        tf.nn.conv2d(x[None, None], _WEIGHTS[None], 1, "SAME")[0, 0] + y
    ),
    "Tanh": lambda x, y: tf.tanh(x) + y,
    "Sigmoid": lambda x, y: x * tf.sigmoid(x),
    "Erf": lambda x, y: tf.nn.gelu(x),
    "Softmax": lambda x, y: tf.nn.softmax(x),
    "Rsqrt": lambda x, y: x * tf.math.rsqrt(tf.reduce_mean(x * x, 1, keepdims=True) + 1e-3),
    "Log": lambda x, y: tf.math.log(1 + tf.square(x)),
    "Elu": lambda x, y: tf.nn.elu(x),
}
KINDS = ("ordinary", "positive", "multiples and ties", "zeros", "nan", "infinite")


def _chain(seed, table):
    rng = random.Random(seed)
    exact, smooth = ([op for op in ops if op in table] for ops in (EXACT, SMOOTH))
    ops = [*rng.choices(exact, k=rng.randint(2, 6)), *rng.choices(smooth, k=rng.randint(0, 3))]
    others = [rng.randrange(at + 2) for at in range(len(ops))]

    def function(*values):
        values = list(values)
        for op, other in zip(ops, others, strict=True):
            values.append((EXACT | SMOOTH)[op](values[-1], values[other]))
        return values[-1]

    return ops, function


def check(engine, table, only):
    """Yields a line for each fault."""
    seeds, answers = [*map(int, only)] or range(120), 0
    for seed in seeds:
        ops, function = _chain(seed, table)
        given = {
            kind: [tf.constant(V(*SHAPE).array("float32", kind, at)) for at in (seed, seed + 1)]
            for kind in KINDS
        }
        trial = Trial(engine, function, given["ordinary"])
        for kind, inputs in given.items():
            answered, difference = trial.run(inputs, lambda dtype: 2e-3)
            answers += answered
            if difference:
                yield f"graph {seed} ({' '.join(ops)}), {kind}: {difference}"
    if answers < 2 * len(seeds):
        yield f"the engine answered only {answers} calls"
