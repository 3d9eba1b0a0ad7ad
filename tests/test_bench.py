import csv
import io
import json
import random
import signal
import subprocess
import sys

import psutil
import pytest
from rich.console import Console
from support import BIN, PROGRAMS, eventually, is_gone, needs_two_cores, plan_for, run

from zentf_launch import Request
from zentf_launch.bench import report
from zentf_launch.bench.cases import Case
from zentf_launch.bench.contenders import Contender
from zentf_launch.bench.results import Measurement
from zentf_launch.bench.scripts import same_text
from zentf_launch.bench.statistics import compare
from zentf_launch.cli.arguments import make_testbed
from zentf_launch.cli.bench import _contenders


def comparison(seed, slowdown):
    """The machine's speed drifts by 30% between rounds, and by 8% within one."""
    rng = random.Random(seed)
    drift = [rng.lognormvariate(0, 0.3) for _ in range(10)]
    return compare(
        *(
            [each * factor * rng.lognormvariate(0, 0.08) for each in drift]
            for factor in (1, slowdown)
        )
    )


def test_equal_contenders_show_no_difference():
    assert sum(comparison(seed, 1).verdict != "no clear difference" for seed in range(400)) <= 20


def test_a_planted_slowdown_is_found():
    found = [comparison(seed, 1.4) for seed in range(100)]
    assert all(each.verdict == "slower" for each in found)
    assert sum(each.low <= 1 / 1.4 <= each.high for each in found) >= 95


def test_too_few_rounds_prove_nothing():
    assert compare([2] * 5, [1] * 5).verdict == "no clear difference"


@pytest.mark.parametrize(
    ("found", "same"),
    [
        ("loss 0.50001 label 1000", True),
        ("loss 0.6 label 1000", False),
        ("loss 0.5 label 1001", False),
        ("loss nan label 1000", False),
    ],
)
def test_printed_answers_are_compared_to_rounding(found, same):
    assert same_text("loss 0.5 label 1000", found, 2e-3) is same


def test_a_users_text_stays_text():
    result = Measurement(Case("=[/b],x"), Contender("plain", plan_for()), samples=[1], rounds=[1])
    rows, text = [result.row(result)], io.StringIO()
    report.write_csv(text, rows, {})
    assert next(csv.DictReader(io.StringIO(text.getvalue())))["model"] == "'=[/b],x"
    console = Console(file=io.StringIO(), width=120)
    report.draw(console, rows, "")
    assert "=[/b],x" in console.file.getvalue()


def test_names_stay_whole_in_a_terminal_of_80_columns():
    plain, ours = (
        Measurement(
            Case("mobilenetv2", 8), Contender(name, plan_for()), items=8, first_seconds=11.5
        )
        for name in ("plain", "amd-threads")
    )
    for result, seconds in ((plain, 2.222), (ours, 0.111)):
        result.samples = result.rounds = [seconds] * 6
        result.peak_bytes = 1_006_000_000
    console = Console(file=io.StringIO(), width=80)
    report.draw(console, [plain.row(plain), ours.row(plain)], "")
    for text in ("mobilenetv2", "batch 8", "  amd-threads  ", "20.02 (20.02-20.02)"):
        assert text in console.file.getvalue()


def statuses(*words):
    shown = json.loads(run("zentf-bench", "--json", "--quick", "--rounds", "1", *words).stdout)
    assert (
        shown["format"],
        bool(shown["machine"]["cpu"]),
        bool(shown["versions"]["tensorflow"]),
    ) == (1, True, True)
    assert all((row["ratio"] is None) == (row["status"] != "ok") for row in shown["results"])
    return [(row["contender"], row["status"]) for row in shown["results"]]


@pytest.mark.full
def test_amds_settings_are_wrong_on_training(plugin_python):
    found = statuses(
        "--python", plugin_python, "--contenders", "amd-threads", "--batch", "16", "train_mlp"
    )
    assert found == [("plain", "ok"), ("launcher", "ok"), ("amd-threads", "wrong")]


