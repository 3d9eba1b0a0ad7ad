"""The report, its hints, and enable()."""

import json
import os
import re
import signal
import sys
from types import SimpleNamespace

import pytest
from support import run

import zentf_launch
from zentf_launch.runtime.assumptions.precision import FP32, INT8
from zentf_launch.runtime.config import Config
from zentf_launch.runtime.events import NOT_INSTALLED
from zentf_launch.runtime.reporting import program, taped, usage
from zentf_launch.runtime.reporting.findings import report
from zentf_launch.runtime.reporting.gauge import Gauge
from zentf_launch.runtime.selection.dispatch import Runner
from zentf_launch.runtime.selection.verdicts import Recipe

OWN_CALL = """
import os, signal, sys, time, keras, numpy as np
class Mine(keras.Model):
    def call(self, x):
        time.sleep(0.1)
        return x + 1
model = Mine(name="mine")
for _ in range(14):
    model(np.ones((1, 2), "f"))
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM),
    ],
    ids=["exit", "exception", "term"],
)
def test_the_report_survives_and_names_the_users_call(tmp_path, ending, status):
    (tmp_path / "own.py").write_text(f"{OWN_CALL}print(os.getpid(), flush=True)\n{ending}")
    done = run("zentf-run", "-v", "--report", "%p.json", "own.py", cwd=tmp_path, status=None)
    found = json.loads((tmp_path / f"{done.stdout.strip()}.json").read_text())
    (row,), (hint,) = found["calls"], found["hints"]
    assert (done.returncode, found["format"], row["count"], row["kind"]) == (status, 1, 14, "model")
    assert (row["where"], row["engine"]) == (f"{tmp_path}/own.py:9", "tensorflow")
    assert "Mine.call" in row["reason"]
    assert "--trace-models all" in hint
    assert "own.py:9  14" in done.stderr


def test_all_traces_the_users_call_and_amp_says_if_it_reached_nothing():
    code = OWN_CALL.replace("time.sleep(0.1)", "print('python')") + "model(np.ones((1, 2), 'f'))"
    options = "--trace-models", "all", "--force-amp"
    done = run(
        "zentf-run", *options, "-c", code.replace("14", "50"), env={"ZENTF_LAUNCH_PATIENCE": "0"}
    )
    assert 1 < done.stdout.count("python") < 8
    assert "--amp: nothing ran in bf16" in done.stderr


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path):
    done = run("zentf-run", "--report", tmp_path / "no/r.json", "-c", "print(1)", status=2)
    assert (done.stdout, "a folder that exists" in done.stderr) == ("", True)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(usage, "perf_counter", lambda: clock.now)
    usage.sites.clear()
    clock = SimpleNamespace(now=0.0)
    found = usage.site("fit", "<b>\x1b[2J")
    found.attach(usage.Standing())
    found.count, found.clock = 9, clock
    yield found
    usage.sites.clear()


WAITS = """
import time, keras, tensorflow as tf
def slow(x):
    return tf.ensure_shape(tf.numpy_function(lambda y: time.sleep(0.004) or y, [x], "float32"), [1])
