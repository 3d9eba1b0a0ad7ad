"""Each thing that a trace assumes has a guard. That holds under --trace-models all too."""

import collections
import dataclasses
import functools
import importlib
import os
import signal
import sys
import types

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module
from test_model_calls import X, assert_as_plain, assert_same, hot, network

pytestmark = pytest.mark.flags("--trace-models", "all")

SCALE, SETTINGS = 1.0, {"nested": [types.SimpleNamespace(scale=1.0)]}
module = types.ModuleType("settings")
module.scale = 1.0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def closure():
    scale = 1.0

    def set_scale(value):
        nonlocal scale
        scale = value

    return lambda: scale, set_scale


def with_default(scale=1.0):
    return scale


def scaled_by(keras, read):
    class Scaled(keras.Model):
        shared = 1.0

        def __init__(self):
            super().__init__()
            self.dense, self.history = keras.layers.Dense(2), 1.0
            self.slotted, self.recent = Slotted(), collections.deque([1.0], maxlen=1)
            self.options, self.array = {"single": True}, np.ones(1, "f")
            self.buffer, self.bound = bytearray([1]), functools.partial(with_default, scale=1.0)
            self.get_scale, self.set_scale = closure()

        def call(self, x):
            return self.dense(x) * read(self)

    return Scaled()


READS_AND_CHANGES = {
    "slots": (lambda m: m.slotted.scale, lambda m, _: setattr(m.slotted, "scale", 2.0)),
    "deque": (lambda m: m.recent[-1], lambda m, _: m.recent.append(2.0)),
    "key": (
        lambda m: 1.0 if "single" in m.options else 2.0,
        lambda m, _: m.options.update({"double": m.options.pop("single")}),
    ),
    "history": (lambda m: m.history, lambda m, _: setattr(m, "history", 2.0)),
    "array": (lambda m: m.array, lambda m, _: m.array.fill(2)),
    "buffer": (lambda m: m.buffer[0], lambda m, _: m.buffer.__setitem__(0, 2)),
    "partial": (lambda m: m.bound(), lambda m, _: m.bound.keywords.update(scale=2.0)),
    "cell": (lambda m: m.get_scale(), lambda m, _: m.set_scale(2.0)),
    "class": (lambda m: m.shared, lambda m, _: setattr(type(m), "shared", 2.0)),
    "shadow": (lambda m: m.shared, lambda m, _: setattr(m, "shared", 2.0)),
    "by name": (
        lambda m: getattr(m, "hist" + m.name[:0] + "ory"),
        lambda m, _: setattr(m, "history", 2.0),
    ),
    "global": (lambda m: SCALE, lambda m, patch: patch.setitem(globals(), "SCALE", 2.0)),
    "in a global": (
        lambda m: SETTINGS["nested"][0].scale,
        lambda m, patch: patch.setattr(SETTINGS["nested"][0], "scale", 2.0),
    ),
    "module": (lambda m: module.scale, lambda m, patch: patch.setattr(module, "scale", 2.0)),
    "default": (
        lambda m: with_default(),
        lambda m, patch: patch.setattr(with_default, "__defaults__", (2.0,)),
    ),
}


@pytest.mark.parametrize("way", READS_AND_CHANGES)
def test_a_change_to_whatever_was_read_is_seen(keras, hook, monkeypatch, way):
    read, change = READS_AND_CHANGES[way]
    model = scaled_by(keras, read)
    before = [model(X) for _ in range(6)][-1]
    assert hook.answered["trace"]
    change(model, monkeypatch)
    np.testing.assert_allclose(model(X), 2 * before, rtol=1e-5)


def test_the_guard_that_failed_is_named(keras, hook):
    model = scaled_by(keras, lambda m: m.slotted.scale)
    hot(model, X), hot(model, X)
    model.slotted.scale = 2.0
    hot(model, X)
    assert hook.said("`self.slotted.scale` changed")


def test_what_a_call_never_reads_may_change(keras, hook):
    model = scaled_by(keras, lambda m: 1.0)
    for at in range(20):
        model.recent.append(at)
        model(X)
    assert hook.answered["trace"] >= 16


def test_a_librarys_own_settings_are_guarded(keras, hook, monkeypatch):
    model = network(keras, keras.layers.Lambda(lambda x: x + keras.backend.epsilon()))
    hot(model, X)
    assert hook.answered["trace"]
    before = keras.backend.epsilon()
    keras.backend.set_epsilon(0.5)
    try:
        assert_as_plain(hook, model, X)
    finally:
        keras.backend.set_epsilon(before)


