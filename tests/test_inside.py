"""Runs the tests of tests/inside, which need the hook in their own process."""

import importlib.util

import pytest
from support import REPOSITORY, run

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
