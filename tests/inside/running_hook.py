"""What a test sees of the hook that runs in its own process."""

import collections
import contextlib
import importlib
import sys
import threading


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
        hook_module("tracer.steps.step").release_all()
        hook_module("process.initial_values").fill_all()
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
