"""Audits on a fake clock, with engines that go wrong only after they have won."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import run
from test_selection import Fake, Program, X, log, texts  # noqa: F401

from zentf_launch.runtime.selection import recall
from zentf_launch.runtime.state import runtime
from zentf_launch.shared.store import Store

pytestmark = pytest.mark.xdist_group("tensorflow")


class Drifting(Fake):
    """Its results are `factors` times too large, one factor for each call, and then right again."""

    def __init__(self):
        super().__init__("fast", 0.02, lambda outputs, args: [outputs[0] * self.next_factor()])
        self.factors = iter(())

    def next_factor(self):
        return next(self.factors, 1.0)


def hot_program(engine):
    program = Program(engine, counts=True)
    assert program.call(40) == "fast"
    return program


def are_right(program, calls):
    found = (program.controller([X, *program.captured])[0] for _ in range(calls))
    return [np.allclose(each, X) for each in found]


def force_an_audit(program):
    program.controller.ledger.kept[0].audits.at_seconds = 0
    program.controller.ledger.kept[0].audits.since = -1e9


@pytest.mark.parametrize("factor", [2.0, 1.001])
def test_a_build_that_goes_wrong_is_dropped_with_one_warning(log, capsys, factor):  # noqa: F811
    program = hot_program(engine := Drifting())
    engine.factors = iter([factor] * 1000)
    found = are_right(program, 300)
    assert found == sorted(found) and found[-1] and program.call() == "plain"
    assert (program.count.numpy(), engine.builds) == (341, 1)
    (warning,) = capsys.readouterr().err.splitlines()
    assert "its build on fast failed an audit" in warning


def test_one_slight_mismatch_is_taken_for_rounding_and_never_reaches_the_program(log):  # noqa: F811
    program = hot_program(engine := Drifting())
    force_an_audit(program)
    engine.factors = iter([1.001])
    assert all(are_right(program, 10)) and next(engine.factors, None) is None
    assert (program.call(10), texts(log, "mismatched")) == ("fast", [])


def test_audits_take_a_hundredth_of_a_long_run():
    program = hot_program(Drifting())
    (runner,), before = program.controller.ledger.kept, program.clock.now
    seconds = runner.seconds
    program.call(3000)
    audited = program.clock.now - before - (runner.seconds - seconds)
    assert 0.005 < audited / (runner.seconds - seconds) < 0.012


def test_a_mismatch_is_remembered(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "store", Store(str(tmp_path)))
    program = hot_program(engine := Drifting())
    force_an_audit(program)
    engine.factors = iter([2.0])
    program.call()
    recall._pending.clear()
    for _ in range(12):
        assert (Program(again := Drifting(), counts=True).call(60), again.builds) == ("plain", 0)
        recall.save_all()


def test_a_result_that_is_only_rounding_is_no_mismatch(log):  # noqa: F811
    def body(self, x):
        return x @ self.weights - (x - 2**-23)

    engine = Drifting()
    program = Program(engine, body=body)
    assert program.call(40) == "fast"
    force_an_audit(program)
    engine.factors = iter([1.5] * 20)
    assert (program.call(20), texts(log, "mismatched")) == ("fast", [])


@pytest.mark.parametrize("why", ["off", "determinism"])
def test_no_call_is_audited_if_that_is_off_or_would_show(monkeypatch, why):
    program = Program(forced=[engine := Drifting()])
    if why == "off":
        monkeypatch.setattr(runtime, "config", replace(runtime.config, audit="off"))
    else:
        monkeypatch.setattr("zentf_launch.runtime.compat.core.is_deterministic", lambda: True)
    program.call(2)
    engine.factors = iter([2.0] * 300)
    assert not any(are_right(program, 300))


WITHOUT_GUARDS = """import sys, keras, tensorflow as tf
from importlib import import_module
import_module("_zentf_launch.runtime.tracer.python.guards").Guards.holds = lambda *_: True
import_module("_zentf_launch.runtime.reporting.usage").Site.measuring = False
import_module("_zentf_launch.runtime.reporting.findings")._HOT_SECONDS = 0
class Scaled(keras.layers.Layer):
    def call(self, x):
        return x * scale
layer, scale = Scaled(), 1.0
for _ in range(20): layer(tf.ones(1))
scale = 2.0
print(sum(float(layer(tf.ones(1))[0]) != 2 for _ in range(200)))
"""


def test_a_trace_that_failed_an_audit_is_not_made_by_the_next_run(tmp_path):
    def launch(*flags):
        options = "--cache", tmp_path / "store", "--report", tmp_path / "report.json", *flags
        done = run("zentf-run", *options, "-c", WITHOUT_GUARDS, env={"ZENTF_LAUNCH_PATIENCE": "0"})
        (row,) = json.loads((tmp_path / "report.json").read_text())["calls"]
        return int(done.stdout), done.stderr.count("failed an audit"), row

    wrong, warnings, row = launch()
    assert (0 < wrong < 64, warnings, row["audits"]["largest_error"]) == (True, 1, 0.5)
    wrong, warnings, row = launch()
    assert (wrong, warnings, row["reason"]) == (0, 0, "its trace failed an audit in an earlier run")
    wrong, warnings, row = launch("--audit", "off", "--cache", "off")
    assert (wrong, warnings, row["audits"]) == (200, 0, {"calls": 0, "largest_error": None})


def test_an_audited_call_does_not_end_a_benchmarks_warm_up():
    program = hot_program(Drifting())
    controller, before = program.controller, runtime.settling_calls
    force_an_audit(program)
    controller._is_settling, controller._due = True, float("inf")
    assert are_right(program, 1) == [True]
    assert runtime.settling_calls == before + 1
