"""Whole networks in bf16: OpenVINO must take all of their products, and round nothing else."""

import numpy as np
import tensorflow as tf
from harness import Trial, outcome

from zentf_launch import probe
from zentf_launch.runtime.assumptions.precision import BF16
from zentf_launch.runtime.graph import analysis

rng = np.random.default_rng(0)
# bf16 would round these to a multiple of 8.
YEARS = 2001.0


def _noise(*shape, scale=1.0):
    return tf.constant(scale * rng.standard_normal(shape), tf.float32)


WEIGHTS = [tf.Variable(_noise(64, 64, scale=1 / 8)) for _ in range(6)]


def _decoder(x, keys, position):
    """Two layers, with a mask that TensorFlow computes and a cache that grows."""
    mask, caches = tf.where(tf.range(64) <= position, 0.0, -1e9), []
    for query, key, out in (WEIGHTS[:3], WEIGHTS[3:]):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        x = (x - mean) * tf.math.rsqrt(variance + 1e-5)
        caches.append(tf.concat([keys, x @ key], 2))
        scores = tf.matmul(x @ query, caches[-1], transpose_b=True) / 8 + mask
        x = tf.nn.softmax(scores) @ caches[-1] @ out
    return x, *caches


def _passing_on_its_mask(x, keys, mask):
    mask = tf.concat([mask, tf.zeros(1)], 0)
    keys = tf.concat([keys, x @ WEIGHTS[0]], 2)
    scores = tf.matmul(x @ WEIGHTS[1], keys, transpose_b=True) / 8 + mask
    return (tf.nn.softmax(scores) @ keys @ WEIGHTS[2]), keys, mask


def _scaled(years):
    return tf.nn.relu((years - YEARS) / 3 @ WEIGHTS[0]) @ WEIGHTS[1]


def check(engine, table, only):
    keys = _noise(1, 4, 63, 64)
    cases = {
        _decoder: [_noise(1, 4, 1, 64), keys, tf.constant(40)],
        _passing_on_its_mask: [_noise(1, 4, 1, 64), keys, _noise(63)],
        _scaled: [YEARS + _noise(8, 64)],
    }
    for function, inputs in cases.items():
        name, trial = function.__name__, Trial(engine, function, inputs, precision=BF16)
        products = len(trial.traced.graph().find(*analysis.HEAVY))
        # The harness adds one of its own.
        if sum(node.op in analysis.HEAVY for node in trial.taken) < products - 1:
            yield f"{name}: some products are left to TensorFlow"
        if not probe().cpu.fast_bf16:
            continue
        snapshot = trial.snapshot(inputs)
        found, wanted = (
            outcome(snapshot, x, []) for x in (trial.executable, trial.traced.original)
        )
        error = float(np.abs(found[1] - wanted[1]).max() / np.abs(wanted[1]).max())
        if not 1e-4 < error < 0.05:
            yield f"{name} is off by {error:.1e}"
        passed = (x[:, :, :63] if x.ndim > 1 else x[:63] for x in found[2:])
        if not all(any(np.array_equal(x, given) for given in inputs) for x in passed):
            yield f"{name} has rounded what it only passes on"
