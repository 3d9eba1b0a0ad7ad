"""Runs a generated `call` until it is hot, changes each thing that it read, and notes all."""

import collections
import contextlib
import importlib
import importlib.util
import itertools
import math
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from step_writing import source_of

# With every wait at zero, a call is traced at its second or third turn.
CALLS_TO_BE_HOT = 5
# A step must first be found, and so must the places that change.
CALLS_TO_BE_FOUND = 10
_FOLDER, _serial = tempfile.TemporaryDirectory(), itertools.count()


@contextlib.contextmanager
def _imported(text, keras):
    """Whatever the program patches in its libraries is put back afterwards."""
    path = Path(_FOLDER.name, f"generated_{next(_serial)}.py")
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    before = tf.nn.elu, math.tau, keras.backend.epsilon()
    keras.utils.set_random_seed(0)
    tf.random.set_global_generator(tf.random.Generator.from_seed(0))
    try:
        spec.loader.exec_module(module)
        yield module
    finally:
        tf.nn.elu, math.tau, _ = before
        keras.backend.set_epsilon(before[2])
        del sys.modules[path.stem]
        path.unlink()


def _as_data(value):
    if tf.is_symbolic_tensor(value):
        return "a symbolic tensor"
    if isinstance(value, dict):
        return {key: _as_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return list(map(_as_data, value))
    if isinstance(value, tf.IndexedSlices):
        return ["slices", np.array(tf.convert_to_tensor(value))]
    if isinstance(value, float | np.generic):
        return [type(value).__name__, np.array(value)]
    is_array = hasattr(value, "numpy") or isinstance(value, np.ndarray)
    return np.asarray(value).copy() if is_array else value


def _call(module, argument, values, is_taped):
    a, b = values
    given = eval(argument, {"a": a, "b": b})
    try:
        with tf.GradientTape(persistent=True) if is_taped else contextlib.nullcontext() as tape:
            tape and tape.watch(values)
            results = module.model(given)
        flat = tf.nest.flatten(results)
        sources = [a, flat[0], module.model.dense.kernel]
        gradients = tape and tape.gradient(flat[-1], sources)
    except Exception as error:
        return type(error).__name__
    objects = [a, b, module.CONSTANT, *flat]
    identities = [[x is y for y in objects].index(True) for x in flat]
    return _as_data([results, identities, gradients])


def _step(module, argument, values, is_taped, at):
    a, b = values
    given, row = eval(argument, {"a": a, "b": b}), np.array([1.0, 2.0, at % 4])
    notes = {"at": at + (at < 35), "seen": []}
    try:
        module.between(at)
        with tf.GradientTape() if is_taped else contextlib.nullcontext():
            results = module.trainer.step(given, at, 1 + at % 7 / 4, row, notes)
    except Exception as error:
        return type(error).__name__
    draws = tf.random.uniform(()), random.random(), np.random.rand(), module.own.random()
    return _as_data([results, results is row, row, notes, draws])


def run(program):
    text, arguments, changes = source_of(program)
    rng, seen = np.random.default_rng(program["seed"]), []
    is_step = program["kind"] == "step"

    def calls(count, rows=2, sign=1, argument=arguments[0]):
        # A program often warms up on one tensor, and a write of that changes nothing.
        for at in range(count):
            if at in (0, count - 1):
                values = [tf.constant(sign * rng.uniform(1, 5, (rows, 3)), "float32") for _ in "ab"]
            given = module, argument, values, program["is_taped"]
            found = _step(*given, len(seen) + 1) if is_step else _call(*given)
            seen.append([found, _as_data(module.whole_state() if is_step else module.state())])

    with _imported(text, importlib.import_module(program["package"])) as module:
        calls(CALLS_TO_BE_HOT + 1 + CALLS_TO_BE_FOUND * is_step)
        calls(2, sign=-1)
        for argument in arguments[1:]:
            calls(CALLS_TO_BE_HOT, argument=argument)
        for at in range(changes):
            # Keras puts a model's containers into classes of its own, which take fewer changes.
            with contextlib.suppress(AttributeError, TypeError):
                getattr(module, f"change{at}")()
            calls(CALLS_TO_BE_HOT)
        for rows in (3, 4, 1):
            calls(CALLS_TO_BE_HOT, rows)
            calls(1, rows, sign=-1)
    return seen
