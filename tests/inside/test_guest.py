"""OpenVINO as a guest."""

import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds

pytestmark = pytest.mark.flags("--engine", "openvino", "--jit", "off")

KEPT = "openvino kept"
X = np.random.default_rng(0).standard_normal((3, 8)).astype(np.float32)


def product(size=8, **options):
    weights = tf.Variable(np.linspace(-1, 1, 8 * size, dtype=np.float32).reshape(8, size))
    return weights, tf.function(lambda x: tf.nn.relu(x @ weights), **options)


def assert_right(function, weights, x=X):
    for _ in range(3):
        np.testing.assert_allclose(function(x), np.maximum(x @ weights.numpy(), 0), atol=1e-5)


def assert_right_until_rebuilt(function, weights):
    for _ in range(4):
        assert_right(function, weights)
        wait_for_builds()


def restore(weights, folder):
    path = tf.train.Checkpoint(w=tf.Variable(-weights)).write(f"{folder}/c")
    tf.train.Checkpoint(w=weights).read(path)


def by_dataset(weights, folder):
    dataset = tf.data.Dataset.range(1).map(lambda _: weights.assign(-weights))
    list(dataset)


@pytest.mark.parametrize(
    "write",
    [
        lambda w, _: w.assign(-w),
        lambda w, _: w[0].assign(tf.ones(8)),
        lambda w, _: w.scatter_nd_add([[1, 7]], [9.0]),
        lambda w, _: tf.function(lambda: tf.cond(w[0, 0] < 9, lambda: w.assign(-w), lambda: w))(),
        lambda w, _: tf.function(lambda: w.assign(-w), jit_compile=True)(),
        lambda w, _: tf.raw_ops.ResourceApplyGradientDescent(var=w.handle, alpha=2.0, delta=w),
        restore,
        by_dataset,
    ],
)
def test_a_write_by_any_route_is_seen(hook, tmp_path, write):
    weights, function = product()
    assert_right(function, weights)
    assert hook.answered["openvino"] == 3
    for _ in range(2):
        write(weights, tmp_path)
        assert_right_until_rebuilt(function, weights)


def test_a_dataset_that_writes_later_is_never_built_in(hook):
    weights, function = product()
    assert_right(function, weights)
    # A dataset that read ahead would write between a call and its comparison.
    (in_step := tf.data.Options()).experimental_optimization.inject_prefetch = False
    dataset = tf.data.Dataset.range(9).map(lambda _: weights.assign(-weights))
    flips = iter(dataset.with_options(in_step))
    for _ in range(3):
        assert_right_until_rebuilt(function, weights)
        next(flips)
    assert hook.answered["openvino"] == 3


def test_after_a_function_that_cannot_be_read_no_weight_is_built_in(hook, monkeypatch):
    weights, function = product()
    assert_right(function, weights)
    known = hook_module("state").runtime.weights
    monkeypatch.setattr(known, "_trusted", True)
    known.trust(False)
    assert_right_until_rebuilt(function, weights)
    assert hook.answered["openvino"] == 3


def test_one_build_serves_every_size_and_bad_values_cost_one_call(hook):
    weights, function = product(input_signature=[tf.TensorSpec((None, 8))])
    kept = function(X)
    before = kept.numpy().copy()
    for x in (X[:1], X[:0], np.tile(X, (9, 1)), X * np.nan, X):
        assert_right(function, weights, x)
    np.testing.assert_array_equal(kept, before)
    assert (hook.said(KEPT), hook.said("TensorFlow ran a call")) == (1, 2)


def test_the_second_result_of_an_op_that_stays_in_tensorflow_reaches_the_engine(hook):
    weights, _ = product()
    ids = tf.constant([4, 4, 7])

    def places(x, ids):
        return tf.cast(tf.unique(tf.reshape(ids, [-1]))[1], "float32")[:, None] * x @ weights

    np.testing.assert_allclose(tf.function(places)(X, ids), places(X, ids), atol=1e-5)
    assert hook.answered["openvino"] == 1


def test_the_report_names_whoever_answers(hook):
    _, function = product()
    for x, engine in ((X, "openvino"), (X * np.nan, "tensorflow")):
        for _ in range(20):
            function(x)
        sites = hook_module("reporting.usage").sites.values()
        (outcome,) = next(each for each in reversed(sites) if each.count).standings[-1:]
        assert outcome.engine == engine


def test_a_forced_engine_is_never_raced(hook):
    weights, function = product()
    assert_right_until_rebuilt(function, weights)
    assert (hook.answered, hook.said("times the speed")) == ({"openvino": 12}, 0)


@pytest.mark.parametrize(
    "ending",
    [
        lambda y: y[:, 4],
        lambda y: tf.slice(y, [0, 1, 0], [-1, 4, -1]),
        lambda y: y[:, -5::-1],
        lambda y: tf.reduce_mean(y[:, 2:-2], 1),
        lambda y: tf.nn.avg_pool1d(tf.pad(y, [[0, 0], [1, 1], [0, 0]]), 2, 2, "SAME"),
    ],
)
def test_a_size_runs_only_once_it_has_been_checked(hook, ending):
    weights, _ = product()
    function = tf.function(lambda x: ending(tf.tanh(x @ weights)), [tf.TensorSpec((1, None, 8))])

    def outcome(length):
        try:
            return function(np.resize(X, (1, length, 8))).numpy()
        except tf.errors.InvalidArgumentError:
            return np.zeros(0)

    lengths = [12, 12, 14, 14, 3, 3, 3, 7, 7]
    found = list(map(outcome, lengths))
    assert hook.answered["openvino"] >= 3
    with hook.aside():
        for ours, wanted in zip(found, map(outcome, lengths), strict=True):
            assert ours.shape == wanted.shape
            np.testing.assert_allclose(ours, wanted, atol=1e-5)


