"""`--int8` as a user meets it. tests/inside has what happens in a running program."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NEWEST, ZEN4, machine, plan_for, run

from zentf_launch.cli import options
from zentf_launch.errors import LaunchError
from zentf_launch.planning.hook import VARIABLE
from zentf_launch.runtime.engines.openvino.rounding import rounded
from zentf_launch.runtime.int8.channels import Channels

pytestmark = pytest.mark.xdist_group("tensorflow")
WITH_OPENVINO = NEWEST._replace(openvino="2026.5.1", packages=("openvino",))


def tolerance_of(plan):
    return json.loads(plan.instances[0].env[VARIABLE])["int8_tolerance"]


@pytest.mark.parametrize(
    ("words", "environ", "tolerance"),
    [
        ("--int8", {}, 0.1),
        ("--precision int8 --int8-tolerance 2e-2", {}, 0.02),
        ("", {"ZENTF_RUN_INT8": "1", "ZENTF_RUN_INT8_TOLERANCE": "0.3"}, 0.3),
        ("--int8", {"ZENTF_RUN_FORCE_AMP": "1"}, 0.1),
        ("--precision fp32", {"ZENTF_RUN_INT8": "1"}, None),
        ("--precision auto", {}, None),
        ("", {}, None),
    ],
)
def test_it_is_on_only_when_asked_for(words, environ, tolerance):
    plan = plan_for(machine(ZEN4), WITH_OPENVINO, **options.parse(words.split(), environ)[0])
    assert (tolerance_of(plan), plan.warnings) == (tolerance, ())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--int8 --amp", "contradicts"),
        ("--int8 --force-amp", "contradicts"),
        ("--int8 --engine tensorflow", "forbids"),
        *((f"--int8-tolerance={text}", "above 0") for text in ("0", "-1", "5", "nan", "5%", "")),
    ],
)
def test_bad_options_are_refused(words, message):
    with pytest.raises(LaunchError, match=message):
        plan_for(stack=WITH_OPENVINO, **options.parse(words.split(), {})[0])


def test_without_openvino_the_program_runs_and_is_told_what_to_install(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    done = run("zentf-run", "--int8", "--python", tmp_path / "bin/python", "-c", "print(1)")
    assert done.stdout == "1\n"
    assert "--int8 needs OpenVINO, which is not installed, so this runs in fp32" in done.stderr
    assert "pip install openvino" in done.stderr


@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from([1, 9]), st.floats(1e-6, 1e6))
def test_rounded_weights_are_close_and_their_pairs_cannot_saturate(seed, inputs, window, scale):
    weights = (scale * np.random.default_rng(seed).standard_normal((3, inputs, window))).astype("f")
    integers, scales = rounded(weights, saturates=True)
    assert (np.abs(integers * scales - weights) <= scales * (0.501 if window == 1 else 1.001)).all()
    pairs = integers[:, 0 : inputs // 2 * 2 : 2].astype(int) + integers[:, 1::2]
    assert 255 * np.abs(pairs).max(initial=0) < 2**15


PROGRAM = """
import sys, numpy as np, tensorflow as tf, threading
from importlib import import_module
race = import_module("_zentf_launch.runtime.selection.race").Race
race.challenger_wins, race.speed_up = lambda self: True, 2.0
import_module("_zentf_launch.runtime.reporting.usage").Site.measuring = False
rng = np.random.default_rng(int(sys.argv[1]))
kernel = tf.Variable(rng.standard_normal((3, 3, 64, 64), "float32"))
eager = lambda x: tf.nn.conv2d(x, kernel, 1, "SAME")
function, errors = tf.function(eager), []
while sum(1e-4 < each < 0.1 for each in errors) < 300:
    x = rng.uniform(-1, 1, (1, 9, 9, 64)).astype("f")
    errors.append(float(tf.norm(function(x) - eager(x)) / tf.norm(eager(x))))
    assert errors[-1] < 0.1 and len(errors) < 9000
    [each.join() for each in threading.enumerate() if each.name == "zentf-build"]
print(next(at for at, each in enumerate(errors) if each > 1e-4))
"""


def test_a_second_run_needs_no_calibration_unless_the_weights_differ(tmp_path):
    def first_call_in_int8(seed):
        flags = "--int8", "--jit", "off", "--trace-models", "off", "--cache", tmp_path
        flags += "--report", tmp_path / "report"
        done = run("zentf-run", *flags, "-c", PROGRAM, seed, env={"ZENTF_LAUNCH_PATIENCE": "0"})
        return int(done.stdout)

    first, second, other = map(first_call_in_int8, (0, 0, 1))
    assert second < 16 < 24 < min(first, other)
    row = json.loads((tmp_path / "report").read_text())["calls"][0]
    assert (row["precision"], row["int8"]["in_fp32"]) == ("int8", [])


def test_a_program_that_never_ran_in_int8_is_told():
    code = "import tensorflow as tf; tf.function(tf.matmul)(tf.eye(2), tf.eye(2))"
    assert "--int8: nothing ran in int8" in run("zentf-run", "--int8", "-c", code).stderr


def test_one_request_that_repeats_is_no_measure_of_a_channel():
    channels, wanted = Channels(), np.array([[1.0, 1e-3]])
    for _ in range(40):
        channels.add(0, wanted + 0.01, wanted)
    assert channels.error == 0
    for turn in range(40):
        channels.add(0, wanted * (2 + turn / 99) + 0.01, wanted * (2 + turn / 99))
    assert channels.error > 1
