"""Small programs of each kind. Each prints a digest of its bits, and which engines answered.

Arguments: the kinds to run. With `wrong`, XLA's builds go wrong after their twentieth call.
"""

import collections
import hashlib
import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import tensorflow as tf

import zentf_launch

keras.utils.set_random_seed(0)
layers, rng = keras.layers, np.random.default_rng(0)
X, Y = rng.standard_normal((512, 24)).astype("f"), rng.standard_normal((512, 1)).astype("f")
answered = collections.Counter()


def digest(*values):
    return hashlib.sha1(b"".join(np.asarray(x).tobytes() for x in values)).hexdigest()[:12]


def perceptron(name, width=32):
    hidden = [layers.Dense(width, "tanh") for _ in range(3)]
    return keras.Sequential([keras.Input((24,)), *hidden, layers.Dense(1)], name=name)


def tape(steps=900):
    model, optimizer = perceptron("taped"), keras.optimizers.Adam()

    def train_step(x, y):
        with tf.GradientTape() as recording:
            loss = tf.reduce_mean((model(x + tf.random.normal(x.shape) / 9) - y) ** 2)
        optimizer.apply(recording.gradient(loss, model.weights), model.weights)

    for at in range(steps):
        train_step(X[at % 16 :: 16], Y[at % 16 :: 16])
    return digest(*model.get_weights())


def short_tape():
    return tape(40)


def fit(epochs=20):
    (model := perceptron("fitted")).compile("adam", "mse")
    rows = tf.data.Dataset.from_tensor_slices((X, Y)).map(lambda x, y: (tf.tanh(x), y))
    model.fit(rows.shuffle(99).batch(4), epochs=epochs, shuffle=False, verbose=0)
    return digest(*model.get_weights())


def short_fit():
    return fit(1)


def served():
    """A replica's answer to a request must not depend on the requests before it."""
    model = perceptron("served", 512)
    ways = model, tf.function(model), lambda x: model.predict(x, verbose=0)
    with ThreadPoolExecutor(3) as pool:
        return [sorted(set(pool.map(lambda x, f=f: digest(f(x)), [X[:1]] * 200))) for f in ways]


def parts():
    """Only what is marked as left alone need give plain TensorFlow's bits."""
    marked, named, other = (perceptron(name, 64) for name in ("marked", "named", "other"))
    weight = tf.Variable(rng.standard_normal((24, 24)).astype("f"))
    zentf_launch.exclude(marked)

    @zentf_launch.exclude
    def decorated(x):
        return tf.tanh(other(x @ weight)) / 41

    def by_name(x):
        return tf.tanh(other(x @ weight)) / 43

    def around(x):
        return tf.tanh(marked(x) * 3 + 1) / 7 - 1

    compiled = zentf_launch.exclude(tf.function(lambda x: tf.tanh(x @ weight) @ weight))
    wrappers = tf.function(lambda x: decorated(x) + 1), tf.function(lambda x: named(x) + 1)
    calls = [
        marked,
        named,
        decorated,
        by_name,
        around,
        compiled,
        *wrappers,
        marked.predict_on_batch,
    ]
    rows = zentf_launch.exclude(tf.data.Dataset.from_tensor_slices(X).map(tf.tanh))
    found = [digest(*(call(tf.constant(X[:8])) for _ in range(12))) for call in calls]
    found += [digest(*[each for each in rows.batch(8)])]  # noqa: C416
    found += [digest(*(other(X[:4]) for _ in range(12)))]  # At this line.
    found += [dict(answered)]
    for _ in range(12):
        other(X[:2])
    return found


def wrong():
    compiled = importlib.import_module("_zentf_launch.runtime.engines.xla")._Compiled
    calls, right = collections.Counter(), compiled.__call__

    def drifting(self, args):
        calls[self] += 1
        return [each * (1 + (calls[self] > 20)) for each in right(self, args)]

    compiled.__call__ = drifting
    function = tf.function(perceptron("drifting"))
    return len({digest(function(X)) for _ in range(40)})


if "_zentf_launch.runtime" in sys.modules:
    dispatch = importlib.import_module("_zentf_launch.runtime.selection.dispatch").Dispatch

    def counted(*args, run=dispatch.run):
        runner, outputs = run(*args)
        answered[runner.recipe.engine] += 1
        return runner, outputs

    dispatch.run = counted
print(json.dumps([{kind: globals()[kind]() for kind in sys.argv[1:]}, answered]))