@pytest.mark.parametrize("name", ["tree", "wave", "transformers", "google.mine"])
def test_a_file_of_the_users_is_no_library_whatever_its_name(tmp_path, name):
    namespace = {"__name__": name, "__file__": str(tmp_path / f"{name}.py")}
    exec(compile("def call(): pass", namespace["__file__"], "exec"), namespace)
    ownership = hook_module("process.ownership")
    assert not ownership.is_library(ownership.package_of_value(namespace["call"]))
    assert ownership.is_library(ownership.package_of_value(importlib.import_module("wave").open))


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_a_result_keeps_its_logits(keras, hook, activation):
    model = network(keras, keras.layers.Dense(3, activation))
    hot(model, X)
    assert_as_plain(hook, model, 40 * X)
    assert (hook.answered["trace"], hasattr(model(X), "_keras_logits")) == (3, True)


def sized_by_the_user(keras):
    return keras.layers.Lambda(lambda x: x * (2.0 if x.shape[1] == 6 else 1.0))


@pytest.mark.parametrize(
    "layer",
    [lambda k: k.layers.CenterCrop(8, 8), lambda k: k.layers.Cropping2D(3), sized_by_the_user],
    ids=["center crop", "cropping", "own"],
)
def test_a_layer_that_looks_at_sizes_is_checked_at_each(keras, hook, layer):
    model = network(keras, layer(keras), keras.layers.Dense(2), shape=(None, None, 1))

    def outcome(size):
        try:
            return model(np.arange(12 * size, dtype="f").reshape(1, size, 12, 1) / 99)
        except ValueError:
            return tf.zeros(())

    sizes = [size for size in (20, 30, 24, 6, 9) for _ in range(4)]
    found = list(map(outcome, sizes))
    assert hook.answered["trace"] >= 8
    with hook.aside():
        assert_same(found, list(map(outcome, sizes)))


def test_a_nan_gets_through_a_relu(keras, hook):
    layers, image = keras.layers, keras.Input((4, 4, 8))
    first, second = (layers.Conv2D(8, 3, padding="same")(image) for _ in range(2))
    residual = layers.ReLU()(first + second)
    model = keras.Model(image, [residual, layers.Dense(8, activation="relu6")(image)])
    x = np.ones((2, 4, 4, 8), "f")
    hot(model, x)
    assert all(np.isnan(each).all() for each in model(x * np.nan))
    assert hook.answered["trace"]


def test_a_maximum_is_taken_after_the_activation(keras, hook):
    model = network(keras, keras.layers.ReLU(), keras.layers.Lambda(lambda y: tf.argmax(y, 1)))
    assert hot(model, -abs(X)).numpy().tolist() == [0, 0, 0]
    assert hook.answered["trace"]


def test_a_forked_child_calls_a_hot_model_eagerly(keras, hook):
    model = network(keras)
    wanted, traced = hot(model, X), hook.answered["trace"]
    if not (child := os.fork()):
        signal.alarm(60)
        is_right = all(np.allclose(model(X), wanted) for _ in range(9))
        os._exit(0 if is_right and hook.answered["trace"] == traced else 1)
    assert (traced, os.waitpid(child, 0)[1]) == (2, 0)


def test_a_debugger_that_comes_later_sees_every_layer(keras, hook):
    model, ran = network(keras), []
    hot(model, X)
    sys.settrace(lambda frame, event, argument: ran.append(frame.f_code))
    try:
        model(X)
    finally:
        sys.settrace(None)
    assert type(model.layers[0]).call.__code__ in ran


def test_a_handlers_exception_gets_out_of_a_trace(keras, hook):
    def stop(number, frame):
        raise ValueError("time is up")

    def read(model):
        if not tf.executing_eagerly() and model.built:
            signal.raise_signal(signal.SIGALRM)
        return 1.0

    model, before = scaled_by(keras, lambda m: 1.0), signal.signal(signal.SIGALRM, stop)
    model.dense.activation = lambda x: x * read(model)
    try:
        with pytest.raises(ValueError, match="time is up"):
            [model(X) for _ in range(6)]
    finally:
        signal.signal(signal.SIGALRM, before)
