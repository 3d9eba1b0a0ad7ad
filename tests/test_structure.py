"""Runs the tests of tests/inside, which need the hook in their own process."""

import importlib.metadata
import importlib.util
import re
import warnings

import pytest
from support import REPOSITORY, run

from zentf_launch.planning.stack import release

PACKAGES = [name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)]
NEWEST = release(importlib.metadata.version("keras")) >= (3, 15)


def passes(name, *flags, python=(), **env):
    folder = REPOSITORY / "tests/inside"
    pytest_command = "-m", "pytest", "-qrs", "-p", "no:cacheprovider", "--confcutdir", folder
    # An audit runs a call as plain TensorFlow, which could hide a fault.
    env = {"ZENTF_LAUNCH_PATIENCE": "0", "ZENTF_RUN_AUDIT": "off"} | env
    done = run(
        "zentf-run", *python, *flags, *pytest_command, folder / f"{name}.py", env=env, timeout=900
    )
    # An inner skip would hide behind the outer pass.
    for line in done.stdout.splitlines():
        if line.startswith("SKIPPED"):
            warnings.warn(line, stacklevel=2)
            assert not NEWEST, line
    return " passed" in done.stdout


# CI runs Keras 2 on TensorFlow 2.15, so it leaves out tf-keras, which is the same code.
@pytest.mark.parametrize(
    "package", [pytest.param(x, marks=[pytest.mark.full] * (x == "tf_keras")) for x in PACKAGES]
)
@pytest.mark.parametrize("name", ["parts", "array_loops", "model_calls", "recorded"])
def test_keras(name, package):
    assert passes(name, KERAS_PACKAGES=package)


@pytest.mark.parametrize("package", PACKAGES)
def test_what_a_trace_assumes(package):
    assert passes("assumptions", "--trace-models", "all", KERAS_PACKAGES=package)


def test_audits():
    assert passes("audits", "--audit", "auto", KERAS_PACKAGES=" ".join(PACKAGES))


def test_eager_operators():
    assert passes("operators")


def test_openvino_is_a_good_guest():
    assert passes(
        "guest", "--engine", "openvino", "--jit", "off", KERAS_PACKAGES=" ".join(PACKAGES)
    )


@pytest.mark.parametrize(
    ("name", "flags"), [("int8", ["--int8", "--audit", "auto"]), ("crowds", []), ("sessions", [])]
)
def test_what_openvino_alone_offers(name, flags):
    forced = "--engine", "openvino", "--jit", "off"
    assert passes(name, *flags, *forced, KERAS_PACKAGES=" ".join(PACKAGES))


@pytest.mark.parametrize("name", ["functions", "training"])
def test_compiled(name):
    assert passes(name, "--jit", "on", "--engine", "tensorflow", KERAS_PACKAGES=" ".join(PACKAGES))


DETERMINISTIC = """
import hashlib, keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(0)
layers = keras.layers
model = keras.Sequential([keras.Input((9, 9, 3)), layers.Conv2D(8, 3), layers.BatchNormalization()])
model.set_weights([np.random.uniform(0.1, 1, each.shape) for each in model.get_weights()])
x, function = np.random.rand(2, 9, 9, 3).astype("f"), tf.function(model)
for _ in range(30):
    model(x), function(x)
tf.config.experimental.enable_op_determinism()
for call in (model, function, tf.function(model)):
    print(*{hashlib.sha256(call(x).numpy()).hexdigest() for _ in range(100)})
"""


def test_determinism_gives_equal_bits_whenever_it_is_asked_for():
    eager, patient = (
        run("zentf-run", "-v", "-c", DETERMINISTIC, env={"ZENTF_LAUNCH_PATIENCE": patience})
        for patience in ("0", "1000")
    )
    assert (len(eager.stdout.split()), eager.stdout) == (3, patient.stdout)
    assert "its trace was dropped: the program asks for determinism" in eager.stderr


def test_private_names_stand_in_one_folder():
    sources = (REPOSITORY / "zentf_launch/runtime").rglob("*.py")
    ours = "as_seen|places|plans|replace|pyopenvino|in_child|start_job|parallel_backends"
    ours += "|results|wake|drop_mismatched"
    attribute = rf"(?<!self)(?<!os)(?<!sys)\._(?!{ours})[a-z]"
    private = re.compile(rf"(from|import) (tensorflow\.|(tf_)?keras\b)|{attribute}")
    found = {path.parent.name for path in sources if private.search(path.read_text())}
    assert found == {"compat"}
