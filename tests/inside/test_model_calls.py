"""A program cannot tell that its model's calls are traced."""

import copy
import gc
import logging
import pickle
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds

TRACED = "its eager calls are traced"
X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)


def network(keras, *layers, shape=(4,), **options):
    inputs = keras.Input(shape, **options)
    return keras.Sequential([inputs, *(layers or [keras.layers.Dense(5, "relu")])])


def hot(model, *args, **kwargs):
    return [model(*args, **kwargs) for _ in range(4)][-1]


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    tf.nest.assert_same_structure(found, wanted)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True):
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
        np.testing.assert_allclose(a, b, atol=1e-5)
        for name in ("_keras_mask", "_keras_logits"):
            ours, theirs = (getattr(each, name, None) for each in (a, b))
            assert (ours is None) == (theirs is None)
            assert ours is None or np.allclose(ours, theirs, atol=1e-4)


def assert_as_plain(hook, model, *args, **kwargs):
    found = model(*args, **kwargs)
    with hook.aside():
        assert_same(found, model(*args, **kwargs))


def test_a_hot_call_runs_no_layer(keras, hook):
    model = network(keras)
    hot(model, X)
    ran = []
    sys.setprofile(lambda frame, event, argument: ran.append(frame.f_code))
    try:
        found = model(X)
    finally:
        sys.setprofile(None)
    assert type(model.layers[0]).call.__code__ not in ran
    with hook.aside():
        assert_same(found, model(X))


def test_changing_sizes_share_a_trace_and_print_no_warning(keras, hook, caplog):
    model = network(keras, keras.layers.LSTM(3), shape=(None, 2))
    with caplog.at_level(logging.WARNING):
        for size in range(1, 14):
            assert_as_plain(hook, model, np.ones((size, 15 - size, 2), np.float32))
    assert hook.answered["trace"] >= 9
    assert "retracing" not in caplog.text


@pytest.mark.parametrize("way", ["subclass", "lambda", "activation", "method", "class"])
def test_no_python_of_the_users_is_skipped(keras, hook, monkeypatch, way):
    calls = []

    def noted(x, **options):
        calls.append(1)
        return x

    class Mine(keras.layers.Layer):
        def call(self, x):
            return noted(x)

    layer = {
        "subclass": Mine,
        "lambda": lambda: keras.layers.Lambda(noted),
        "activation": lambda: keras.layers.Dense(2, noted),
    }.get(way, keras.layers.Flatten)()
    model = network(keras, keras.layers.Dense(3), layer)
    hot(model, X)
    if way == "method":
        layer.call = noted
    elif way == "class":
        monkeypatch.setattr(type(layer), "call", lambda self, x: noted(x))
    calls.clear()
    hot(model, X)
    assert len(calls) == 4
    assert hook.said("Python of yours")


def test_the_collectors_callbacks_do_not_count_as_the_users_python(keras, hook):
    model, thresholds = network(keras), gc.get_threshold()
    gc.callbacks.append(lambda phase, details: None)
    gc.set_threshold(20, 10**6, 10**6)
    try:
        hot(model, X)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert hook.said(TRACED)
    assert gc.isenabled()


def test_dense_layers_on_sequences_leave_tensordot_as_it_was(keras, hook):
    model = network(keras, keras.layers.Dense(3), keras.layers.Dense(2), shape=(None, 4))
    for size in range(1, 7):
        assert_as_plain(hook, model, np.stack([X[:1].repeat(size, 0), -X[1:2].repeat(size, 0)]))
    assert hook.said(TRACED)
    assert tf.compat.v2.tensordot is tf.tensordot


def test_a_library_model_inside_the_users_is_traced(keras, hook):
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.calls = (
                network(keras, keras.layers.Dense(9), keras.layers.Dropout(0.5)),
                0,
            )

        def call(self, x):
            self.calls += tf.executing_eagerly()
            return self.inner(x)

    model = Mine()
    hot(model, X), hot(model, X)
    assert hook.said(f"{model.inner.name}: {TRACED}")
    before = model.calls
    assert_as_plain(hook, model, X)
    assert model.calls == before + 2
    with hook.aside():
        drops = np.any(model(X, training=True) == 0)
    assert np.any(model(X, training=True) == 0) == drops


