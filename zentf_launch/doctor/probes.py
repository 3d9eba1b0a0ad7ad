"""Short real computations, run as a program under the plan. Each prints one line of JSON."""

import json
import os
import tempfile
import timeit
from importlib import import_module
from typing import Any

import numpy as np
import tensorflow as tf

MARK = "zentf-probe "
_UPDATES = 10
_rng = np.random.default_rng(0)


def _noise(*shape: int) -> Any:
    return _rng.standard_normal(shape, dtype=np.float32)


def _error(found: Any, wanted: Any) -> float:
    return float(np.abs(np.asarray(found) - wanted).max() / np.abs(wanted).max())


def _traced(function: Any) -> Any:
    return tf.function(function, autograph=False)


def weights() -> float:
    x, matrix = _noise(2, 8, 8, 128), tf.Variable(_noise(128, 128))
    rows, kernel = x.reshape(-1, 128), tf.Variable(_noise(1, 1, 128, 32))
    product = _traced(lambda x: x @ matrix)
    convolution = _traced(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"))
    errors = []
    # One update can slip past a cache, as when it moves the weights to a new address.
    for _ in range(_UPDATES):
        errors.append(_error(product(rows), rows @ matrix.numpy()))
        errors.append(_error(convolution(x), x @ kernel.numpy()[0, 0]))
        for variable in (matrix, kernel):
            variable.assign_add(_noise(*variable.shape))
    return max(errors)


def broadcasting() -> float:
    pairs = [(_noise(3, 16, 8), _noise(8, 4)), (_noise(2, 1, 16, 8), _noise(1, 3, 8, 4))]
    return max(_error(_traced(tf.matmul)(a, b), a @ b) for a, b in pairs)


def convolution() -> float:
    """A convolution's time, over that of a matmul with as many operations."""

    def seconds(operation: Any, *shapes: tuple[int, ...]) -> float:
        function, inputs = _traced(operation), [tf.constant(_noise(*shape)) for shape in shapes]
        return min(timeit.repeat(lambda: function(*inputs), number=1, repeat=4))

    convolved = seconds(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), (1, 40, 40, 64), (3, 3, 64, 64))
    return convolved / seconds(tf.matmul, (1600, 576), (576, 64))


def saving() -> float:
    model, x = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(3)]), _noise(2, 4)
    with tempfile.TemporaryDirectory() as folder:
        model.save_weights(os.path.join(folder, "model.weights.h5"))
        model.save(path := os.path.join(folder, "model.keras"))
        return _error(tf.keras.models.load_model(path)(x), np.asarray(model(x)))


def openvino() -> float:
    """Straight on the engine, which a function reaches only after a wait and a race."""
    traced, engines, contract, config = (
        import_module(f"_zentf_launch.runtime.{name}")
        for name in ("graph.traced", "engines", "engines.contract", "config")
    )
    x, matrix = _noise(2, 16), tf.Variable(_noise(16, 16))
    trace = _traced(lambda x: x @ matrix).get_concrete_function(x)
    atomic = import_module("_zentf_launch.runtime.compat.core").atomic_of(trace)
    graph = traced.Traced.of_function(atomic, bypass_plugin=True).graph()
    engine = engines.load("openvino", config.Config())
    args = [tf.constant(x), *trace.captured_inputs]
    offer = engine.offer(graph, contract.Terms(freezable=frozenset(graph.variables)))
    if isinstance(offer, Exception):
        raise offer
    build = engine.build(graph.freezing(offer.frozen), offer, args)
    return _error(build(args)[0], x @ matrix.numpy())


if __name__ == "__main__":
    for probe in (weights, broadcasting, convolution, saving, openvino):
        try:
            outcome: float | str = probe()
        except Exception as error:
            outcome = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
        print(f"\n{MARK}{json.dumps([probe.__name__, outcome])}", flush=True)
