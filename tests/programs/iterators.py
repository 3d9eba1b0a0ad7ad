"""Frees iterators of several kinds, and ends with one alive."""

import os
import sys
import threading
import time

import tensorflow as tf

folder, started, start = sys.argv[1], [], threading.Thread.start
threading.Thread.start = lambda thread: started.append(thread.name) or start(thread)


def aged(dataset):
    iterator = iter(dataset)
    next(iterator)
    time.sleep(0.1)
    return iterator


def numbers():
    try:
        yield from range(9)
    finally:
        print("the generator is closed")


aged(tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec((), tf.int32)))
print("after the generator")
aged(tf.data.Dataset.range(9).cache(f"{folder}/cache"))
print("files of a cache that was cut short:", len(os.listdir(folder)))
aged(tf.data.Dataset.range(9).map(lambda x: tf.numpy_function(abs, [x], tf.int64)))
count = tf.Variable(0)
aged(tf.data.Dataset.range(9).map(lambda _: count.assign_add(1)).prefetch(2))
print("freed on another thread:", started.count("zentf-free"))

# The function keeps the handle, and outlives the object.
iterator = aged(tf.data.Dataset.range(9).map(tf.square).prefetch(2))
handle = iterator._iterator_resource
kinds = {"output_types": [tf.int64], "output_shapes": [()]}
read = tf.function(lambda held=handle: tf.raw_ops.IteratorGetNext(iterator=held, **kinds)[0])
del iterator
time.sleep(0.1)
print([int(read()) for _ in range(3)])
print("freed on another thread:", started.count("zentf-free"), file=sys.stderr)

alive = aged(tf.data.Dataset.range(9).repeat().prefetch(2))
sys.exit(3)