def test_tapes_training_and_run_eagerly_keep_their_meaning(keras, hook):
    model = network(keras, keras.layers.Dense(5), keras.layers.BatchNormalization())
    hot(model, X)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(X))
    np.testing.assert_allclose(tape.gradient(loss, model.layers[0].bias), 3 / 1.001**0.5, 1e-5)
    hot(model, X, training=True)
    assert np.all(model.layers[1].moving_mean.numpy() != 0)
    assert_as_plain(hook, model, X)
    eager = network(keras)
    eager.compile(run_eagerly=True)
    hot(eager, X)
    assert not hook.said(f"{eager.name}: {TRACED}")


def test_changes_take_effect_at_the_next_call(keras, hook):
    model = network(keras, keras.layers.Dense(5, "relu"), keras.layers.Rescaling(np.ones(5, "f")))
    for change in (
        lambda: setattr(model.layers[0], "activation", keras.activations.tanh),
        lambda: model.layers[1].scale.__imul__(3),
        lambda: model.set_weights([each + 1 for each in model.get_weights()]),
        lambda: model.add(keras.layers.Dense(2)),
        model.pop,
    ):
        before = hot(model, X)
        change()
        assert not np.array_equal(model(X), before)
        assert_as_plain(hook, model, X)
    assert hook.said("activation` changed")


def test_results_keep_their_structure_and_masks(keras, hook):
    ids = keras.Input((None,), dtype="int32")
    embedded = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    model = keras.Model({"ids": ids}, {"z": embedded, "a": keras.layers.GRU(2)(embedded)})
    given = {"ids": tf.constant([[3, 1, 0]])}
    assert list(hot(model, given)) == ["z", "a"]
    assert model(given)["z"]._keras_mask.numpy().tolist() == [[True, True, False]]
    assert_as_plain(hook, model, given)
    assert hook.said(TRACED)


def test_losses_stay(keras, hook):
    model = network(
        keras, keras.layers.Dense(5, activity_regularizer="l2", kernel_regularizer="l1")
    )
    hot(model, X)
    model(2 * X)
    found = list(map(float, model.losses))
    with hook.aside():
        model(2 * X)
    assert (len(found), found) == (2, list(map(float, model.losses)))
    assert hook.said("each call adds to model.losses")


def test_recurrent_state_advances_once_for_each_call(keras, hook):
    def outputs():
        keras.utils.set_random_seed(1)
        model = network(keras, keras.layers.LSTM(3, stateful=True), shape=(1, 4), batch_size=3)
        return np.array([model(X[:, None]) for _ in range(8)])

    found = outputs()
    assert hook.answered["trace"]
    with hook.aside():
        np.testing.assert_allclose(found, outputs(), atol=1e-6)


def test_the_random_stream_stays(keras, hook):
    def outputs():
        keras.utils.set_random_seed(1)
        inputs = keras.Input((4,))
        dropped = keras.layers.Dropout(0.5, seed=3)(keras.layers.Dense(9)(inputs), training=True)
        noisy, usual = keras.Model(inputs, dropped), network(keras)
        drawn = [[noisy(X), usual(X)][0] for _ in range(8)]
        return np.append(drawn, [tf.random.uniform(()), random.random(), np.random.rand()])

    found = outputs()
    assert hook.answered["trace"]
    with hook.aside():
        np.testing.assert_allclose(found, outputs(), atol=1e-6)


def test_errors_keep_their_types(keras, hook):
    ids = keras.Input((3,), dtype="int32")
    model = keras.Model(ids, keras.layers.LSTM(2)(keras.layers.Embedding(5, 2)(ids)))
    for rows in (1, 2, 3):
        hot(model, np.ones((rows, 3), np.int32))
    assert hook.answered["trace"]
    for bad in (np.full((2, 3), 7, np.int32), np.ones((2, 4), np.int32)):
        with hook.aside(), pytest.raises((ValueError, tf.errors.OpError)) as wanted:
            model(bad)
        with pytest.raises(wanted.type) as found:
            model(bad)
        assert str(found.value) == str(wanted.value)


