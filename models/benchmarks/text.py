"""BERT-base and GPT-2 (124M), with seeded weights."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from .workload import Workload, inference, integers, noise

LAYERS, WIDTH, HEADS = 12, 768, 12
HEAD = WIDTH // HEADS


def bert(batch: int) -> Workload:
    length, vocabulary = 128, 30522
    layers = keras.layers
    tokens = keras.Input((length,), dtype="int32")
    positions = keras.Input((length,), dtype="int32")
    x = layers.Embedding(vocabulary, WIDTH)(tokens) + layers.Embedding(512, WIDTH)(positions)
    x = layers.LayerNormalization()(x)
    for _ in range(LAYERS):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(HEADS, HEAD)(x, x))
        hidden = layers.Dense(4 * WIDTH, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(hidden))
    model = keras.Model([tokens, positions], layers.Dense(WIDTH, activation="tanh")(x[:, 0]))
    order = tf.tile(tf.range(length)[None], (batch, 1))
    return inference(model, integers(vocabulary, batch, length), order)


def gpt2(batch: int) -> Workload:
    """Decodes four tokens a run, one call each, against a key-value cache of fixed size."""
    vocabulary, context, steps = 50257, 64, 4
    seeds = itertools.count()
    weights: list[Any] = []

    def variable(*shape: int) -> Any:
        weights.append(tf.Variable(noise(*shape, scale=0.02, seed=next(seeds))))
        return weights[-1]

    def linear(inputs: int, outputs: int) -> Callable[[Any], Any]:
        kernel, bias = variable(inputs, outputs), variable(outputs)
        return lambda x: x @ kernel + bias

    def norm() -> Callable[[Any], Any]:
        gain, shift = variable(WIDTH), variable(WIDTH)

        def apply(x: Any) -> Any:
            mean, variance = tf.nn.moments(x, -1, keepdims=True)
            return (x - mean) * tf.math.rsqrt(variance + 1e-5) * (1 + gain) + shift

        return apply

    embedding, place, last_norm = variable(vocabulary, WIDTH), variable(1024, WIDTH), norm()
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    blocks = [(norm(), norm(), *(linear(*shape) for shape in shapes)) for _ in range(LAYERS)]

    def decode(token: Any, position: Any, cache: Any) -> Any:
        x = tf.gather(embedding, token) + tf.gather(place, position)
        slot = tf.equal(tf.range(context), position)[:, None]
        mask = tf.where(tf.range(context) <= position, 0.0, -1e9)
        updated = []
        for (norm1, norm2, qkv, out, up, down), (keys, values) in zip(blocks, cache, strict=True):
            q, k, v = tf.unstack(tf.reshape(qkv(norm1(x)), (batch, 3, HEADS, 1, HEAD)), axis=1)
            keys, values = tf.where(slot, k, keys), tf.where(slot, v, values)
            attention = tf.nn.softmax(tf.matmul(q, keys, transpose_b=True) * HEAD**-0.5 + mask)
            x += out(tf.reshape(attention @ values, (batch, WIDTH)))
            x += down(tf.nn.gelu(up(norm2(x)), approximate=True))
            updated.append((keys, values))
        return tf.matmul(last_norm(x), embedding, transpose_b=True), updated

    # Fixed tokens, not the argmax: a near tie would send two right contenders different ways.
    prompt = list(integers(vocabulary, steps, batch))
    positions = [tf.constant(i) for i in range(steps)]
    empty = [(tf.zeros((batch, HEADS, context, HEAD)),) * 2] * LAYERS

    def generate(step: Callable[..., Any]) -> Any:
        cache = empty
        for token, position in zip(prompt, positions, strict=True):
            logits, cache = step(token, position, cache)
        return logits

    first = [prompt[0], positions[0], empty]
    return Workload(tf.function(decode), first, weights, batch * steps, generate)