rows = tf.data.Dataset.from_tensor_slices(tf.ones((400, 1))).map(slow).map(lambda x: (x, x))
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(rows.batch(40), epochs=2, verbose=0)
"""


def test_a_fit_that_waits_is_told_which_stage_is_slow(tmp_path):
    (program := tmp_path / "waits.py").write_text(WAITS)
    run(
        "zentf-run", "--report", tmp_path / "r.json", program, env={"ZENTF_LAUNCH_PATIENCE": "0.05"}
    )
    found = json.loads((tmp_path / "r.json").read_text())
    (row,) = (each for each in found["calls"] if each["kind"] == "dataset")
    assert "its Map stage (waits.py:3) runs Python" in row["reason"]
    assert found["program"]["waiting_seconds"] >= 1


def test_a_rows_precision_is_the_one_that_gave_most_answers():
    standing = usage.Standing()
    for precision, calls in ((INT8, 1000), (FP32, 30)):
        runner = Runner(Recipe("openvino", precision), len)
        for _ in range(calls):
            standing.add(runner, 0.001)
    assert (standing.precision, standing.engine_and_precision()) == ("fp32", ("openvino", "int8"))


@pytest.mark.parametrize(
    ("facts", "note", "hint"),
    [
        ({"seconds_waiting": 0.6}, "", "s for its input"),
        ({"seconds_tracing": 1, "traces": 9}, "", "input_signature"),
        ({"mostly_matmuls": True}, "", "--amp"),
        ({}, f"not on openvino: {NOT_INSTALLED}", "pip install openvino"),
        ({}, "not on xla: XLA lacks Unique (a.py:7)", "Unique (a.py:7); replace"),
    ],
)
@pytest.mark.parametrize("seconds", [0.1, 5])
def test_a_hint_comes_only_where_the_time_is_worth_it(site, facts, note, hint, seconds):
    (outcome,) = site.standings
    site.seconds = outcome.seconds = seconds
    outcome.note("refused", note)
    for name, value in facts.items():
        value *= seconds if name.startswith("seconds") else 1
        setattr(site if hasattr(site, name) else outcome, name, value)
    found = report(Config(fast_bf16=True))
    assert [hint in each for each in found.hints] == [True] * (seconds > 1)
    assert found.calls[0].speedup is None
    assert "\x1b" not in repr(found)
    assert "<b>" not in found._repr_html_()


def test_a_gain_is_measured_on_a_hundredth_of_the_time(site):
    def call():
        site.clock.now += 0.01 if usage.here.plain else 0.002
        return usage.here.plain

    site.kind = "predict"
    plain = sum(site.run(call, shapes=()) for _ in range(20_000))
    assert site.speed_up() == pytest.approx(5, rel=0.01)
    assert 0 < plain * 0.01 < 0.01 * site.seconds


def test_a_gain_counts_the_wait_and_the_trace(site):
    def call(seconds):
        site.clock.now += 0.1 if usage.here.plain else seconds

    site.count = 0
    for seconds in [1, *[0.1] * 4, 0, 0, 0, 2, *[0.01] * 80]:
        site.run(call, seconds, shapes=())
    assert site.speed_up() == pytest.approx((1 + 85 * 0.1) / (1 + 2.4 + 0.8))


def test_a_few_calls_never_run_plain_and_get_no_gain(site):
    site.count = 0
    assert not any(site.run(lambda: usage.here.plain, shapes=()) for _ in range(5))
    assert site.speed_up() is None


def test_no_call_runs_plain_while_a_build_would_slow_it(site, monkeypatch):
    monkeypatch.setattr(usage.runtime, "build_thread", SimpleNamespace(busy=True))
    assert not any(site.run(lambda: usage.here.plain, shapes=()) for _ in range(50))


@pytest.fixture
def process(site, monkeypatch):
    """The program's figures, on the site's clock."""
    for module in (program, taped):
        monkeypatch.setattr(module, "perf_counter", usage.perf_counter)
    monkeypatch.setattr(program._Process, "began", 0.0)
    monkeypatch.setattr(usage.Site, "measuring", True)
    return program.program


def test_the_programs_gain_counts_what_no_row_covers_and_nested_rows_once(site, process):
    def inner():
        site.clock.now += 0.1 if usage.here.plain else 0.01

    part = usage.site("layer", "part")
    site.clock.now += 10
    for _ in range(1000):
        site.run(lambda: part.run(inner, shapes=()), shapes=())
    found = process()
    assert found.covered_seconds == pytest.approx(found.seconds - 10)
    assert found.speedup == pytest.approx((10 + 100) / (10 + 10), rel=0.03)


def test_large_and_small_calls_in_turn_each_count_for_their_own_size(site, process):
    def call(ours, plain):
        site.clock.now += plain if usage.here.plain else ours

    site.clock.now += 5
    for _ in range(8):
        site.run(call, 0.004, 0.05, shapes="small")
        site.run(call, 0.03, 0.4, shapes="large")
    assert process().speedup == pytest.approx((5 + 8 * 0.45) / (5 + 8 * 0.034), rel=0.05)


def test_calls_whose_shapes_never_return_still_count_for_the_program(site, process):
    def call():
        site.clock.now += 0.1 if usage.here.plain else 0.05

    for shapes in range(100):
        site.run(call, shapes=shapes)
    assert site.speed_up() is None
    assert process().speedup == pytest.approx(2, rel=0.05)


def test_a_loops_first_step_is_never_compared_as_it_may_be_a_new_models_trace(site):
    def fit():
        for step in range(30):
            site.end_step()
            site.begin_step(())
            site.clock.now += 1 if step == 0 else 0.03 if usage.here.plain else 0.01
        site.end_step()

    for _ in range(6):
        site.run(fit)
    ours, plain = site.gauge.compared()
    assert plain / ours == pytest.approx(3)


def test_a_tape_is_compared_together_with_its_gradients(site, process, monkeypatch):
    def work(*tape):
        site.clock.now += 0.05 if usage.here.plain else 0.01

    monkeypatch.setattr(taped, "gauge", Gauge())
    monkeypatch.setattr(program, "gauges", [taped.gauge])
    monkeypatch.setattr(usage.runtime, "is_on", True)
    enter, leave, gradient = taped.entering(id), taped.leaving(id), taped.differentiating(work)
    for _ in range(1000):
        enter(None), site.run(work, shapes=()), leave(None), gradient(None)
        assert not usage.here.plain
    assert process().speedup == pytest.approx(5, rel=0.03)


def test_a_row_with_no_plain_calls_counts_what_its_race_showed(site, process):
    (outcome,) = site.standings
    site.run(setattr, site.clock, "now", 10)
    outcome.seconds = 4
    outcome.start_afresh(3)
    outcome.seconds = 10
    assert process().speedup == pytest.approx((4 + 6 * 3) / 10)


EAGER_PACKAGE = """
import keras, time, tensorflow as tf
def simulate(seconds):
    x, end = tf.ones((500, 500)), time.monotonic() + seconds
    while time.monotonic() < end:
        x = tf.tanh(x)