def test_saving_and_copying_show_nothing(keras, hook, tmp_path):
    model = network(keras)
    with hook.aside():
        model(X)
    names = set(vars(model))
    wanted = hot(model, X)
    assert hook.said(TRACED)
    assert set(vars(model)) == names
    model.save(tmp_path / "m.keras")
    for saved in (pickle.dumps(model), (tmp_path / "m.keras").read_bytes()):
        assert b"zentf_" not in saved
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(other(X), wanted)
        other.set_weights([0 * each for each in other.get_weights()])
        assert not np.any(hot(other, X))
    assert_same(model(X), wanted)


def test_a_traced_model_is_freed(keras, hook):
    model = network(keras)
    hot(model, X)
    assert hook.answered["trace"]
    # Python skips a collection while another thread is in one.
    wait_for_builds()
    reference = weakref.ref(model)
    del model
    keras.backend.clear_session()
    gc.collect()
    assert reference() is None


def test_threads_may_call_at_once(keras, hook):
    model = network(keras)
    for at in range(3):
        hot(model, X[at:])
    hook.answered.clear()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda at: model(X[at % 3 :] * at), range(60)))
    assert hook.answered["trace"]
    with hook.aside():
        assert_same(found, [model(X[at % 3 :] * at) for at in range(60)])


def test_a_loss_keeps_its_epsilon_on_saturated_probabilities(hook, keras):
    loss, labels = keras.losses.BinaryCrossentropy(), tf.zeros((2, 3))
    hot(loss, labels, tf.fill((2, 3), 0.5))
    assert_as_plain(hook, loss, labels, tf.ones((2, 3)))
    assert hook.said(TRACED)


def test_a_branch_on_a_size_is_traced_only_for_sizes_that_take_it(hook, keras, monkeypatch):
    class Shifted(keras.layers.Layer):
        def call(self, x):
            rows = tf.shape(x)[0]
            # The two ways give the same numbers, but for inputs above 100.
            return tf.cond(rows > 0, lambda: tf.minimum(x, 100) if rows - 1 > 2 else x, lambda: x)

    runtime = hook_module("state").runtime
    monkeypatch.setattr(runtime, "config", replace(runtime.config, trace_models="all"))
    layer = Shifted()
    for rows in (4, 5, 6, 7, 2):
        hot(layer, tf.ones((rows, 3)))
    assert hook.said("another branch at these sizes") and not hook.said("must wait longer")
    for rows in (2, 7):
        before = hook.answered["trace"]
        assert_as_plain(hook, layer, tf.fill((rows, 3), 200.0))
    assert hook.answered["trace"] == before + 1


def test_a_second_gradient_passes_a_max_pool_that_keeps_the_size(hook, keras):
    layers, x = keras.layers, tf.random.stateless_normal((2, 5, 5, 3), (1, 2))
    pool = layers.Rescaling(0.5, 0.1), layers.MaxPooling2D(2, 1, "same")
    model = network(keras, *pool, layers.Flatten(), layers.Dense(1), shape=(5, 5, 3))

    def penalised():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = model(x)
            penalty = tf.reduce_sum(inner.gradient(y, x) ** 2)
        return outer.gradient(penalty, model.trainable_variables[0])

    assert_as_plain(hook, lambda: hot(penalised))
    assert hook.answered["trace"] and np.abs(penalised()).max() > 0.01


def test_a_weight_that_changes_during_an_audit_is_no_mismatch(keras, hook, monkeypatch):
    model, runtime = network(keras), hook_module("state").runtime
    hot(model, X)
    trace, audits = hook_module("tracer.trace").Trace, []
    compare = trace.error_against

    def after_another_threads_write(*given):
        audits.append(model.weights[1].assign_add(np.ones(5, "float32")))
        return compare(*given)

    monkeypatch.setattr(trace, "error_against", after_another_threads_write)
    monkeypatch.setattr(runtime, "config", replace(runtime.config, audit="auto"))
    hot(model, X)
    assert audits and hook.said(TRACED) and not hook.said("audit")


def test_a_trace_of_unknown_ranks_logs_nothing(keras, hook, capfd):
    """Grappler's memory pass would warn that it cannot predict the softmax's cost."""
    model = network(keras, keras.layers.Lambda(lambda x: tf.nn.softmax(tf.squeeze(x))))
    for rows in (2, 3, 4, 5):
        found = hot(model, np.ones((rows, 4), "float32"))
    np.testing.assert_allclose(found, 0.25)
    assert hook.answered["trace"] and "PredictCost" not in capfd.readouterr().err
