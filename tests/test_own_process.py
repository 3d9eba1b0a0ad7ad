"""The process is the program's own: it runs and ends as it does under `python`."""

import pytest
from support import AT_ONCE, run, under_both, write_tree


def test_locals_signals_pipelines_and_threads_are_as_under_python(tmp_path):
    done = under_both(tmp_path, "own_process.py")
    assert done.stdout.splitlines()[:3] == ["('flushed', True)", "([True], True)", "0"]
    assert "builds: True" in done.stderr
    events = next(tmp_path.glob("ours/log/*")).read_bytes()
    assert b"never_flushed" in events
    assert b"written_at_exit" in events


@pytest.mark.full
def test_every_way_of_ending_leaves_the_same_status_and_files(tmp_path):
    done = under_both(tmp_path, "endings.py", ".", 0, 6, status=None)
    lines = done.stdout.splitlines()
    assert [int(line.split()[2]) for line in lines] == [0, 7, 1, -2, 5, -15]
    assert all(word in lines[0] for word in ("saved", "ran", "flushed", "kept"))


def test_imports_that_wait_leave_all_of_both_apis_reachable(tmp_path):
    done = under_both(tmp_path, "whole_api.py")
    assert "waited: ['IPython', 'pandas', 'scipy.signal', 'scipy.sparse', 'sklearn']" in done.stderr
    assert "waited still: True" in done.stderr
    assert "keras.wrappers.SKLearnClassifier" in done.stdout


PARTS = """
import sys, owner, keras
print("IPython" in sys.modules, file=sys.stderr)
print(owner.part.VALUE, hasattr(owner, "absent"))
"""


def test_a_part_that_a_waiting_import_would_have_loaded_can_be_named(tmp_path):
    files = {"owner/__init__.py": "", "owner/part.py": "VALUE = 7", "main.py": PARTS}
    write_tree(tmp_path, files | {"IPython/__init__.py": "import owner.part"})
    done = under_both(tmp_path, tmp_path / "main.py")
    assert done.stdout == "7 False\n"
    assert "False" in done.stderr.splitlines()


def test_an_iterator_is_freed_on_another_thread_only_where_that_cannot_be_seen(tmp_path):
    done = under_both(tmp_path, "iterators.py", ".", status=3)
    assert "freed on another thread: 0" in done.stdout
    assert "freed on another thread: 1" in done.stderr


IN_A_BUILD = """
import atexit, ctypes, importlib, signal, sys, threading, tensorflow as tf
target = importlib.import_module("_zentf_launch.runtime.targets.function").FunctionTarget
worker = sys.modules["_zentf_launch.runtime.state"].runtime.build_thread
build, is_building = target.build, threading.Event()

def build_until_the_end(*args):
    while True:
        build(*args)
        is_building.set()
        worker.stop_if_ending()

target.build = build_until_the_end
weights = [tf.Variable(tf.eye(200) + at) for at in range(20)]

@tf.function
def deep(x):
    for each in weights:
        x = tf.tanh(x @ each)
    return x

while not is_building.is_set():
    deep(tf.ones((1, 200)))
unclosed = open(sys.argv[2], "w")
unclosed.write("kept")
ctypes.CDLL(None).puts(b"from C")
atexit.register(print, "left while building", flush=True)
if sys.argv[1] == "ctrl-c":
    signal.raise_signal(signal.SIGINT)
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("engine", "how", "status"), [("--jit=off", "exit", 7), ("--engine=tensorflow", "ctrl-c", -2)]
)
def test_a_program_may_end_during_a_build(tmp_path, engine, how, status):
    (program := tmp_path / "job.py").write_text(IN_A_BUILD)
    done = run("zentf-run", engine, program, how, tmp_path / "unclosed", status=None)
    assert done.returncode == status, done.stderr
    assert sorted(done.stdout.splitlines()) == ["from C", "left while building"]
    assert (tmp_path / "unclosed").read_text() == "kept"


def test_with_no_home_there_is_no_store(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "ZENTF_RUN_CACHE"):
        monkeypatch.delenv(name, raising=False)
    code = "import tensorflow as tf; f = tf.function(tf.tanh); [f(1.0) for _ in range(99)]"
    assert "~" not in run("zentf-run", "--print-env", cwd=tmp_path).stdout
    run("zentf-run", "-c", code, cwd=tmp_path, env=AT_ONCE)
    assert not list(tmp_path.iterdir())
