"""Python's garbage collector walks less at the start, and still does all that a program needs."""

import json
import sys

import pytest
from support import run

STARTUP = """
import atexit, gc, sys, weakref
import helper

class Cycle:
    def __init__(self, name):
        self.name, self.me = name, self
    def __del__(self):
        print("freed", self.name)

gc.set_threshold(900, 11, 12)
early = Cycle("early")

def start():
    local = Cycle("local")
    import keras
    # Keras now leads to these globals, and to the helper's.
    keras.utils.get_custom_objects().update(start=start, write=helper.write)

start()
gc.collect()
del early
gc.collect()
print(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count())
unclosed, last = open("main.txt", "w"), Cycle("last")
unclosed.write("kept")
helper.write()
atexit.register(print, "at exit")
"""


def test_the_collector_is_as_it_was_after_the_import(tmp_path):
    (tmp_path / "main.py").write_text(STARTUP)
    helper = "file = open('helper.txt', 'w')\ndef write(): file.write('kept')"
    (tmp_path / "helper.py").write_text(helper)
    ours = run("zentf-run", "main.py", cwd=tmp_path)
    assert [(tmp_path / name).read_text() for name in ("main.txt", "helper.txt")] == ["kept"] * 2
    plain = run(sys.executable, "main.py", cwd=tmp_path)
    assert (ours.stdout, "freed early" in ours.stdout) == (plain.stdout, True)


def test_a_program_that_pauses_the_collector_keeps_it_paused():
    code = (
        "import gc; gc.disable(); import tensorflow; print(gc.isenabled(), gc.get_freeze_count())"
    )
    assert run("zentf-run", "-c", code).stdout == "False 0\n"


GRAPHS = """
import gc, json, sys, weakref
import numpy as np, tensorflow as tf

class Cycle:
    def __init__(self, size):
        self.me, self.data = self, np.ones(size, "uint8")

def full_collections():
    return gc.get_stats()[2]["collections"]

exec(sys.argv[2])
before, kept, cycles = full_collections(), [], []
for turn in range(40):
    cycles.append(weakref.ref(cycle := Cycle(int(sys.argv[1]))))
    with tf.Graph().as_default():
        for _ in range(20):
            kept.append([[] for _ in range(500)])
            tf.constant(1)
print(json.dumps({
    "collections": full_collections() - before,
    "freed": sum(each() is None for each in cycles),
    "state": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 1000],
}))
"""


def both(garbage_bytes, setting=""):
    commands = ["zentf-run"], [sys.executable]
    return [json.loads(run(*x, "-c", GRAPHS, garbage_bytes, setting).stdout) for x in commands]


@pytest.mark.skipif(
    sys.version_info[:2] > (3, 11), reason="later collectors freeze or count otherwise"
)
def test_full_collections_wait_only_while_little_memory_is_at_stake():
    ours, plain = both(1)
    assert (ours["collections"], plain["collections"] > 1) == (0, True)
    assert ours["state"] == plain["state"]
    # A child inherits this peak, which must not count as room for garbage.
    assert len(b"x" * 1_200_000_000)
    ours, plain = both(20_000_000)
    assert ours["freed"] >= plain["freed"] - 10 > 10


def test_a_program_that_freezes_its_objects_keeps_them_frozen():
    ours, plain = both(1, "gc.freeze()")
    assert ours["state"] == plain["state"] and ours["state"][2]
    assert ours["collections"] > 0
