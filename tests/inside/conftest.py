"""Tests that run under the hook, with every wait at zero. tests/test_inside.py starts them."""

import contextlib
import importlib
import os
import sys

import pytest
import tensorflow  # noqa: F401


def hook_module(name):
    return importlib.import_module(f"_zentf_launch.runtime.{name}")


class Hook:
    def __init__(self):
        self._log = hook_module("events").log
        self._log._events.clear()

    def said(self, text):
        return sum(text in str(event) for event in self._log)

    @contextlib.contextmanager
    def aside(self):
        """Calls run as under plain Python."""
        here = hook_module("usage").here
        here.plain = True
        try:
            yield
        finally:
            here.plain = False


@pytest.fixture
def hook():
    found = Hook()
    yield found
    assert [event for event in found._log if event.kind == "failed"] == []


@pytest.fixture(scope="session", params=os.environ.get("KERAS_PACKAGES", "keras").split())
def keras(request):
    assert "_zentf_launch.runtime" in sys.modules, "run these under zentf-run"
    return importlib.import_module(request.param)
