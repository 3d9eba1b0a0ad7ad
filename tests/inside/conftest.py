"""Tests that run under the hook, with every wait at zero. tests/test_inside.py starts them."""

import collections
import contextlib
import importlib
import os
import sys
import threading

import pytest
import tensorflow  # noqa: F401


def hook_module(name):
    return importlib.import_module(f"_zentf_launch.runtime.{name}")


class Hook:
    def __init__(self):
        self._log = hook_module("events").log
        self._log._events.clear()
        # For each engine, and for "trace", how many of the program's calls it has answered.
        self.answered = collections.Counter()
        self.in_int8 = self.for_crowds = 0

    def said(self, text):
        return sum(text in str(event) for event in self._log)

    @contextlib.contextmanager
    def aside(self):
        """No patch is on inside. Unlike `disable()`, this keeps the builds for afterwards."""
        registry = sys.modules["_zentf_launch.shared.patching"].registry
        applied, answered = list(registry.applied), self.answered.total()
        wait_for_builds()
        registry.undo()
        try:
            yield
        finally:
            for each in applied:
                setattr(each.owner, each.name, each.replacement)
            registry.applied = applied
        assert self.answered.total() == answered, "the runtime answered for the oracle"


def wait_for_builds():
    for thread in threading.enumerate():
        if thread.name == "zentf-build":
            thread.join()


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
    yield found
    # pytest shows this only for a test that failed.
    print(*found._log, sep="\n")
    assert [event for event in found._log if event.kind == "failed"] == []


@pytest.fixture
def challengers_win(monkeypatch):
    race = hook_module("selection.race").Race
    monkeypatch.setattr(race, "challenger_wins", lambda self: True)
    monkeypatch.setattr(race, "speed_up", 2.0)


@pytest.fixture(scope="session", params=os.environ.get("KERAS_PACKAGES", "keras").split())
def keras(request):
    assert "_zentf_launch.runtime" in sys.modules, "run these under zentf-run"
    return importlib.import_module(request.param)
