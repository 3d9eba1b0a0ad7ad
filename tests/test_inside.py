"""Runs the tests of tests/inside, which need the hook in their own process."""

import importlib.util
import re

import pytest
from support import PROGRAMS, REPOSITORY, run

PACKAGES = [name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)]


def passes(name, *flags, python=(), **env):
    folder = REPOSITORY / "tests/inside"
    pytest_command = "-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", folder
    env |= {"ZENTF_LAUNCH_PATIENCE": "0"}
    done = run(
        "zentf-run", *python, *flags, *pytest_command, folder / f"{name}.py", env=env, timeout=900
    )
    return " passed" in done.stdout


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("name", ["model_calls", "array_loops"])
def test_keras(name, package):
    assert passes(name, KERAS_PACKAGES=package)


def test_openvino_is_a_good_guest():
    assert passes(
        "guest", "--engine", "openvino", "--jit", "off", KERAS_PACKAGES=" ".join(PACKAGES)
    )


@pytest.mark.parametrize("name", ["functions", "training"])
def test_compiled(name):
    assert passes(name, "--jit", "on", "--engine", "tensorflow", KERAS_PACKAGES=" ".join(PACKAGES))


@pytest.mark.parametrize(
    ("engine", "how", "status"), [("--jit=off", "exit", 7), ("--engine=tensorflow", "ctrl-c", -2)]
)
def test_a_program_ends_without_waiting_for_a_build(tmp_path, engine, how, status):
    program = PROGRAMS / "ends_in_a_build.py"
    done = run("zentf-run", engine, program, how, tmp_path / "unclosed", status=None)
    assert done.returncode == status, done.stderr
    assert sorted(done.stdout.splitlines()) == ["from C", "left while building"]
    assert (tmp_path / "unclosed").read_text() == "kept"


def test_determinism_turns_the_races_off():
    code = """
import tensorflow as tf
tf.config.experimental.enable_op_determinism()
weights = tf.Variable(tf.ones((9, 9)))
function = tf.function(lambda x: tf.tanh(x @ weights))
print(len({function(tf.eye(9)).numpy().tobytes() for _ in range(300)}))
"""
    done = run("zentf-run", "-v", "-c", code, env={"ZENTF_LAUNCH_PATIENCE": "0"})
    assert (done.stdout, "asks for determinism" in done.stderr) == ("1\n", True)
    assert "times the speed" not in done.stderr


def test_private_names_stand_in_one_module():
    sources = (REPOSITORY / "zentf_launch/runtime").rglob("*.py")
    ours = "replace|pyopenvino|inline|resolve_aliases"
    attribute = rf"(?<!self)(?<!os)(?<!sys)\._(?!{ours})[a-z]"
    private = re.compile(rf"(from|import) (tensorflow\.|(tf_)?keras)|{attribute}")
    found = {path.name for path in sources if private.search(path.read_text())}
    assert found == {"compat.py"}
