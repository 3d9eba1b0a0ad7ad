"""AutoGraph's conversions in the store: the same behaviour, without the work."""

import json

import pytest
from support import run

from zentf_launch.shared.store import Store, Stored, digest

PROGRAM = """
import sys, tensorflow as tf; from pathlib import Path
from tensorflow.python.autograph.impl.api import PyToTF
converted, convert = [], PyToTF.transform_ast
PyToTF.transform_ast = lambda *args: converted.append(args[2].info.name) or convert(*args)
if "clash" in sys.argv: retval_ = 100
if "edit" in sys.argv: Path(__file__).write_text(Path(__file__).read_text().replace(*sys.argv[2:]))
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
    """By default the program is a file of an installed package."""

    def job(*args, step=1, folder="site-packages/models"):
        (script := tmp_path / folder / "job.py").parent.mkdir(parents=True, exist_ok=True)
        script.write_text(PROGRAM.replace("STEP", str(step)))
        done = run("zentf-run", "--cache", tmp_path / "store", script, *args)
        answer, error, count = done.stdout.splitlines()
        return int(answer), error, int(count)

    return job


def test_a_second_run_converts_nothing_until_the_source_or_its_names_change(job):
    answer, error, count = job()
    assert (answer, count) == (555, 3)
    assert "line 18, in broken  *\\n        x = x + tf.ones(2)" in error
    assert job() == (555, error, 0)
    assert job("clash") == (755, error, 3)
    assert job(step=2) == (1110, error, 3)


def test_an_edit_during_a_run_does_not_reach_later_runs(job):
    job("edit", "steps += 1", "steps += 3")
    assert job()[0] == 555
    assert job(step=3)[0] == 1665


def test_none_of_the_users_code_is_stored_and_what_was_is_removed(job, tmp_path):
    store = tmp_path / "store"
    assert job(folder="project")[::2] == job(folder="project")[::2] == (555, 3)
    assert not any(b"collatz" in each.read_bytes() for each in store.rglob("*.zentf"))
    (older := store / "conversions" / digest("job.py") / "entry.zentf").parent.mkdir(parents=True)
    older.write_text("collatz")
    Store(str(store)).put("verdicts", "other", Stored({}, 1))
    assert not older.exists()


def test_nonsense_and_a_folder_that_others_can_write_give_a_cold_run(job, tmp_path):
    first, store = job(), tmp_path / "store"
    store.chmod(0o777)
    assert job() == first
    store.chmod(0o700)
    (file,) = (store / "conversions").rglob("*.zentf")
    parts, value = json.loads(file.read_bytes().partition(b"\n")[2])
    nonsense = {key: ["name", "def (", []] for key in value}
    Store(str(store)).put("conversions", file.parent.name, Stored(parts, nonsense))
    assert job() == first
