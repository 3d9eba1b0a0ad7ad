"""A model of library layers gets a stored graph only where tracing would give the same one."""

import base64
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module

pytestmark = pytest.mark.flags("--engine", "tensorflow", "--jit", "off")
STORED = "its graph comes from the store"
X = np.full((3, 4), 0.4321, "float32") * np.float32([1, -2, 3, -4])


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    found = sys.modules["_zentf_launch.shared.store"].Store(str(tmp_path))
    monkeypatch.setattr(hook_module("state").runtime, "store", found)
    return found


@pytest.fixture
def keras():
    """Keras 2's functional models hold what cannot be described, and so are never stored."""
    return pytest.importorskip("keras", minversion="3")


def graphs(store):
    files = (Path(path) for path, _ in store.files("graphs"))
    return [json.loads(file.read_bytes().partition(b"\n")[2]) for file in files]


def network(keras, middle=None, slope=0.3, wiring=lambda a, b: (a, b)):
    # Its layers get the names that they would in a new process.
    keras.utils.clear_session(free_memory=False)
    layers, given = keras.layers, keras.Input((4,))
    b = layers.Dense(4)(a := layers.Dense(4)(given))
    hidden = layers.LeakyReLU(slope)(layers.Subtract()(list(wiring(a, b))))
    hidden = middle(hidden) if middle else hidden
    return keras.Model(given, layers.Dense(5, "softmax")(hidden))


def check(hook, model, x=X):
    """Runs it until it is traced, and compares that answer with plain TensorFlow's."""
    before = hook.answered["trace"]
    found = [model(x) for _ in range(40)][-1]
    assert hook.answered["trace"] > before
    with hook.aside():
        wanted = model(x)
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    np.testing.assert_allclose(found._keras_logits, wanted._keras_logits, atol=1e-5)


def test_a_like_model_runs_the_stored_graph_on_its_own_weights(keras, hook, store):
    check(hook, first := network(keras))
    assert not hook.said(STORED)
    check(hook, second := network(keras))
    assert hook.said(STORED) == 1
    second.set_weights([2 * each for each in second.get_weights()])
    check(hook, second)
    ((_, entry),) = graphs(store)
    held = base64.b64decode(entry["graph"])
    assert not any(x.ravel()[0].tobytes() in held for x in (X, first.get_weights()[0]))


def test_a_stored_graph_has_gradients(keras, hook):
    def gradients(model):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(X) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    for _ in range(2):
        model = network(keras)
        found = [gradients(model) for _ in range(4)][-1]
    assert hook.said(STORED) == 1
    with hook.aside():
        for ours, wanted in zip(found, gradients(model), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-5)


@pytest.mark.parametrize("change", ["slope", "wiring", "attribute", "closure", "tensor"])
def test_any_difference_is_a_miss_even_one_that_the_first_calls_hide(keras, hook, change):
    def made(value):
        if change == "slope":
            return network(keras, slope=value / 10)
        if change == "wiring":
            return network(keras, wiring=lambda a, b: (a, b) if value == 1 else (b, a))
        if change == "closure":
            return network(
                keras, keras.layers.Activation(lambda x: tf.minimum(x, 50.0 * value), name="m")
            )
        layer = keras.layers.Rescaling(1.0, name="m")
        model = network(keras, layer)
        layer.scale = float(value) if change == "attribute" else tf.constant(float(value))
        return model

    for value in (1, 2):
        model = made(value)
        # With no bias yet, every such model gives the same for zeros.
        check(hook, model, 0 * X)
        check(hook, model, 1000 * X)
    assert not hook.said(STORED)


def test_a_graph_with_the_users_code_or_data_is_not_stored(keras, hook, store):
    normalised = keras.layers.Normalization()
    normalised.adapt(np.random.default_rng(0).normal(size=(9, 4)))
    for middle in (keras.layers.Lambda(lambda x: 2 * x), normalised):
        check(hook, network(keras, middle))
    assert graphs(store) == []


@pytest.mark.parametrize("damage", ["nonsense", "another graph"])
def test_a_bad_entry_is_replaced(keras, hook, store, damage):
    check(hook, network(keras))
    ((parts, entry),), (folder,) = (
        graphs(store),
        {x.split("/")[-2] for x, _ in store.files("graphs")},
    )
    held = base64.b64decode(entry["graph"])
    bad = held[:-99] if damage == "nonsense" else held.replace(b"\x12\x03Sub", b"\x12\x03Mul")
    assert bad != held
    stored = sys.modules["_zentf_launch.shared.store"].Stored
    store.put("graphs", folder, stored(parts, entry | {"graph": base64.b64encode(bad).decode()}))
    check(hook, network(keras))
    # The entry is gone or traced anew by now, and is there again after one more run.
    check(hook, network(keras))
    hook._log._events.clear()
    check(hook, network(keras))
    assert hook.said(STORED) and not hook.said("not traced")