def fit():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(tf.ones((4, 2)), tf.ones((4, 1)), verbose=0)
"""


def test_the_report_says_where_the_rest_went_and_whose_code_it_was(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "physics.py").write_text(EAGER_PACKAGE)
    lines = "import physics, threading, time", "physics.simulate(4)", "physics.fit()"
    more = "time.sleep(1)", "print(*(x.name for x in threading.enumerate()))"
    (tmp_path / "run.py").write_text("\n".join(lines + more))
    options, env = ("-v", "--report", "r.json"), {"PYTHONPATH": str(folder)}
    done = run("zentf-run", *options, "run.py", cwd=tmp_path, env=env)
    found = json.loads((tmp_path / "r.json").read_text())
    whole, (row,) = found["program"], found["calls"]
    assert (row["where"], row["package"]) == (f"{tmp_path}/run.py:3", "physics")
    assert (whole["covered_seconds"], done.stdout) == (row["seconds"], "MainThread\n")
    assert sum(whole["rest"].values()) + row["seconds"] == pytest.approx(whole["seconds"], abs=0.1)
    assert all(whole["rest"][part] > 0 for part in ("start_up", "eager_ops", "other_python"))
    assert (
        whole["eager_line"].items()
        > {"where": f"{tmp_path}/run.py:2", "package": "physics"}.items()
    )
    assert done.stderr.index("program: ") < done.stderr.index("run.py:3 via physics")


UNTRACEABLE = """
import time, keras, tensorflow as tf
def step(x):
    for _ in range(50):
        x = tf.sin(x)
    print(end="")
def write(writer=tf.io.TFRecordWriter("records")):
    writer.write(b"x" * 99)
layer, rows = keras.layers.Normalization(), tf.data.Dataset.from_tensors([[1.0]]).repeat(500)
for work in (lambda: step(tf.ones(1)), write, lambda: layer.adapt(rows)):
    end = time.monotonic() + 2.5
    while time.monotonic() < end:
        work()
