"""Prints the weights and random draws that a program sees around loading. Argument: a Keras.

On stderr it says, for each case, how many initial values waited and how many were computed.
"""

import copy
import gc
import importlib
import os
import pickle
import random
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
layers, initializers, X = keras.layers, keras.initializers, np.ones((2, 300), "float32")
counts = {"waited": 0, "computed": 0}
if hook := sys.modules.get("_zentf_launch.runtime.process.initial_values"):

    def postpone(variable, compute, original=hook.postpone):
        def counted():
            counts["computed"] += 1
            return compute()

        counts["waited"] += 1
        original(variable, counted)

    hook.postpone = postpone


def digest(*values):
    return [zlib.crc32(np.asarray(each).tobytes()) for each in tf.nest.flatten(values)]


def dense(initializer="glorot_uniform"):
    (layer := layers.Dense(300, kernel_initializer=initializer)).build((None, 300))
    return layer


def network():
    kinds = "he_normal", "random_normal", "truncated_normal", "random_uniform"
    hidden = [layers.Dense(300, kernel_initializer=kind) for kind in kinds]
    return keras.Sequential([keras.Input((300,)), *hidden])


def overwritten():
    (layer := dense()).set_weights([np.ones((300, 300)), np.ones(300)])
    return digest(layer.get_weights())


def loaded():
    return digest(keras.models.load_model("saved.keras").get_weights())


def loaded_in_part():
    (model := network()).layers[1].set_weights([np.ones((300, 300)), np.ones(300)])
    return digest(model.get_weights())


def assigned_wrongly():
    found, kernel = [], dense().kernel
    for value in (np.ones((3, 300), "float32"), np.full((300, 300), "x"), kernel):
        try:
            kernel.assign(value)
        except (ValueError, TypeError) as error:
            found.append(type(error).__name__)
    return found, digest(kernel)


def added_to():
    (kernel := dense().kernel).assign_add(tf.ones((300, 300)))
    return digest(kernel)


def copied():
    return digest(copy.deepcopy(dense().kernel), pickle.loads(pickle.dumps(dense().kernel)))


def captured():
    layer = dense()
    return digest(tf.function(lambda: layer.kernel + 0)())


def assigned_in_a_function_that_never_runs():
    layer, ones = dense(), tf.ones((300, 300))
    tf.function(lambda: layer.kernel.assign(ones)).get_concrete_function()
    return digest(layer.kernel)


def read_by_threads():
    kernel = dense().kernel
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(digest, [kernel] * 8))


def read_in_a_child():
    kernel, (reader, writer) = dense().kernel, os.pipe()
    if not (child := os.fork()):
        os.write(writer, str(digest(kernel.numpy())).encode())
        os._exit(0)
    os.waitpid(child, 0)
    return os.read(reader, 100)


def initialiser_used_again_and_changed():
    initializer = initializers.RandomNormal()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first, second = dense(initializer), dense(initializer)
        initializer.stddev = 5.0
        return digest(first.kernel, second.kernel), [str(x.message) for x in caught]


def own_initialiser():
    class Noted(initializers.RandomNormal):
        def __call__(self, shape, dtype=None):
            print("asked for", tuple(shape))
            return super().__call__(shape, dtype)

    return digest(dense(Noted()).kernel)


def under_a_creator():
    def creator(make, **given):
        value = given["initial_value"]
        print(digest(value() if callable(value) else value))
        return make(**given)

    with tf.variable_creator_scope(creator):
        return digest(dense(initializers.GlorotUniform(1)).kernel)


def called_until_traced():
    layer = dense()
    return [round(float(tf.reduce_sum(layer(X))), 2) for _ in range(4)]


keras.utils.set_random_seed(0)
network().save("saved.keras")
for case in (
    *(overwritten, loaded, loaded_in_part, assigned_wrongly, added_to, copied, captured),
    *(assigned_in_a_function_that_never_runs, read_by_threads, read_in_a_child),
    *(initialiser_used_again_and_changed, own_initialiser, under_a_creator, called_until_traced),
):
    gc.collect()
    counts.update(waited=0, computed=0)
    print(case.__name__, case(), random.random(), np.random.random(), float(tf.random.uniform(())))
    print(case.__name__, *counts.values(), file=sys.stderr)
