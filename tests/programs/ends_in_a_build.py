"""Ends during a build that would go on for ever. Usage: ends_in_a_build.py exit|ctrl-c FILE"""

import atexit
import ctypes
import importlib
import signal
import sys
import threading

import tensorflow as tf

target = importlib.import_module("_zentf_launch.runtime.selection.function").FunctionTarget
build, is_building = target.build, threading.Event()


def build_again_and_again(*args):
    while True:
        build(*args)
        is_building.set()


target.build = build_again_and_again
weights = [tf.Variable(tf.eye(200) + at) for at in range(20)]


@tf.function
def deep(x):
    for each in weights:
        x = tf.tanh(x @ each)
    return x


while not is_building.is_set():
    deep(tf.ones((1, 200)))
unclosed = open(sys.argv[2], "w")  # noqa: SIM115
unclosed.write("kept")
ctypes.CDLL(None).puts(b"from C")
atexit.register(print, "left while building", flush=True)
if sys.argv[1] == "ctrl-c":
    signal.raise_signal(signal.SIGINT)
sys.exit(7)
