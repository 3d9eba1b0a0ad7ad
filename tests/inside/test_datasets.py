"""A loop over a tf.data pipeline gets the same batches from its twin, and Keras the same logs."""

import contextlib
import io
import re

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module
from test_parts import plain_data

Dataset = tf.data.Dataset
rng = np.random.default_rng(0)
X, Y = rng.integers(256, size=(203, 4), dtype="uint8"), rng.integers(3, size=203)
SERIES = rng.standard_normal((150, 2)).astype("f")


def scaled():
    rows = Dataset.from_tensor_slices((X, Y)).map(lambda x, y: (tf.cast(x, "float32") / 255, y))
    return rows.map(lambda x, y: (x - 0.5, tf.one_hot(y, 3)))


def write_records(path, labels):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for label in labels:
            example = tf.train.Example()
            example.features.feature["y"].int64_list.value.extend(np.ravel(label))
            writer.write(example.SerializeToString())
    return str(path)


def parsed(record):
    y = tf.io.parse_single_example(record, {"y": tf.io.FixedLenFeature([], "int64")})["y"]
    return tf.cast(tf.stack([y] * 4), "float32") / 99, tf.one_hot(y % 3, 3)


def passes(dataset, count=3):
    for _ in range(count):
        try:
            for at, batch in enumerate(dataset):
                yield batch, at
        except tf.errors.OpError as error:
            yield type(error).__name__


def small_model(keras, **options):
    model = keras.Sequential(
        [keras.layers.Flatten(), keras.layers.Dropout(0.2), keras.layers.Dense(3)]
    )
    model.compile("sgd", "mse", metrics=["mae"], **options)
    return model


@pytest.fixture
def as_plain(keras, hook):
    def seen(work):
        keras.utils.set_random_seed(0)
        return [x if type(x) is str else plain_data(x) for y in work() for x in tf.nest.flatten(y)]

    def check(work, *said):
        found = seen(work)
        assert [text for text in said if not hook.said(text)] == []
        with hook.aside():
            wanted = seen(work)
        assert len(found) == len(wanted)
        for ours, theirs in zip(found, wanted, strict=True):
            if type(theirs) is str:
                assert ours == theirs
            else:
                assert ours[0] == theirs[0]
                np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-4, atol=1e-6)

    return check


def test_maps_move_after_the_batch_and_the_shuffle_draws_on(as_plain):
    def work():
        dataset = scaled().shuffle(50).repeat(2).batch(8).prefetch(1)
        yield from passes(dataset, 2)
        yield list(dataset)
        yield [x for x, _ in dataset.as_numpy_iterator()]
        yield str(dataset.element_spec), dataset.cardinality()

    as_plain(work, "maps whole batches")


def test_windows_are_gathered(keras, as_plain):
    def work():
        cut = keras.utils.timeseries_dataset_from_array
        yield from passes(cut(SERIES, SERIES[9:, 0], 5, 2, 2, batch_size=8, shuffle=True))
        windows = Dataset.from_tensor_slices(SERIES).window(6, 1, drop_remainder=True)
        rows = windows.flat_map(lambda x: x.batch(6)).map(lambda x: (x[:-1], x[-1]))
        yield from passes(rows.shuffle(20).batch(8))

    as_plain(work, "gathers windows", "its twin maps whole batches")


def test_a_file_that_changes_is_read_again(as_plain, tmp_path):
    def work():
        path = write_records(tmp_path / "rows", range(40))
        dataset = tf.data.TFRecordDataset(path).map(parsed).shuffle(9).batch(8)
        yield from passes(dataset)
        write_records(path, range(40, 0, -1))
        yield from passes(dataset)

    as_plain(work, "reads its start once", "a file changed")


@pytest.mark.parametrize("shuffles_first", [False, True])
def test_an_error_comes_at_its_own_batch(as_plain, tmp_path, shuffles_first):
    def work():
        rows = tf.data.TFRecordDataset(write_records(tmp_path / "rows", [*range(50), (1, 2), 3]))
        rows = rows.shuffle(9).map(parsed) if shuffles_first else rows.map(parsed).shuffle(9)
        yield from passes(rows.batch(4))

    as_plain(work, "maps whole batches" if shuffles_first else "a map that can fail")


def test_reading_ahead_does_not_hide_an_error_in_a_cache(keras, as_plain, tmp_path):
    def work():
        rows = tf.data.TFRecordDataset(write_records(tmp_path / "rows", [*range(9), (1, 2), 3]))
        dataset = rows.map(parsed).cache().shuffle(5).batch(4)
        with pytest.raises(tf.errors.InvalidArgumentError):
            small_model(keras).fit(dataset, epochs=2, verbose=0)
        yield 0

    as_plain(work, "it stays as it is")


def test_what_can_change_stays_with_tensorflow(as_plain):
    def work():
        scale, calls = tf.Variable(1.0), []
        table = tf.lookup.experimental.MutableHashTable("int64", "int64", 0)
        rows = Dataset.range(20)
        datasets = [
            rows.map(lambda x: scale * tf.cast(x, "float32")),
            rows.map(table.lookup),
            rows.map(lambda x: tf.random.uniform(())),
            rows.map(lambda x: tf.numpy_function(lambda y: calls.append(y) or y, [x], "int64")),
        ]
        datasets = [each.shuffle(5).batch(4) for each in datasets]
        for turn in range(3):
            scale.assign_add(1)
            table.insert(tf.constant([turn], "int64"), tf.constant([9], "int64"))
            for dataset in datasets:
                yield from passes(dataset, 1)
        yield calls

    as_plain(work, "keeps state", "runs Python")