def test_a_size_that_follows_from_values_is_checked_too(hook):
    weights, _ = product()

    def last_steps(x, keep):
        return tf.tanh(tf.boolean_mask(x, keep) @ weights)[-3::-1]

    function = tf.function(last_steps)
    for keep in ([True] * 3, [True] * 3, [True, False, False]):
        np.testing.assert_allclose(function(X, np.array(keep)), last_steps(X, keep), atol=1e-5)
    assert hook.answered["openvino"] == 2


def test_strings_and_wide_ids_stay_in_tensorflow(hook):
    weights, _ = product()

    def scores(words, ids):
        rows = tf.strings.to_hash_bucket_fast(words, 8), ids % 8
        return sum(tf.gather(weights, each) for each in rows) @ weights, ids + 1

    given = tf.constant(["a", "b"]), tf.constant([2**40 + 3, 2**33 + 1])
    for found, wanted in zip(tf.function(scores)(*given), scores(*given), strict=True):
        assert np.abs(found - wanted).max() < 1e-5
    assert hook.said(KEPT)


@pytest.mark.parametrize("bad", [-1, 5])
def test_each_of_many_tables_keeps_its_own_limit(hook, bad):
    weights, _ = product()
    tables = [tf.Variable(X[:1] * np.arange(rows, dtype="f")[:, None]) for rows in (9, 9, 5, 9)]

    def scores(ids):
        return sum(tf.gather(each, ids[:, at]) for at, each in enumerate(tables)) @ weights

    function, ids = tf.function(scores), tf.constant([[8, 5, 4, 0]])
    np.testing.assert_allclose(function(ids), scores(ids), atol=1e-4)
    assert (hook.said(KEPT), hook.said("TensorFlow ran a call")) == (1, 0)
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(tf.constant([[8, 5, bad, 0]]))


def test_a_tape_keeps_its_gradients(hook):
    weights, function = product()
    assert_right(function, weights)
    with tf.GradientTape() as tape:
        result = function(X)
    wanted = X.T @ (X @ weights.numpy() > 0)
    np.testing.assert_allclose(tape.gradient(result, weights), wanted, atol=1e-5)


def test_a_frozen_backbone_runs_on_the_engine_and_can_be_unfrozen(keras, hook):
    def trained():
        keras.utils.set_random_seed(0)
        layers = keras.layers
        backbone = keras.Sequential([layers.Conv2D(64, 3, activation="relu") for _ in range(4)])
        head = layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(1)
        model = keras.Sequential([keras.Input((32, 32, 3)), backbone, *head])
        x = np.random.default_rng(0).random((12, 32, 32, 3))
        for backbone.trainable in (False, True):
            model.compile("sgd", "mse")
            model.fit(x, x[:, 0, 0, 0], batch_size=4, verbose=0)
        return model.get_weights()

    found = trained()
    assert hook.said(KEPT)
    with hook.aside():
        for ours, wanted in zip(found, trained(), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-5)


def test_threads_may_call_at_once(hook):
    weights, function = product()
    assert_right(function, weights)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda scale: assert_right(function, weights, X * scale / 99), range(200)))


def test_a_forked_child_exits(hook):
    weights, function = product(4096)
    assert_right(function, weights)
    if not (child := os.fork()):
        signal.alarm(60)
        del function
        gc.collect()
        __import__("ctypes").CDLL(None).exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_memory_is_flat_over_models_made_and_dropped(hook):
    sizes = []
    for _ in range(6):
        for _ in range(34):
            product(1 << 16)[1](X)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss >> 20)
    assert hook.said(KEPT)
    # A hundred sets of weights are 200 MB, and as much again when packed.
    assert min(sizes[-2:]) < max(sizes[:2]) + 80


def test_the_programs_own_import_comes_after_ours(hook, monkeypatch):
    weights, function = product()
    assert_right(function, weights)
    assert [name for name in sys.modules if "openvino" in name.partition(".")[0]] == []
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    import openvino

    assert "CPU" in openvino.Core().available_devices
    weights, function = product()
    assert_right(function, weights)


@pytest.mark.parametrize("index", [8, -1])
def test_a_constant_index_out_of_range_still_raises(index):
    weights = tf.Variable(tf.ones((8, 8)))
    function = tf.function(lambda x: x @ weights + tf.gather(weights * 2, [0, 7, index]))
    for _ in range(3):
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(X)


def test_a_model_with_grouped_convolutions_reaches_it(keras, hook):
    grouped = (keras.layers.Conv2D(8, 3, groups=groups, activation="relu") for groups in (4, 2))
    model, x = keras.Sequential([keras.Input((9, 9, 4)), *grouped]), tf.random.normal((2, 9, 9, 4))
    function = tf.function(model)
    found = [function(x) for _ in range(3)][-1]
    assert hook.answered["openvino"] >= 2
    with hook.aside():
        np.testing.assert_allclose(found, model(x), atol=1e-5)
