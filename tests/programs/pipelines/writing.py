"""Builds the tf.data pipeline of a seed. Each call gives a new dataset, with the same elements."""

import random

import keras
import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset
WORDS = ["a", "Bb", " c ", "dd,1", "", "é"]


def _floats(draw, shape):
    rank = len(shape)
    size, axis = draw.randint(1, 3), draw.randrange(-rank, rank) if rank else 0
    shared = tf.constant(np.linspace(-1, 1, int(np.prod(shape))).reshape(shape), "float32")
    ways = [
        lambda x: x / 255 - 0.5,
        lambda x: tf.tanh(x) * shared + 1,
        lambda x: tf.where(x > 0, x, shared),
        lambda x: tf.clip_by_value(x, -0.5, 0.7),
        lambda x: tf.stack([x, shared, x * x], axis),
        lambda x: x[..., None] * [1.0, 2.0],
        lambda x: tf.reshape(x, [-1]),
        lambda x: x - tf.reduce_mean(x),
        lambda x: x * tf.cast(tf.size(x) + tf.rank(x), "float32"),
        lambda x: tf.squeeze(tf.expand_dims(x, axis)),
        lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x),
        lambda x: tf.debugging.check_numerics(x, "x"),
        tf.function(lambda x: tf.abs(x) ** 0.5),
    ]
    if rank:
        ways += [
            lambda x: x[::-1],
            lambda x: x[-1] + x[0],
            lambda x: x[None, :size, ...],
            lambda x: tf.reduce_max(x, axis, keepdims=size > 1),
            lambda x: tf.concat([x, shared], axis),
            lambda x: tf.transpose(x),
            lambda x: tf.pad(x, [[size, 1]] * rank, constant_values=size - 1),
            lambda x: tf.tile(x, [size] * rank),
            lambda x: tf.gather(x, [0, 0], axis=axis),
            lambda x: tf.unstack(x, axis=axis)[-1],
            lambda x: tf.reverse(x, [axis]),
            lambda x: tf.slice(x, [0] * rank, [1] + [-1] * (rank - 1)),
            lambda x: tf.sort(x),
            lambda x: x / tf.cast(tf.shape(x)[0], "float32"),
            lambda x: tf.ensure_shape(x, shape),
        ]
    if rank == 3:
        method = draw.choice(["bilinear", "nearest", "area", "bicubic"])
        ways += [lambda x: tf.image.resize(x, (size + 2, 4), method)] * 6
        ways += [tf.image.per_image_standardization, tf.image.flip_left_right]
    return draw.choice(ways)


def _integers(draw, shape):
    limit, table = draw.choice([9, 40, 300, 300]), np.arange(600, dtype="float32").reshape(300, 2)

    def checked(x):
        tf.debugging.assert_less(x, tf.cast(limit, x.dtype))
        return x + 1

    ways = [
        lambda x: tf.cast(x, "float32") / 3,
        lambda x: tf.one_hot(tf.cast(x, "int32") % 4, 3, axis=-1 if limit > 9 else 0),
        lambda x: x // 2 + x % 3,
        lambda x: 100 // (x - limit),
        lambda x: tf.gather(table[:limit], tf.cast(x, "int32")),
        lambda x: tf.strings.as_string(x),
        checked,
    ]
    if not shape:
        ways += [
            lambda x: tf.constant(table)[tf.cast(x, "int32") - limit % 3],
            lambda x: tf.constant(table[:limit])[tf.cast(x, "int32") : tf.cast(x, "int32") + 3],
            lambda x: tf.range(tf.cast(x, "int32"), tf.cast(x, "int32") + 5, 2),
            lambda x: tf.range(tf.cast(x, "int32") % 2 + 1),
        ]
    return draw.choice(ways)


def _strings(draw, shape):
    pairs = tf.lookup.KeyValueTensorInitializer(["a", "1", "3"], [1, 2, 3])
    table, lookup = tf.lookup.StaticHashTable(pairs, 7), keras.layers.StringLookup(vocabulary=["1"])
    return draw.choice(
        [
            lambda x: tf.strings.lower(tf.strings.strip(x)) + "!",
            lambda x: tf.strings.regex_replace(x, "[ab]", "1"),
            lambda x: tf.strings.length(x),
            lambda x: tf.strings.to_number(x),
            lambda x: tf.strings.substr(x, 1, 2),
            lambda x: tf.strings.to_hash_bucket_fast(x, 11),
            lambda x: tf.size(tf.strings.split(x, ",").flat_values if shape else x),
            lambda x: table.lookup(x),
            lambda x: lookup(x),
        ]
    )


