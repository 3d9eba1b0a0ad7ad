"""AutoGraph's conversions in the store: the same behaviour, without the work."""

import json

import pytest
from support import run

from zentf_launch.store import Entry, Store

PROGRAM = """
import sys, tensorflow as tf
from tensorflow.python.autograph.impl.api import PyToTF
converted, convert = [], PyToTF.transform_ast
PyToTF.transform_ast = lambda *args: converted.append(args[2].info.name) or convert(*args)
if "clash" in sys.argv:
    retval_ = 100
def scaled(factor):
    return lambda x, by=factor: x * by + globals().get("retval_", 0)
def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += STEP
    return scaled(2)(steps) + scaled(3)(steps)
def broken(x):
    if x > 0:
        x = x + tf.ones(2)
    return x
print(int(tf.function(collatz)(tf.constant(27))))
try:
    tf.function(broken)(tf.constant(1))
except TypeError as error:
    print(repr(str(error)))
print(len(converted))
"""


@pytest.fixture
def job(tmp_path):
    def job(*args, step=1, cache=tmp_path / "store"):
        (script := tmp_path / "job.py").write_text(PROGRAM.replace("STEP", str(step)))
        answer, error, count = run("zentf-run", "--cache", cache, script, *args).stdout.splitlines()
        return int(answer), error, int(count)

    return job


def test_a_second_run_converts_nothing_until_the_source_or_its_names_change(job):
    answer, error, count = job()
    assert (answer, count) == (555, 3)
    assert "line 18, in broken  *\\n        x = x + tf.ones(2)" in error
    assert job() == (555, error, 0)
    assert job("clash") == (755, error, 3)
    assert job(step=2) == (1110, error, 3)


def test_nonsense_and_a_folder_that_others_can_write_give_a_cold_run(job, tmp_path):
    first, store = job(), tmp_path / "store"
    store.chmod(0o777)
    assert job() == first
    store.chmod(0o700)
    (file,) = (store / "conversions").rglob("*.zentf")
    parts, value = json.loads(file.read_bytes().partition(b"\n")[2])
    nonsense = {key: ["name", "def (", []] for key in value}
    Store(str(store)).put("conversions", file.parent.name, Entry(parts, nonsense))
    assert job() == first