"""


def test_a_refused_function_is_named_with_its_line_and_no_hint_asks_the_impossible(tmp_path):
    (tmp_path / "run.py").write_text(UNTRACEABLE)
    run("zentf-run", "--report", "r.json", "run.py", cwd=tmp_path)
    (hint,) = json.loads((tmp_path / "r.json").read_text())["hints"]
    assert re.search(r"callable at step, .*run.py:6: it calls `print`.* would save up to", hint)


def test_a_fit_compares_its_steps_and_counts_the_rest_on_both_sides(site):
    def fit():
        site.clock.now += 1
        site.seconds_spared = 0.5
        for _ in range(105):
            site.begin_step(())
            site.clock.now += 0.04 if usage.here.plain else 0.01
            site.end_step()

    site.run(fit)
    assert site.speed_up() == pytest.approx((1.01 + 0.5 + 4) / (1.01 + 1))
    assert not usage.here.plain


def test_looking_at_a_busy_stack_neither_stops_the_program_nor_changes_the_collector():
    code = """
import gc, sys, threading, time
from zentf_launch.runtime.reporting.sampler import stack_of
class Garbage:
    def __init__(self):
        self.cycle, self.local = self, threading.local()
    def __del__(self):
        time.sleep(0)
def recurse(depth):
    return recurse(depth - 1) if depth else gc.isenabled()
def look(main=threading.get_ident()):
    for turn in range(4000):
        gc.set_threshold(1 + turn % 12)
        Garbage()
        names.add([frame.f_code.co_name for frame in stack_of(main)][-1])
sys.setswitchinterval(1e-5)
names, states, looker = set(), set(), threading.Thread(target=look)
looker.start()
while looker.is_alive():
    states.add(recurse(30))
gc.disable()
print(names, states, len(stack_of(threading.get_ident())) > 0, gc.isenabled())
"""
    done = run(sys.executable, "-c", code, timeout=120)
    assert done.stdout.endswith("{True} True False\n") and "<module>" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engin": "auto"}, "did you mean engine"),
        ({"jit": 7}, "auto, on, off"),
        ({"instances": 2}, "zentf-run"),
    ],
)
def test_enable_refuses_bad_options(options, message):
    with pytest.raises(zentf_launch.LaunchError, match=message):
        zentf_launch.enable(**options)
    assert "runtime is off" in zentf_launch.report()["hints"][0]


MODEL = """
import keras, numpy as np
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
for _ in range(200):
    model.predict(np.ones((1, 4)), verbose=0)
"""


def test_enable_before_the_import_sets_the_variables():
    code = "import os, zentf_launch as z; z.enable(threads=1); z.enable()"
    shown = "print(os.environ['TF_NUM_INTRAOP_THREADS'], z.report().calls[0].count)"
    done = run(sys.executable, "-c", f"{code}{MODEL}{shown}")
    assert done.stdout == "1 200\n"
    assert done.stderr.count("too late for the allocator;") == 1


@pytest.mark.parametrize("launched", [False, True])
def test_a_notebook(tmp_path, launched):
    """The kernel is a child of the process that zentf-run starts, as under `jupyter lab`."""
    cells = [
        "import tensorflow, keras, zentf_launch",
        "zentf_launch.enable(jit='off'); zentf_launch.enable()",
        MODEL + "tensorflow.function(lambda: __import__('time').sleep(0.6) or 1)()",
        "zentf_launch.report()",
    ]
    client = f"""
import json, sys
from jupyter_client.manager import KernelManager
manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel()
client, seen = manager.client(), []
try:
    client.wait_for_ready(100)
    for cell in {cells!r}:
        client.execute_interactive(cell, output_hook=lambda m: seen.append(m["content"]))
finally:
    manager.shutdown_kernel(now=True)
print(json.dumps(seen, default=str))
"""
    env = {"IPYTHONDIR": str(tmp_path), "JUPYTER_DATA_DIR": os.fspath(tmp_path)}
    done = run("zentf-run" if launched else sys.executable, "-c", client, cwd=tmp_path, env=env)
    seen = json.loads(done.stdout.splitlines()[-1])
    assert [each for each in seen if "traceback" in each] == []
    said = "".join(each.get("text", "") for each in seen)
    assert ("too late for jit" if launched else "too late for the backend, threads") in said
    (html,) = (each["data"]["text/html"] for each in seen if "text/html" in each.get("data", {}))
    assert "<td>200</td>" in html
    assert "<td>&lt;lambda&gt;</td>" in html
