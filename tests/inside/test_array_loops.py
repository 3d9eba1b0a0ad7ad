"""fit, evaluate and predict on arrays do what they do through tf.data."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from running_hook import hook_module

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((70, 4)), rng.integers(0, 3, 70)


@pytest.fixture
def pipelines(monkeypatch):
    """Counts those that carry data. Keras zips the arrays with their indices."""
    made, original = [], tf.data.Dataset.zip

    def zip_and_count(*args, **kwargs):
        made.extend(x for x in tf.nest.flatten(args[0][1].element_spec) if x.dtype != tf.int64)
        return original(*args, **kwargs)

    monkeypatch.setattr(tf.data.Dataset, "zip", staticmethod(zip_and_count))
    return made


def compiled(keras, kind=None, **options):
    keras.utils.set_random_seed(0)
    layers, inputs = keras.layers, keras.Input((4,), name="x")
    hidden = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Dense(16, "relu")(inputs)))
    model = (kind or keras.Model)(inputs, layers.Dense(3, "softmax")(hidden))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def recorder(keras, heard):
    def method(name):
        return lambda self, *args, **kwargs: heard.append([name, dict(self.params), args, kwargs])

    names = [name for name in dir(keras.callbacks.Callback) if name.startswith("on_")]
    return type("Recorder", (keras.callbacks.Callback,), {name: method(name) for name in names})()


def assert_as_plain(hook, work):
    found = work()
    with hook.aside():
        wanted = work()
    tf.nest.assert_same_structure(found, wanted)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True):
        assert (type(a), getattr(a, "dtype", None)) == (type(b), getattr(b, "dtype", None))
        if isinstance(b, str | None):
            assert a == b
        else:
            np.testing.assert_allclose(a, b, atol=2e-5)


@pytest.mark.parametrize(
    "x",
    [X, X[:1], X[:64], tf.constant(X), {"x": X}, [X], pd.DataFrame(X), (X * 9).astype(int)],
    ids="array row multiple tensor dict list frame integers".split(),
)
def test_predict_and_evaluate_need_no_pipeline(keras, hook, pipelines, x):
    def work():
        model, heard = compiled(keras), []
        options = {"verbose": 0, "callbacks": [recorder(keras, heard)]}
        y = Y[: len(tf.nest.flatten(x)[0])]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return model.predict(x, **options), model.evaluate(x, y, **options), heard

    work()
    assert pipelines == []
    assert_as_plain(hook, work)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False, "batch_size": 10},
        {"validation_split": 0.2, "sample_weight": rng.random(70)},
        {"class_weight": {0: 1, 1: 2, 2: 3}, "validation_data": (X[:9], Y[:9]), "initial_epoch": 1},
        {"steps_per_epoch": 2},
    ],
    ids="shuffled ordered split classes steps".split(),
)
def test_fit_has_the_same_batches_masks_and_logs(keras, hook, options):
    def work():
        model, heard = compiled(keras), []
        callbacks = [recorder(keras, heard)]
        histories = [
            model.fit(X, Y, epochs=3, verbose=0, callbacks=callbacks, **options).history
            for _ in range(2)
        ]
        after = model.train_on_batch(X[:5], Y[:5]), model.predict_on_batch(X[:5])
        return histories, heard, after, model.get_weights(), tf.random.uniform(())

    assert_as_plain(hook, work)


def test_plain_steps_for_the_report_change_nothing(keras, hook, monkeypatch):
    def losses(data):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((2,)), *map(keras.layers.Dense, (3, 1))])
        model.compile("sgd", "mse")
        found = model.fit(**data, epochs=3, validation_data=(x, x[:, 0]), verbose=0).history
        return found["loss"] + found["val_loss"]

    x, usage = np.linspace(0, 1, 38, dtype="f").reshape(19, 2), hook_module("reporting.usage")
    unsized = tf.data.Dataset.from_tensor_slices((x, x[:, 0])).filter(lambda *_: True).batch(4)
    for data in ({"x": x, "y": x[:, 0], "batch_size": 4}, {"x": unsized}):
        monkeypatch.setattr(usage.Site, "measuring", False)
        wanted = losses(data)
        monkeypatch.setattr(usage.Site, "measuring", True)
        np.testing.assert_allclose(losses(data), wanted, rtol=1e-4)
        assert not hook_module("state").here.plain


def test_fit_needs_no_pipeline_for_its_data(keras, hook, pipelines):
    compiled(keras).fit(X, Y, validation_data=(X, Y), epochs=2, verbose=0)
    assert pipelines == []


def test_the_progress_bar_is_the_same(keras, hook, capsys):
    def work():
        model = compiled(keras)
        model.fit(X, Y, verbose=2, epochs=2)
        model.evaluate(X, Y, verbose=2)
        model.predict(X, verbose=2)
        return re.sub(r"\d+[mu]?s", "", capsys.readouterr().out)

    assert_as_plain(hook, work)


def test_overridden_steps_see_the_same_data(keras, hook):
    class Mine(keras.Model):
        def predict_step(self, data):
            return {"doubled": 2 * super().predict_step(data), "noise": tf.random.uniform((1,))}

    class Twice(keras.Model):
        def make_predict_function(self, force=False):
            super().make_predict_function(force)
            self.made = True
            return self.predict_function

    def work():
        models = compiled(keras, Mine), compiled(keras, Twice)
        return [model.predict(X, verbose=0) for model in models for _ in range(2)]

    assert_as_plain(hook, work)


def test_unusual_calls_take_kerass_path(keras, hook):
    def work():
        model = compiled(keras, steps_per_execution=2)
        return model.predict(X, verbose=0), compiled(keras).predict(X, 8, steps=2, verbose=0)

    assert_as_plain(hook, work)
    for x, y in ((X, Y[:5]), (X[:, :3], Y), (X, Y + 9)):
        with hook.aside(), pytest.raises((ValueError, tf.errors.OpError)) as wanted:
            compiled(keras).evaluate(x, y, verbose=0)
        with pytest.raises(wanted.type):
            compiled(keras).evaluate(x, y, verbose=0)


def test_strings_are_batched(keras, hook):
    def work():
        lookup = keras.layers.StringLookup(vocabulary=["a", "b"])
        model = keras.Sequential([keras.Input((1,), dtype="string"), lookup])
        return model.predict(tf.constant([["a"], ["c"], ["b"]]), batch_size=2, verbose=0)

    assert_as_plain(hook, work)


@pytest.mark.parametrize("frozen", [False, True])
def test_each_outputs_loss_is_weighed_as_keras_does(keras, hook, frozen):
    def work():
        keras.utils.set_random_seed(0)
        given = keras.Input((4,))
        base = keras.Sequential([keras.layers.Dense(4) for _ in range(3)])
        hidden, base.trainable = base(given), not frozen
        model = keras.Model(given, [keras.layers.Dense(1, name=name)(hidden) for name in "ab"])
        model.compile("sgd", ["mse", "mse"])
        x, y = X[:33], [X[:33, :1], X[:33, 1:2]]
        return model.evaluate(x, y, verbose=0), model.fit(x, y, shuffle=False, verbose=0).history

    assert_as_plain(hook, work)


def test_evaluate_takes_many_batches_in_one_call(keras, hook, capsys):
    def work():
        model, heard = compiled(keras), []
        found = [
            model.evaluate(X, Y, size, verbose=2, sample_weight=X[:, 0] ** 2) for size in (2, 3)
        ]
        model.evaluate(X, Y, 2, verbose=0, callbacks=[recorder(keras, heard)])
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.evaluate(X, Y + 9 * (np.arange(70) == 40), 2, verbose=0)
        return found, heard, re.sub(r"\d+[mu]?s", "", capsys.readouterr().out)

    assert_as_plain(hook, work)
    is_newest = keras.__version__.startswith("3.") and int(keras.__version__.split(".")[1]) >= 16
    assert hook.said("many batches in one call") or not is_newest


@pytest.mark.parametrize("rank", [1, 2])
def test_grouped_convolutions_train_and_predict_without_xla(keras, hook, rank):
    x, layers = rng.standard_normal((10, *[9] * rank, 4), "float32"), keras.layers
    kind = getattr(layers, f"Conv{rank}D")

    def work():
        keras.utils.set_random_seed(0)
        grouped = kind(8, 3, 2, "same", groups=4), kind(6, 2, groups=2, activation="tanh")
        model = keras.Sequential([keras.Input(x.shape[1:]), *grouped, layers.Flatten()])
        model.compile("sgd", "mse")
        y = np.ones((10, model.output_shape[1]))
        history = model.fit(x, y, batch_size=5, epochs=2, verbose=0).history
        return history, model.get_weights(), model.predict(x, verbose=0)

    assert_as_plain(hook, work)
    for op in ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"):
        assert hook.said(f"grouped {op} without XLA")
