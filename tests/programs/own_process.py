"""Prints what a program can see of its own process. It must be the same under `python`."""

import atexit
import contextlib
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time


def dropped_locals_are_freed():
    file = open("dropped", "w")  # noqa: SIM115
    file.write("flushed")
    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(target=os.getpid)
    process.start()
    del file, writer
    process.join()
    with open("dropped") as file:
        return file.read(), reader.poll(0)


def a_chained_signal_survives_steps():
    weight, handled = tf.Variable(tf.eye(16)), []

    @tf.function
    def step(batches):
        x = next(batches)
        with tf.GradientTape() as tape:
            for _ in range(12):
                x = tf.tanh(x @ weight)
            loss = tf.reduce_mean(x**2)
        weight.assign_sub(1e-3 * tape.gradient(loss, weight))

    with tempfile.TemporaryFile() as dump:
        signal.signal(signal.SIGUSR1, lambda *_: handled.append(True))
        faulthandler.register(signal.SIGUSR1, dump, chain=True)
        batches = iter(tf.data.Dataset.from_tensors(tf.ones((8, 16))).repeat())
        for _ in range(400):
            step(batches)
        signal.raise_signal(signal.SIGUSR1)
        faulthandler.unregister(signal.SIGUSR1)
        return handled, dump.tell() > 0


def a_pipeline_ends_with_its_loop():
    seen, matrix = tf.Variable(0), tf.fill([600, 600], 1 / 600)

    def count(index):
        x = tf.tanh(tf.tanh((matrix + tf.cast(index, tf.float32)) @ matrix) @ matrix) @ matrix
        return seen.assign_add(tf.cast(x[0, 0] > -2, tf.int32))

    for step, _ in enumerate(tf.data.Dataset.range(1000).map(count).prefetch(64)):
        if step == 5:
            break
    seen.assign(0)
    time.sleep(0.3)
    return int(seen)


def settings_of_the_process():
    threads = map(int, os.listdir("/proc/self/task"))
    classes = set()
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            classes.add((os.sched_getscheduler(thread), os.getpriority(os.PRIO_PROCESS, thread)))
    handlers = [callable(signal.getsignal(each)) for each in sorted(signal.valid_signals())]
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    return classes, handlers, collector, sys.getswitchinterval(), sys.gettrace(), sorted(globals())


if __name__ == "__main__":
    # This handler is older than any that TensorFlow or the hook registers, and so runs later.
    atexit.register(lambda: tf.summary.write("written_at_exit", 0.5, step=2))
    import tensorflow as tf

    print(dropped_locals_are_freed())
    print(a_chained_signal_survives_steps())
    print(a_pipeline_ends_with_its_loop())
    print(settings_of_the_process())
    tf.summary.create_file_writer("log").set_as_default()
    tf.summary.write("never_flushed", 1.5, step=1)
    if hook := sys.modules.get("_zentf_launch.runtime.state"):
        print("builds:", hook.runtime.build_thread.epoch > 0, file=sys.stderr)
