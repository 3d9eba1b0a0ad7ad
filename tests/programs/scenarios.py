"""TensorFlow as users write it. Saves what each scenario computes, to be compared between runs.

Usage: scenarios.py OUTPUT_FOLDER [FOLDER_OF_A_PLAIN_RUN]
"""

import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

layers, v1 = keras.layers, tf.compat.v1
folder, exported = Path(sys.argv[1]), Path(sys.argv[-1])
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def cnn():
    stack = [
        layers.Conv2D(8, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.DepthwiseConv2D(3),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
    ]
    return keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            *stack,
            layers.Reshape((4, 128)),
            layers.Dense(32),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )


@scenario
def fit_with_dropout_and_callbacks():
    model = keras.Sequential(
        [
            keras.Input((160,)),
            layers.Dense(160, "tanh"),
            layers.Dropout(0.3),
            layers.Dense(160, "tanh"),
            layers.Dense(1),
        ]
    )
    model.compile("sgd", "mse")
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch))
    history = model.fit(noise(70, 160), noise(70, 1), epochs=2, callbacks=[schedule], verbose=0)
    model.save(folder / "compiled.keras")
    resumed = keras.saving.load_model(folder / "compiled.keras")
    loss = resumed.evaluate(noise(70, 160), noise(70, 1), verbose=0)
    return [history.history["loss"], loss, *model.get_weights()]


@scenario
def gradient_tape_with_a_loop():
    model = keras.Sequential(
        [
            keras.Input((5, 16)),
            layers.LSTM(128),
            layers.Dense(9),
        ]
    )
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                keras.losses.sparse_categorical_crossentropy(y, model(x), from_logits=True)
            )
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
        )
        return loss

    return [
        [step(noise(4, 5, 16), np.arange(4)) for _ in range(4)],
        *model.get_weights(),
    ]


@scenario
def a_tape_around_a_function():
    weights = tf.Variable(noise(512, 256))
    product = tf.function(lambda x: tf.tanh(tf.matmul(x, weights, transpose_b=True) / 16))
    with tf.GradientTape() as tape:
        loss = product(noise(2, 3, 256)) * tf.matmul(
            tf.constant(noise(3, 256)), weights, transpose_b=True
        )
    return [loss, tape.gradient(loss, weights), product(noise(2, 3, 256))]


@scenario
def attention_of_changing_length():
    attention = layers.MultiHeadAttention(2, 32)
    static = tf.function(lambda x: attention(x, x))
    dynamic = tf.function(
        lambda x: attention(x, x), input_signature=[tf.TensorSpec((None, None, 64))]
    )
    return [static(noise(2, 8, 64)), *(dynamic(noise(2, length, 64)) for length in range(1, 12))]


@scenario
def broadcasting():
    shapes = [
        ((4, 8, 6), (6, 9)),
        ((8, 6), (4, 6, 9)),
        ((2, 1, 8, 6), (1, 3, 6, 9)),
        ((2, 8, 6), (2, 6, 9)),
        ((0, 8, 6), (6, 9)),
    ]
    rankless = tf.function(lambda a, b: a @ b, input_signature=[tf.TensorSpec(None)] * 2)
    in_a_branch = tf.function(
        lambda a, b: tf.cond(tf.size(a) >= 0, lambda: a @ b, lambda: -(a @ b))
    )
    pairs = [(tf.constant(noise(*a)), tf.constant(noise(*b))) for a, b in shapes]
    mapped = tf.data.Dataset.from_tensors(pairs[2]).map(tf.matmul)
    return [
        *(
            function(*pair)
            for function in (tf.function(tf.matmul), rankless, in_a_branch, tf.matmul)
            for pair in pairs
        ),
        *mapped,
    ]


@scenario
def weights_that_change_between_predictions():
    model, other, x = cnn(), cnn(), noise(2, 12, 12, 3)
    other.save_weights(folder / "other.weights.h5")
    tf.train.Checkpoint(model).write(str(folder / "checkpoint"))
    kernel = model.weights[0]
    in_background = tf.data.Dataset.range(1).map(lambda _: model.weights[2].assign_add(tf.ones(8)))
    changes = [
        lambda: kernel.assign(kernel * 2),
        lambda: model.load_weights(folder / "other.weights.h5"),
        tf.function(lambda: kernel.assign_sub(kernel / 4)),
        lambda: keras.optimizers.SGD(1.0).apply([kernel * 0.5], [kernel]),
        lambda: tf.train.Checkpoint(model).read(str(folder / "checkpoint")),
        lambda: list(in_background),
    ]
    found = []
    for change in changes:
        predict = tf.function(lambda x: model(x))
        found += [predict(x), predict(x)]
        change()
        found.append(predict(x))
    return found


@scenario
def products_of_activations_and_eager_ones():
    product = tf.function(lambda a, b: (a + 1) @ (b + 1))
    return [
        f(noise(64, 256, seed=i), noise(256, 256, seed=i))
        for f in (product, tf.matmul)
        for i in range(4)
    ]