def _map(draw, dataset):
    """Changes one part of each element, and may drop or add another."""
    specs = tf.nest.flatten(dataset.element_spec)
    spec, extra = specs[at := draw.randrange(len(specs))], draw.random()
    if not spec.shape.is_fully_defined() or spec.shape.num_elements() > 300:
        return dataset
    kind = _floats if spec.dtype.is_floating else _integers if spec.dtype.is_integer else _strings
    change = kind(draw, spec.shape.as_list())

    def function(*element):
        parts = tf.nest.flatten(element)
        parts[at] = change(parts[at])
        if extra < 0.15:
            return {"x": parts[at], "one": tf.constant([1, 2])}
        return tuple(parts[1:] if extra < 0.3 and parts[1:] else parts)

    return dataset.map(function, draw.choice([None, None, 2, tf.data.AUTOTUNE]))


def _example(values, label, fault):
    kinds = tf.train.Feature, tf.train.FloatList, tf.train.Int64List, tf.train.BytesList
    feature = {
        "x": kinds[0](float_list=kinds[1](value=values[: 1 if fault == "short" else 3])),
        "y": kinds[0](int64_list=kinds[2](value=[] if fault == "empty" else [label])),
        "raw": kinds[0](bytes_list=kinds[3](value=[bytes([label] * (3 if fault == "raw" else 4))])),
    }
    if fault == "missing":
        del feature["y"]
    feature |= {"y": kinds[0]()} if fault == "blank" else {}
    example = tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()
    return b"\xff" * 5 if fault == "junk" else example


def _parse(record):
    fixed = tf.io.FixedLenFeature
    spec = {"x": fixed([3], "float32"), "y": fixed([], "int64", 5), "raw": fixed([], "string")}
    found = tf.io.parse_single_example(record, spec)
    return found["x"], found["y"], tf.reshape(tf.io.decode_raw(found["raw"], "uint8"), [2, 2])


def _files(draw, folder, kind, values, labels):
    """One row may be bad, and one file cut short."""
    faults = ["short", "empty", "raw", "missing", "junk", "blank", "cut"]
    bad, fault = draw.randrange(3 * len(labels)), draw.choice(faults)
    paths = [folder / f"{at}.{kind}" for at in range(draw.choice([1, 1, 2, 3]))]
    for part, path in enumerate(paths):
        rows = range(part, len(labels), len(paths))
        if path.exists():
            continue
        if kind == "csv":
            lines = (f"{'?' if at == bad else values[at, 0]},{labels[at]},w{at % 3}" for at in rows)
            path.write_text("\n".join(["a,b,c", *lines, ""]))
            continue
        with tf.io.TFRecordWriter(str(path)) as writer:
            for at in rows:
                writer.write(_example(values[at], int(labels[at]), fault if at == bad else ""))
        if fault == "cut" and bad in rows:
            path.write_bytes(path.read_bytes()[:-3])
    return list(map(str, paths))


def _from_files(draw, folder, values, labels):
    kind = draw.choice(["records", "records", "csv"])
    paths, way = _files(draw, folder, kind, values, labels), draw.randrange(4)
    if kind == "csv" and way == 0:
        given = {"num_epochs": 1, "shuffle_buffer_size": 9, "shuffle_seed": draw.randint(1, 9)}
        return tf.data.experimental.make_csv_dataset(
            paths, 4, ["a", "b", "c"], [0.0, 0, ""], **given
        )
    reader = tf.data.TFRecordDataset
    if kind == "csv":
        reader = lambda path: tf.data.TextLineDataset(path).skip(1)  # noqa: E731
    if way == 1 or (way == 0 and kind == "records"):
        names = Dataset.list_files(paths, draw.random() < 0.7, draw.randint(1, 9))
        lengths = draw.choice([1, 2, None]), draw.choice([1, 2])
        records = names.interleave(reader, *lengths, draw.choice([None, 2]))
    else:
        records = reader(paths[0] if kind == "csv" else paths)
    if draw.random() < 0.4:
        records = records.shuffle(7, draw.randint(1, 9))
    if kind == "csv":
        return records.map(lambda line: tuple(tf.io.decode_csv(line, [0.0, 0, ""])))
    return records.map(_parse, draw.choice([None, tf.data.AUTOTUNE]))


