"""A perceptron, a recommender and bare matrix products."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .workload import Workload, inference, integers, noise


def stack(x: Any, *widths: int) -> Any:
    for width in widths:
        x = keras.layers.Dense(width, activation="relu")(x)
    return x


def perceptron() -> Any:
    features = keras.Input((1024,))
    return keras.Model(features, keras.layers.Dense(10)(stack(features, 1024, 1024, 1024, 1024)))


def mlp(batch: int) -> Workload:
    return inference(perceptron(), noise(batch, 1024))


def dlrm(batch: int) -> Workload:
    """Criteo's 13 counts and 26 categories, with pairwise dot products between their embeddings."""
    tables, rows, width = 26, 20_000, 64
    counts, categories = keras.Input((13,)), keras.Input((tables,), dtype="int32")
    bottom = stack(counts, 512, 256, width)
    embedded = [keras.layers.Embedding(rows, width)(categories[:, i]) for i in range(tables)]
    features = keras.ops.stack([bottom, *embedded], axis=1)
    pairs = keras.layers.Flatten()(keras.layers.Dot(axes=2)([features, features]))
    top = stack(keras.layers.Concatenate()([bottom, pairs]), 1024, 1024, 512, 256)
    model = keras.Model([counts, categories], keras.layers.Dense(1)(top))
    return inference(model, noise(batch, 13), integers(rows, batch, tables))


def matmul(m: int, k: int, n: int, kind: str) -> Workload:
    dtype = tf.bfloat16 if kind == "bf16" else tf.float32
    transposed = kind == "transposed"
    weights = tf.Variable(
        tf.cast(noise(n, k, seed=1) if transposed else noise(k, n, seed=1), dtype)
    )
    product = tf.function(lambda x: tf.matmul(x, weights, transpose_b=transposed))
    x = tf.cast(noise(m, k), dtype)
    left, right = (np.array(each.numpy(), np.float32) for each in (x, weights))
    return Workload(
        product, [x], [weights], m, in_numpy=lambda: left @ (right.T if transposed else right)
    )