@scenario
def saved_models():
    model, x = cnn(), noise(2, 12, 12, 3)
    model.predict(x, verbose=0)
    model.export(folder / "saved", verbose=False)
    model.save(folder / "model.keras")
    loaded = tf.saved_model.load(exported / "saved")
    return [
        loaded.serve(x),
        keras.saving.load_model(exported / "model.keras").predict(x, verbose=0),
    ]


@scenario
def a_session_whose_graph_grows():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, weights = v1.placeholder(tf.float32, (None, 128)), v1.Variable(noise(256, 128))
        y = tf.matmul(x, weights, transpose_b=True)
        session.run(v1.global_variables_initializer())
        found = [session.run(y, {x: noise(rows, 128)}) for rows in (4, 300)]
        with tf.control_dependencies([y.op]):
            z = tf.reshape(y, (2, -1, 256)) @ weights
        session.run(
            v1.train.GradientDescentOptimizer(0.001).minimize(tf.reduce_mean(z * z)),
            {x: noise(4, 128)},
        )
        v1.train.Saver().save(session, str(folder / "session"))
        return [
            *found,
            session.run(z, {y: noise(4, 256), x: noise(4, 128)}),
            len(graph.get_operations()),
        ]


@scenario
def an_imported_graph_def():
    weights = noise(256, 128)
    source = tf.function(lambda x: tf.matmul(x, weights, transpose_b=True)).get_concrete_function(
        tf.TensorSpec((2, 3, 128))
    )
    imported = v1.wrap_function(
        lambda: tf.import_graph_def(source.graph.as_graph_def(), name=""), []
    )
    return [imported.prune("x:0", source.outputs[0].name)(tf.constant(noise(2, 3, 128)))]


@scenario
def calls_in_every_style():
    traces, outside = [], {"value": tf.constant(1.0)}

    @tf.function
    def mixed(z, a, scale=2, extras=None):
        traces.append(scale)
        return (z - 2 * a) * float(scale) + (extras["y"] - 3 * extras["b"] if extras else 0)

    @tf.function
    def late(x):
        graph = v1.get_default_graph()
        return x + graph.capture_call_time_value(lambda: outside["value"], tf.TensorSpec(()))

    found = []
    for i in range(4):
        p, q = tf.constant(noise(3, seed=i)), tf.constant(noise(3, seed=9 + i))
        outside["value"] = q[0]
        with tf.GradientTape() as tape:
            tape.watch(p)
            taped = mixed(p, q)
        found += [mixed(p, p), mixed(p, q), mixed(a=p, z=q), mixed(p, q, 1), mixed(p, q, True)]
        found += [mixed(p, q, extras={"y": p + 1, "b": q + 1}), late(p), tape.gradient(taped, p)]
    return [*found, len(traces)]


@scenario
def several_threads():
    model = cnn()
    predict = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec((None, 12, 12, 3))])
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda i: predict(noise(1 + i % 2, 12, 12, 3, seed=i)), range(16)))


@scenario
def seeded_random_streams():
    weights, generator = noise(256, 128), tf.random.Generator.from_seed(1)
    inner = tf.function(lambda: tf.random.normal((4, 128), seed=1))
    draw = tf.function(
        lambda: tf.matmul(
            inner() + tf.random.uniform((4, 128)) + generator.normal((4, 128)),
            weights,
            transpose_b=True,
        )
    )
    return [draw() for _ in range(5)]


@scenario
def errors_and_effects():
    table, calls = tf.Variable(noise(256, 128)), tf.Variable(0)

    @tf.function
    def tied(ids):
        logits = tf.matmul(tf.gather(table, ids), table, transpose_b=True)
        calls.assign_add(tf.cast(tf.reduce_sum(logits) < np.inf, tf.int32))
        return logits

    found = [tied(tf.constant([1, 2]))]
    with np.testing.assert_raises_regex(
        tf.errors.InvalidArgumentError, r"(?s)scenarios\.py.*is not in \[0, 256\)"
    ):
        tied(tf.constant([1, 999]))
    nested = tf.function(lambda x: tf.py_function(tied, [x], tf.float32))
    return [*found, nested(tf.constant([3, 4])), calls]


@scenario
def dropped_functions_free_their_weights():
    weights = tf.Variable(noise(256, 128))
    function = tf.function(lambda x, weights=weights: tf.matmul(x, weights * 2, transpose_b=True))
    function(noise(4, 128))
    # Python skips a collection while another thread is in one.
    for thread in threading.enumerate():
        if thread.name == "zentf-build":
            thread.join()
    handle = weakref.ref(weights.handle)
    del function, weights
    gc.collect()
    return [handle() is None]


results = {}
for each in SCENARIOS:
    if os.environ.get("SCENARIO", "") in each.__name__:
        keras.utils.set_random_seed(0)
        results |= {
            f"{each.__name__} {index}": np.asarray(value, np.float64)
            for index, value in enumerate(each())
        }
np.savez(folder / "results.npz", **results)
