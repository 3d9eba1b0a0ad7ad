"""Each engine against TensorFlow's kernels, in a child process, as some faults abort."""

import json
import sys

import numpy as np
import pytest
from support import PROGRAMS, run, slow

from zentf_launch.runtime.engines.zentf.ops import OPS
from zentf_launch.shared.engine_table import ENGINES


def assert_conforms(*command, **env):
    output = run(*command, env=env, timeout=900).stdout
    assert [line for line in output.splitlines() if line.startswith("fault")] == []
    assert output.endswith("checked\n")


CONFORMANCE = sys.executable, PROGRAMS / "conformance"


@pytest.mark.parametrize("part", ["graphs", "sums", "tails", slow("ops"), slow("sizes")])
@pytest.mark.parametrize("engine", [row.name for row in ENGINES])
def test_an_engine_gives_tensorflows_answers(engine, part):
    assert_conforms(*CONFORMANCE, engine, part, TF_ENABLE_ONEDNN_OPTS="0")


def test_decoders_and_scaled_inputs_run_whole_in_bf16():
    assert_conforms(*CONFORMANCE, "openvino", "lowered")


def test_the_rewrites_hold_at_every_size():
    assert_conforms(*CONFORMANCE, "tensorflow", "sizes", TF_ENABLE_ONEDNN_OPTS="0")


@pytest.mark.parametrize("onednn", "01")
def test_no_sum_is_kept_in_bf16(onednn):
    assert_conforms(*CONFORMANCE, "tensorflow", "sums", TF_ENABLE_ONEDNN_OPTS=onednn)


def test_no_sum_is_kept_in_bf16_with_the_plugin(plugin_python):
    options = "--python", plugin_python, "--backend", "zentf", "--force-amp"
    assert_conforms("zentf-run", *options, "-E", PROGRAMS / "conformance", "zentf", "sums")


@pytest.mark.full
def test_a_minute_of_generated_programs_finds_nothing():
    done = run(
        sys.executable, PROGRAMS / "generator", "--programs", 45, "--seconds", 600, timeout=900
    )
    found = json.loads(done.stdout)
    assert (found["programs"], found["faults"]) == (45, 0)
    assert found["paths"].keys() >= {"trace", "tensorflow", *(row.name for row in ENGINES)}


def test_a_minute_of_generated_python_finds_nothing():
    options = "--kinds", "python,step", "--programs", 100, "--seconds", 600
    found = json.loads(run(sys.executable, PROGRAMS / "generator", *options, timeout=900).stdout)
    assert (found["programs"], found["faults"]) == (100, 0)
    assert found["paths"]["trace"] > 1000


def test_generated_pipelines_give_tensorflows_batches():
    found = json.loads(run(sys.executable, PROGRAMS / "pipelines", "--programs", 200).stdout)
    assert found["twin"] > 50 and found["errors"] > 10 and found["maps whole batches"] > 20


@pytest.mark.full
def test_the_generator_finds_a_fault_whose_fix_is_taken_out():
    options = "--without", "lost_logits", "--seconds", 600
    done = run(sys.executable, PROGRAMS / "generator", *options, timeout=900, status=1)
    assert done.stdout.startswith("fault: seed")


def test_a_listed_op_without_a_case_fails():
    output = run(sys.executable, PROGRAMS / "conformance", "xla", "ops", "Lgamma").stdout
    assert "fault: Lgamma float32: no case" in output


@pytest.mark.full
def test_every_keras_layer_is_right_with_the_plugin(plugin_python, tmp_path):
    program, options = PROGRAMS / "keras_layers.py", ("--python", plugin_python, "-v", "--backend")
    run("zentf-run", *options, "eigen", "-E", program, tmp_path / "plain.npz", timeout=900)
    done = run("zentf-run", *options, "zentf", program, tmp_path / "ours.npz", timeout=900)
    assert "zentf-run: warning" not in done.stderr
    graphs = json.loads(done.stdout.splitlines()[-1])
    assert set().union(*(ops for ops in graphs if OPS.issuperset(ops))) == OPS
    with np.load(tmp_path / "plain.npz") as wanted, np.load(tmp_path / "ours.npz") as found:
        assert list(found) == list(wanted)
        for name, value in wanted.items():
            allowed = 1e-3 * max(np.abs(value).max(), 0.1)
            np.testing.assert_allclose(found[name], value, atol=allowed, rtol=0, err_msg=name)
