"""Ends processes at random moments, and prints what each left. Usage: endings.py FOLDER FIRST COUNT

The output must be the same under `python`. Each process is forked before TensorFlow has run, which
spares it the import, and then goes through Python's whole exit.
"""

import atexit
import ctypes
import itertools
import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import keras
import tensorflow as tf

WAYS = ("return", "exit", "raise", "ctrl-c", "handled", "terminated")
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p


class SavedWhenFreed:
    """Its finaliser needs this module's globals, and TensorFlow."""

    def __init__(self):
        self.file, self.count = open("finaliser", "w"), tf.Variable(0)  # noqa: SIM115
        self.count.assign_add(1)

    def __del__(self):
        self.file.write(json.dumps("saved"))
        self.file.close()


def network():
    layers = [keras.layers.Dense(96, "tanh") for _ in range(12)]
    return keras.Sequential([keras.Input([16]), *layers])


def inferring():
    return tf.function(network())


def training():
    model, optimizer = network(), keras.optimizers.Adam()

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x) ** 2)
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    return step


def run_and_end(way, work, seconds):
    global batches, saved, unclosed
    atexit.register(lambda: Path("handler").write_text("ran"))
    # Only the C library's own exit flushes this stream.
    libc.fputs(b"flushed", ctypes.c_void_p(libc.fopen(b"stream", b"w")))
    saved, unclosed = SavedWhenFreed(), open("unclosed", "w")  # noqa: SIM115
    unclosed.write("kept")
    if way == "handled":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
    rows = tf.data.Dataset.from_tensors(tf.ones((8, 16))).repeat()
    batches, step = iter(rows.map(tf.sin, tf.data.AUTOTUNE).prefetch(2)), work()
    step(next(batches))
    if is_signalled := way in WAYS[3:]:
        number = signal.SIGINT if way == "ctrl-c" else signal.SIGTERM
        threading.Timer(seconds, os.kill, [os.getpid(), number]).start()
    end = time.monotonic() + seconds
    Path("..", "ended").write_text(str(end))
    # A signal that arrives in a finaliser is lost, under `python` too, so it is sent again.
    for late in itertools.count(1):
        while time.monotonic() < end + 3 * late * is_signalled:
            step(next(batches))
        if not is_signalled:
            break
        signal.raise_signal(number)
    if way == "raise":
        raise LookupError("the program's own")
    if way == "exit":
        sys.exit(7)


top, first, count = Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:4])
for seed in range(first, first + count):
    choices, way = random.Random(seed), WAYS[seed % len(WAYS)]
    (folder := top / str(seed)).mkdir()
    if not (child := os.fork()):
        os.chdir(folder)
        signal.alarm(120)
        run_and_end(way, choices.choice([inferring, training]), choices.uniform(0, 1.5))
        break
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    seconds = time.monotonic() - float((top / "ended").read_text())
    files = {each.name: each.read_text() for each in sorted(folder.iterdir())}
    print(seed, way, status, files, flush=True)
    print(f"{way} took {seconds:.2f} s", file=sys.stderr)