def _source(draw, folder):
    rng, rows = np.random.default_rng(draw.randrange(99)), draw.choice([1, 7, 24, 50])
    values, labels = rng.standard_normal((rows, 3)).astype("f"), rng.integers(12, size=rows)
    kind = draw.randrange(8)
    if kind < 3:
        return _from_files(draw, folder, values, labels)
    if kind == 3 and rows > 7:
        given = draw.randint(1, 4), draw.randint(1, 2), draw.randint(1, 2), draw.choice([None, 5])
        return keras.utils.timeseries_dataset_from_array(
            values, draw.choice([None, labels]), *given, draw.random() < 0.5, draw.randint(1, 9)
        )
    pictures = rng.standard_normal((rows, 3, 2, draw.randint(1, 3))).astype("f")
    parts = values, labels, pictures, rng.choice(WORDS, rows), labels.astype("uint8"), values[:, 0]
    if kind == 4:
        return Dataset.range(draw.randint(0, 3), 2 * rows + 3, draw.randint(1, 2))
    return Dataset.from_tensor_slices(tuple(draw.sample(parts, draw.randint(1, 3))))


def _windows(draw, dataset):
    size, drops = draw.randint(1, 4), draw.random() < 0.7
    whole = draw.random() < 0.7

    def batched(*windows):
        parts = [each.batch(size, whole) for each in tf.nest.flatten(windows)]
        return Dataset.zip(tuple(parts)) if parts[1:] else parts[0]

    return dataset.window(size, draw.randint(1, 3), draw.randint(1, 2), drops).flat_map(batched)


def _noisy(*element):
    return *tf.nest.flatten(element), tf.random.uniform((), seed=3)


def _stage(draw, dataset, kind):
    seed = draw.choice([None, 0, 4])
    return {
        "map": lambda: _map(draw, dataset),
        "shuffle": lambda: dataset.shuffle(draw.choice([1, 5, 99]), seed, draw.random() < 0.8),
        "repeat": lambda: dataset.repeat(draw.choice([1, 2, 3])),
        "endless": lambda: dataset.repeat().take(draw.choice([5, 70])),
        "take": lambda: dataset.take(draw.choice([-1, 0, 3, 20, 20])),
        "skip": lambda: dataset.skip(draw.choice([-1, 0, 2, 2, 9])),
        "shard": lambda: dataset.shard(draw.randint(1, 2), 0),
        "prefetch": lambda: dataset.prefetch(draw.choice([0, 2, tf.data.AUTOTUNE])),
        "cache": dataset.cache,
        "same": lambda: dataset.map(lambda *x: x),
        "zip": lambda: Dataset.zip((dataset, Dataset.range(draw.choice([9, 99])))),
        "filter": lambda: dataset.enumerate().filter(lambda at, _: at % 3 > 0),
        "windows": lambda: _windows(draw, dataset),
        "noise": lambda: dataset.map(_noisy),
        "batch": lambda: dataset.batch(draw.choice([1, 3, 4, 16]), draw.random() < 0.3),
    }[kind]()


_BEFORE = ["map"] * 10 + ["shuffle"] * 5 + ["repeat", "repeat", "endless", "take", "skip", "shard"]
_BEFORE += ["prefetch", "cache", "same", "zip", "filter", "windows", "windows", "batch", "noise"]
_AFTER = ["map", "prefetch", "prefetch", "take", "skip", "shuffle", "repeat", "noise", "cache"]


def pipeline_for(seed, folder):
    """The dataset, and the kinds of its stages."""
    tf.random.set_seed(seed)
    draw = random.Random(seed)
    kinds = [*draw.choices(_BEFORE, k=draw.randint(0, 5)), "batch"]
    kinds += draw.choices(_AFTER, k=draw.choice([0, 0, 1, 2]))
    dataset = _source(draw, folder)
    for kind in kinds:
        dataset = _stage(draw, dataset, kind)
    return dataset, kinds
