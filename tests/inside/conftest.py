"""The tests of this folder need the hook in their own process, with every wait at zero.

pytest collects them as usual. Each file then runs in a pytest of its own, under `zentf-run` with
the flags that its `flags` mark gives, and sends its reports back.
"""

import importlib.util
import os
from pathlib import Path

import pytest
from inner_pytest import CONNECTION, InnerPytest, serve
from running_hook import Hook, hook_module

FOLDER, IS_INNER = Path(__file__).parent, CONNECTION in os.environ
# CI runs Keras 2 on TensorFlow 2.15, so it leaves out tf-keras, which is the same code.
PACKAGES = [
    pytest.param(name, marks=marks)
    for name, marks in (("keras", ()), ("tf_keras", pytest.mark.full))
    if importlib.util.find_spec(name)
]
_inner = InnerPytest()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes a whole file, so that its process starts once."""
    for item in (each for each in items if each.path.parent == FOLDER):
        package = "tf_keras" if "tf_keras" in item.name else "keras"
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{package}"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    return serve(session) if IS_INNER else None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    return _inner.run(item, nextitem) if item.path.parent == FOLDER else None


def pytest_unconfigure():
    _inner.kill()


@pytest.fixture
def hook(monkeypatch):
    found, dispatch = Hook(), hook_module("selection.dispatch").Dispatch

    def counted(*args, run=dispatch.run):
        runner, outputs = run(*args)
        found.answered[runner.recipe.engine] += 1
        found.in_int8 += runner.recipe.precision.is_int8
        found.for_crowds += runner.is_for_crowds
        return runner, outputs

    monkeypatch.setattr(dispatch, "run", counted)
    # A test's own helpers would be traced as steps, and hide what it is about.
    monkeypatch.setattr(hook_module("state").runtime, "look", type(None))
    hook_module("tracer.steps.step").release_all()
    yield found
    # pytest shows this only for a test that failed.
    print(*found._log, sep="\n")
    assert [event for event in found._log if event.kind == "failed"] == []


@pytest.fixture
def challengers_win(monkeypatch):
    race = hook_module("selection.race").Race
    monkeypatch.setattr(race, "challenger_wins", lambda self: True)
    monkeypatch.setattr(race, "speed_up", 2.0)


@pytest.fixture(params=PACKAGES)
def keras(request):
    return importlib.import_module(request.param)