@needs_two_cores
def test_a_script_that_crashes_hangs_or_differs_is_a_row(tmp_path):
    (script := tmp_path / "job.py").write_text("""
import os, sys, time
hook = os.environ.get("ZENTF_LAUNCH_RUNTIME", "")
if '"frozen_weights":true' in hook: sys.exit("no")
if '"amp":"' in hook: time.sleep(100)
print(sys.argv[1], "ZENTF_INSTANCE" in os.environ)
""")
    found = statuses(
        "--contenders", "frozen,force-amp", "--instances", "2", "--timeout", "5", script, "--", "x"
    )
    assert [status for _, status in found] == ["ok", "ok", "crash", "timeout", "wrong"]


@pytest.mark.full
def test_model_files_of_each_kind(tmp_path):
    run(sys.executable, PROGRAMS / "model_files.py", tmp_path)
    assert statuses(tmp_path / "saved", "--input-shape", "2x5x8") == [
        ("plain", "ok"),
        ("launcher", "ok"),
    ]


@pytest.mark.parametrize("name", ["broken.keras", "model.onnx"])
def test_a_bad_model_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("junk")
    done = run("zentf-bench", tmp_path / name, status=2)
    assert [name in line for line in done.stderr.splitlines()] == [True]


def test_ctrl_c_leaves_no_process():
    with subprocess.Popen([BIN / "zentf-bench", "--quick", "mlp"]) as bench:

        def once_one_is_stopped():
            children = psutil.Process(bench.pid).children(recursive=True)
            return any(child.status() == psutil.STATUS_STOPPED for child in children) and children

        children = eventually(once_one_is_stopped, 120)
        bench.send_signal(signal.SIGINT)
        assert bench.wait(30) == 130
    eventually(lambda: all(is_gone(child.pid) for child in children))


def test_warm_up_outlasts_the_race_with_xla():
    code = """
import sys
from zentf_launch.models.benchmarks import worker
worker._PATIENCE = 1000
session = worker.Session()
session.load(openvino=False, model="mlp", batch=1)
session.warm(0.1)
print(*sys.modules["_zentf_launch.runtime.events"].log)
"""
    assert "times the speed of" in run("zentf-run", "-v", "-c", code).stdout


def test_pytorch_contends_only_for_the_fits_that_every_back_end_can_run():
    testbed = make_testbed(Request(no_table=True), True)
    heavy, other = (
        _contenders(Case(name, 32), ["plain", "torch"], testbed, None)
        for name in ("fit_residual", "fit_cnn")
    )
    assert [each.plan.instances[0].env.get("KERAS_BACKEND") for each in heavy] == [None, "torch"]
    assert [each.name for each in other] == ["plain"]


def test_a_script_is_compared_by_the_time_that_it_prints(tmp_path):
    (script := tmp_path / "job.py").write_text("""
import os
hooked = "kernels" in os.environ.get("ZENTF_LAUNCH_RUNTIME", "")
print("took", 2 if hooked else 6, "and found", 1.01 if hooked else 1.0)
""")
    options = "--rounds", "1", "--check", r"found (\S+)", script
    done = run("zentf-bench", "--json", "--time", r"took (\S+)", "--tolerance", "0.02", *options)
    plain, ours = json.loads(done.stdout)["results"]
    assert (plain["p50_ms"], ours["ratio"]) == (6000, 3)
    assert statuses("--time", r"took (\S+)", *options)[1] == ("launcher", "wrong")
    missed = json.loads(run("zentf-bench", "--json", "--time", "(and)", *options).stdout)
    assert "--time captures no positive number" in missed["results"][0]["detail"]
    assert "is for scripts" in run("zentf-bench", "--time", "x", "mlp", status=2).stderr


@pytest.mark.full
def test_a_program_of_the_suite_runs_by_name():
    done = run("zentf-bench", "--json", "--rounds", "1", "loops", "--", "eager", "100")
    for row in json.loads(done.stdout)["results"]:
        assert (row["variant"], row["status"], row["detail"]) == ("eager 100", "ok", "")