def test_an_iterator_that_the_program_holds_goes_into_a_checkpoint(hook, tmp_path):
    dataset = scaled().shuffle(50, 1).batch(8)
    assert len(list(passes(dataset))) == 78 and hook.said("maps whole batches")
    next(iterator := iter(dataset))
    path = tf.train.Checkpoint(iterator=iterator).save(tmp_path / "state")
    wanted = next(iterator)
    with hook.aside():
        tf.train.Checkpoint(iterator=(other := iter(dataset))).restore(path)
        np.testing.assert_array_equal(next(other)[0], wanted[0])


def test_what_is_too_large_to_keep_is_streamed(as_plain, hook, monkeypatch, tmp_path):
    monkeypatch.setattr(hook_module("selection.policy"), "_LARGEST_TABLE", 300)

    def work():
        rows = tf.data.TFRecordDataset(write_records(tmp_path / "rows", range(100)))
        yield from passes(rows.map(parsed).shuffle(9).batch(8), 4)

    as_plain(work, "maps whole batches")
    assert not hook.said("reads its start once")


def test_a_twin_that_goes_wrong_is_dropped(hook, monkeypatch):
    monkeypatch.setattr(hook_module("selection.audit"), "may_audit", lambda: True)
    dataset, maps = scaled().batch(8), hook_module("datasets.maps").BatchedMap
    assert len(list(passes(dataset, 1))) == 26

    def wrong(self, columns, call=maps.__call__):
        return [each._replace(tensor=each.tensor + 1) for each in call(self, columns)]

    monkeypatch.setattr(maps, "__call__", wrong)
    assert len(list(passes(dataset, 1))) == 26 and hook.said("its twin failed an audit")


def test_many_adapts_read_a_table_once(keras, as_plain, tmp_path):
    lines = [f"{x[0]},w{y}" for x, y in zip(X, Y, strict=True)]
    (path := tmp_path / "rows.csv").write_text("\n".join(["n,w", *lines]))

    def work():
        dataset = tf.data.experimental.make_csv_dataset(str(path), 16, num_epochs=1)
        numbers, words = keras.layers.Normalization(axis=None), keras.layers.StringLookup()
        numbers.adapt(dataset.map(lambda x: x["n"][:, None]))
        words.adapt(dataset.map(lambda x: x["w"]))
        yield numbers(tf.constant([9.0])), list(map(str, words.get_vocabulary()))
        yield from passes(dataset.map(lambda x: x["n"]), 1)

    as_plain(work, "reuses what it has read")


@pytest.fixture
def without_pauses(monkeypatch):
    monkeypatch.setattr(hook_module("shortcuts.keras.unwatched"), "_SECONDS_BETWEEN_CALLBACKS", 99)


@pytest.mark.parametrize("source", ["known", "unknown", "endless", "short", "arrays"])
def test_fit_evaluate_and_predict_give_the_same_logs(
    keras, as_plain, without_pauses, source, tmp_path
):
    def work():
        rows, given = scaled(), {}
        rows = rows.filter(lambda x, y: x[0] > -0.45) if source == "unknown" else rows
        dataset = rows.shuffle(50).batch(8)
        if source in ("endless", "short"):
            dataset = rows.repeat(None if source == "endless" else 2).batch(8)
            given = {"steps_per_epoch": 20}
        data = (X / 255, np.eye(3)[Y], 8) if source == "arrays" else (dataset,)
        callbacks = [
            keras.callbacks.ModelCheckpoint(str(tmp_path / "m.weights.h5"), save_weights_only=True),
            keras.callbacks.EarlyStopping("loss", patience=9),
            keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (epoch + 1)),
        ]
        model, given["validation_data"] = small_model(keras), rows.batch(16)
        with contextlib.redirect_stdout(shown := io.StringIO()):
            yield model.fit(*data, epochs=3, verbose=2, callbacks=callbacks, **given).history
        yield re.findall(r"\d+/\d+", shown.getvalue())
        yield model.evaluate(rows.batch(8), verbose=0), model.predict(rows.batch(8), verbose=0)
        yield model.get_weights()

    as_plain(work, "its twin", "train steps run without a callback")


def test_a_callback_for_batches_sees_each_and_can_stop_the_fit(keras, as_plain, hook):
    def work():
        model, seen = small_model(keras), []

        def look(at, logs):
            seen.append((at, logs["loss"]))
            model.stop_training = at == 11

        callbacks = [keras.callbacks.LambdaCallback(on_batch_end=look)]
        if keras.__version__ >= "3":
            callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=look)]
        model.fit(scaled().batch(8), epochs=2, verbose=0, callbacks=callbacks)
        yield seen, model.get_weights()

    as_plain(work, "maps whole batches")
    assert not hook.said("without a callback")
