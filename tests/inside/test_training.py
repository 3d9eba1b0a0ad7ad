"""Compiled training steps against plain ones."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module

pytestmark = pytest.mark.flags("--jit", "on", "--engine", "tensorflow")

RANDOM = np.random.default_rng(0)
IDS, IMAGES = RANDOM.integers(20, size=(10, 5)), RANDOM.random((10, 9, 9, 2), dtype="float32")
LABELS = RANDOM.integers(3, size=10)


def classifier(keras, x, body, optimizer="sgd"):
    keras.utils.set_random_seed(0)
    first, last = keras.Input(x.shape[1:], dtype=x.dtype.name), keras.layers.Dense(3, "softmax")
    model = keras.Sequential([first, *body(keras.layers), keras.layers.Flatten(), last])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def convolutions(layers):
    return [
        layers.Conv2D(4, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(4, 3, 2, "same", activation="relu"),
        layers.MaxPooling2D(3, 2, "same"),
        layers.Dropout(0.3),
    ]


def recurrent(layers):
    return [
        layers.Embedding(20, 4),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.LSTM(4),
    ]


def assert_same_weights(hook, trained):
    found = trained()
    with hook.aside():
        for ours, wanted in zip(found, trained(), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-5)


@pytest.mark.parametrize("from_dataset", [False, True])
def test_a_convolutional_fit_compiles(keras, hook, from_dataset):
    def trained():
        model = classifier(keras, IMAGES, convolutions)
        dataset = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)).batch(5)
        given = {"x": dataset} if from_dataset else {"x": IMAGES, "y": LABELS, "batch_size": 5}
        model.fit(**given, epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    assert_same_weights(hook, trained)
    assert hook.said("xla kept")


def test_recurrent_gradients_compile_with_an_open_batch(hook):
    keras = pytest.importorskip("keras", "3")

    def trained():
        model = classifier(keras, IDS, recurrent)

        @tf.function(input_signature=[tf.TensorSpec((None, 5), tf.int64)])
        def step(ids):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(ids)[:, 0])
            weights = model.trainable_weights
            for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                each.assign_sub(tf.convert_to_tensor(gradient))

        for rows in (4, 4, 1, 1, 4):
            step(IDS[:rows])
        return model.get_weights()

    assert_same_weights(hook, trained)
    assert hook.said("xla kept")
    assert not hook.said("not on xla")


def test_a_library_step_is_traced_once_and_without_frozen_gradients(hook):
    keras = pytest.importorskip("keras", "3")
    model = classifier(keras, IMAGES, convolutions, "adam")
    model.layers[0].trainable = False
    function_of = hook_module("compat.keras_parts").step_function_of
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 15):
        pytest.skip("the step function is looked up from Keras 3.15 on")
    model.make_train_function()
    function, _ = function_of(model, "train", None)
    model.fit(IMAGES, LABELS, batch_size=5, verbose=0)
    traces = function._list_all_concrete_functions()
    assert function.experimental_get_tracing_count() == 1
    assert [op.type for op in traces[0].graph.get_operations()].count("Conv2DBackpropFilter") == 1
    assert model.layers[0].kernel.value.trainable


def test_a_saved_model_as_a_frozen_layer_trains(hook, tmp_path):
    keras = pytest.importorskip("keras", "3")
    if keras.__version__.startswith("3.4."):
        pytest.skip("this Keras cannot train around a SavedModel, under plain Python either")
    base = classifier(keras, IMAGES, lambda layers: [layers.BatchNormalization()])
    base.export(str(tmp_path))

    def trained():
        model = classifier(keras, IMAGES, lambda layers: [layers.TFSMLayer(str(tmp_path))])
        model.fit(IMAGES, LABELS, batch_size=5, shuffle=False, verbose=0)
        return model.layers[-1].get_weights()

    assert_same_weights(hook, trained)


class Stop(Exception):
    pass


def stop(number, frame):
    raise Stop


@pytest.fixture
def alarm():
    before = signal.signal(signal.SIGALRM, stop)
    yield
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGALRM, Stop)]
)
def test_a_signal_leaves_a_split_step_whole(hook, monkeypatch, alarm, number, error):
    weights, count = tf.Variable(tf.eye(4)), tf.Variable(0)
    batches = iter(tf.data.Dataset.range(99).map(lambda at: tf.fill((2, 4), float(at))))

    @tf.function
    def step():
        x = next(batches)
        count.assign(tf.cast(x[0, 0], tf.int32) + 1)
        for _ in range(30):
            x = tf.tanh(x @ weights)
        weights.assign_add(tf.ones((4, 4)) + 0 * tf.reduce_sum(x))

    step()
    assert hook.said("xla kept")
    controller = hook_module("selection.controller").Controller
    body = controller.__call__

    def interrupted(*args):
        signal.raise_signal(number)
        return body(*args)

    monkeypatch.setattr(controller, "__call__", interrupted)
    with pytest.raises(error):
        step()
    assert (int(count), float(weights[0, 1]), float(next(batches)[0, 0])) == (2, 2, 2)


@pytest.mark.parametrize("writes", [False, True])
def test_a_handlers_exception_reaches_the_program_and_no_step_runs_twice(
    hook, monkeypatch, alarm, writes
):
    weights, count = tf.Variable(tf.eye(4)), tf.Variable(0)
    step = tf.function(lambda: [weights @ weights, writes and count.assign_add(1)])
    step()
    call = hook_module("graph.emit").NamedFunction

    def interrupted(*args, run=call.__call__):
        outputs = run(*args)
        signal.raise_signal(signal.SIGALRM)
        return outputs

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(call, "__call__", interrupted)
        step()
    step()
    assert (int(count), hook.answered) == (3 * writes, {"xla": 2})


def test_no_batch_is_lost_when_one_of_two_inputs_ends(hook):
    def taken():
        weights = tf.Variable(tf.eye(4))
        long, short = (iter(tf.data.Dataset.range(count)) for count in (9, 2))

        @tf.function
        def step():
            x = tf.fill((2, 4), tf.cast(next(long), tf.float32))
            with tf.control_dependencies([x]):
                x += tf.cast(next(short), tf.float32)
            for _ in range(30):
                x = tf.tanh(x @ weights)
            return x

        step(), step()
        with pytest.raises(tf.errors.OutOfRangeError):
            step()
        return int(next(long))

    found = taken()
    assert hook.answered["xla"] == 2
    with hook.aside():
        assert found == taken() == 3


RESUME = """
import importlib, sys, numpy as np
keras, data = importlib.import_module(sys.argv[1]), np.load("data.npz")
model = keras.models.load_model("1.keras")
model.fit(data["x"], data["y"], batch_size=5, shuffle=False, verbose=0)
np.savez("resumed.npz", *model.get_weights())
"""


def test_a_checkpoint_from_mid_training_resumes_under_plain_python(keras, hook, tmp_path):
    model = classifier(keras, IMAGES, lambda layers: convolutions(layers)[:-1], "adam")
    save = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: model.save(str(tmp_path / f"{epoch}.keras"))
    )
    model.fit(IMAGES, LABELS, batch_size=5, epochs=3, shuffle=False, verbose=0, callbacks=[save])
    assert hook.said("xla kept")
    np.savez(tmp_path / "data.npz", x=IMAGES, y=LABELS)
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = sys.executable, "-c", RESUME, keras.__name__
    subprocess.run(command, cwd=tmp_path, env=plain, check=True, timeout=200)
    with np.load(tmp_path / "resumed.npz") as resumed:
        for ours, wanted in zip(model.get_weights(), resumed.values(), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-4)
