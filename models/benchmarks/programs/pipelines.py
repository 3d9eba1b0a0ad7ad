"""One whole `fit` on a tf.data pipeline, as tutorials write it, with its `adapt`s.

Arguments: (maps | windows | records | csv | jpegs | texts) [tuned]
With `tuned`, the pipeline and the steps are as an expert would write them.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

layers, Dataset = keras.layers, tf.data.Dataset
is_tuned, rng = sys.argv[2:] == ["tuned"], np.random.default_rng(0)
# Each case writes its files, and returns the work that is timed.
Work = Callable[[], Any]


def _fit(model: Any, dataset: Any, loss: Any, epochs: int) -> Any:
    model.compile(keras.optimizers.Adam(1e-4), loss, steps_per_execution=32 if is_tuned else 1)
    return model.fit(dataset, epochs=epochs, shuffle=False, verbose=2).history["loss"]


def _perceptron(shape: tuple[int, ...], outputs: int) -> Any:
    hidden = [layers.Flatten(), layers.Dense(32, "tanh")]
    return keras.Sequential([keras.Input(shape), *hidden, layers.Dense(outputs)])


def maps(folder: Path) -> Work:
    pictures = rng.integers(256, size=(60000, 16, 16), dtype=np.uint8)
    dataset = Dataset.from_tensor_slices((pictures, pictures[:, 0, 0] % 10))
    if is_tuned:
        dataset = dataset.shuffle(10000).batch(32)
    dataset = dataset.map(lambda x, y: (tf.cast(x, tf.float32)[..., None] / 255, y))
    dataset = dataset.map(lambda x, y: (x - 0.5, tf.one_hot(y, 10)))
    dataset = dataset.prefetch(2) if is_tuned else dataset.shuffle(10000).batch(32)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return lambda: _fit(_perceptron((16, 16, 1), 10), dataset, loss, 5)


def windows(folder: Path) -> Work:
    series = np.sin(np.arange(50000)[:, None] * rng.uniform(0.01, 0.1, 6)).astype("float32")
    targets, length = series[48:, 0], 48
    if is_tuned:
        rows, later = tf.constant(series), tf.constant(targets)
        starts = Dataset.range(len(targets)).shuffle(len(targets)).batch(64)
        steps = tf.range(length, dtype=tf.int64)
        dataset = starts.map(
            lambda at: (tf.gather(rows, at[:, None] + steps), tf.gather(later, at))
        )
    else:
        cut = keras.utils.timeseries_dataset_from_array
        dataset = cut(series, targets, length, batch_size=64, shuffle=True)
    return lambda: _fit(_perceptron((length, 6), 1), dataset, "mse", 5)


def records(folder: Path) -> Work:
    names, path = [f"x{at}" for at in range(8)], str(folder / "rows.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for row in rng.standard_normal((40000, 8, 4)).tolist():
            features = (example := tf.train.Example()).features.feature
            for name, values in zip(names, row, strict=True):
                features[name].float_list.value.extend(values)
            writer.write(example.SerializeToString())
    spec = dict.fromkeys(names, tf.io.FixedLenFeature([4], tf.float32))

    def parse(record: Any) -> Any:
        found = (tf.io.parse_example if is_tuned else tf.io.parse_single_example)(record, spec)
        return tf.concat([found[name] for name in names], -1), found["x0"][..., 0]

    dataset = tf.data.TFRecordDataset(path)
    if is_tuned:
        dataset = dataset.shuffle(4096).batch(32).map(parse).prefetch(2)
    else:
        dataset = dataset.map(parse).shuffle(4096).batch(32)
    return lambda: _fit(_perceptron((32,), 1), dataset, "mse", 6)


def csv(folder: Path) -> Work:
    numbers, words = [f"n{at}" for at in range(8)], [f"w{at}" for at in range(4)]
    values, kinds = rng.standard_normal((20000, 8)).round(3), rng.integers(9, size=(20000, 4))
    lines = (
        [*map(str, x), *(f"kind{each}" for each in y), str(x[0] + y[0] / 9)]
        for x, y in zip(values, kinds, strict=True)
    )
    (path := folder / "rows.csv").write_text(
        "\n".join(map(",".join, [[*numbers, *words, "y"], *lines]))
    )

    def work() -> Any:
        read = tf.data.experimental.make_csv_dataset
        dataset = whole = read(str(path), 64, label_name="y", num_epochs=1)
        if is_tuned:
            whole = read(str(path), len(values), label_name="y", num_epochs=1).cache()
            dataset = Dataset.from_tensor_slices(*list(whole)).shuffle(10000).batch(64)
        inputs, encoded = {}, []
        for name in (*numbers, *words):
            is_word = name in words
            inputs[name] = keras.Input((1,), dtype="string" if is_word else "float32", name=name)
            layer = (
                layers.StringLookup(output_mode="one_hot") if is_word else layers.Normalization()
            )
            layer.adapt(whole.map(lambda x, y, name=name: x[name][:, None]))
            encoded.append(layers.Flatten()(keras.ops.cast(layer(inputs[name]), "float32")))
        hidden = layers.Dense(32, "tanh")(layers.concatenate(encoded))
        return _fit(keras.Model(inputs, layers.Dense(1)(hidden)), dataset, "mse", 12)

    return work


def _classes(folder: Path, count: int, suffix: str, content: Callable[[int], bytes]) -> None:
    for at in range(count):
        (folder / str(at % 2)).mkdir(exist_ok=True)
        (folder / str(at % 2) / f"{at}.{suffix}").write_bytes(content(at % 2))


def jpegs(folder: Path) -> Work:
    def picture(label: int) -> bytes:
        values = rng.integers(200, size=(96, 96, 3), dtype=np.uint8) + 30 * label
        return bytes(tf.io.encode_jpeg(values).numpy())

    _classes(folder, 1200, "jpg", picture)
    dataset = keras.utils.image_dataset_from_directory(folder, image_size=(64, 64), seed=1)
    body = [
        layers.Rescaling(1 / 255),
        *(layers.Conv2D(x, 3, 2, activation="tanh") for x in (32, 64)),
    ]
    model = keras.Sequential([keras.Input((64, 64, 3)), *body, layers.Flatten(), layers.Dense(1)])
    return lambda: _fit(model, dataset, "mse", 12)


def texts(folder: Path) -> Work:
    def text(label: int) -> bytes:
        return " ".join(f"word{x}" for x in rng.integers(4000, size=150) + 999 * label).encode()

    _classes(folder, 4000, "txt", text)
    dataset = keras.utils.text_dataset_from_directory(folder, seed=1)

    def work() -> Any:
        encode = layers.TextVectorization(5000, output_sequence_length=128)
        encode.adapt(dataset.map(lambda x, y: x))
        body = [layers.Embedding(5000, 64), layers.Conv1D(64, 5, activation="tanh")]
        model = keras.Sequential([*body, layers.GlobalAveragePooling1D(), layers.Dense(1)])
        return _fit(model, dataset.map(lambda x, y: (encode(x), y)), "mse", 8)

    return work


keras.utils.set_random_seed(0)
with tempfile.TemporaryDirectory() as name:
    cases = {each.__name__: each for each in (maps, windows, records, csv, jpegs, texts)}
    timed, start = cases[sys.argv[1]](Path(name)), time.perf_counter()
    losses = timed()
    print(f"loop: {time.perf_counter() - start:.2f} s")
print("answer:", *(f"{x:.4f}" for x in losses))
