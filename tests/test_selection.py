"""The selection on a fake clock, with engines that are wrong, slow or crashing on purpose."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from tracing import traced

from zentf_launch.runtime import weights
from zentf_launch.runtime.config import Config
from zentf_launch.runtime.engines import Lineup, lineup
from zentf_launch.runtime.events import Log
from zentf_launch.runtime.graph.emit import Registered
from zentf_launch.runtime.selection import runner, selection
from zentf_launch.runtime.selection.background import Background
from zentf_launch.runtime.selection.race import Race
from zentf_launch.runtime.usage import Outcome

pytestmark = pytest.mark.xdist_group("tensorflow")
X = tf.ones((2, 3))


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class AtOnce(Background):
    def start(self, work):
        work()
        return True


class Fake:
    """Runs the real graph, takes `seconds` on the clock, and passes the results through `edit`."""

    precision = "fp32"
    any_shape, one_shape, holds_weights, gains_on_products = True, False, False, True

    def __init__(self, name, seconds, edit=lambda outputs, args: outputs, **traits):
        self.name, self.seconds, self.edit, self.builds = name, seconds, edit, 0
        vars(self).update(traits)

    def refusal(self, graph):
        return None

    def build_seconds(self, graph):
        return 1

    def build(self, graph, args):
        self.builds += 1
        function = Registered(graph)

        def executable(args):
            self.clock.now += self.seconds
            return self.edit(function(args), args)

        return executable


class Slow(Fake):
    """The function's first engine."""


class Program:
    def __init__(self, *engines, forced=(), spec=X, first=None, counts=False):
        self.weights, self.count = tf.Variable(tf.eye(3)), tf.Variable(0)

        def body(x):
            if counts:
                self.count.assign_add(1)
            return x @ self.weights

        function, args = traced(body, spec)
        first, clock = first or Slow("plain", 0.1), Clock()
        for engine in (first, *engines, *forced):
            engine.clock = clock
        self.captured, self.outcome = args[1:], Outcome()
        engines = Lineup([first], forced, engines, races=True)
        self.selection = selection.Selection(
            function, [X, *self.captured], engines, Config(), self.outcome, clock, AtOnce()
        )

    def call(self, times=1, x=X):
        for _ in range(times):
            (found,) = self.selection([x, *self.captured])
            np.testing.assert_allclose(found, x @ self.weights, rtol=1e-6)
        return self.outcome.engine

    def write(self):
        self.weights.assign_add(tf.ones((3, 3)))
        weights.written([self.weights.handle])


@pytest.fixture(autouse=True)
def log(monkeypatch):
    fresh = Log()
    for module in (runner, selection):
        monkeypatch.setattr(module, "log", fresh)
    monkeypatch.setattr(weights, "_trusted", True)
    return fresh


def texts(log, kind):
    return [event.text for event in log if event.kind == kind]


def test_a_faster_engine_waits_for_its_build_time_and_no_step_runs_twice():
    program = Program(fast := Fake("fast", 0.02), counts=True)
    assert (program.call(9), fast.builds) == ("plain", 0)
    assert (program.call(30), fast.builds) == ("fast", 1)
    assert [each.speed_up for each in program.selection._runner.kept] == [pytest.approx(5)]
    assert program.count.numpy() == 39


@pytest.mark.parametrize(
    ("steps", "apart", "calls", "builds"),
    [(200, 1, 6, 1), (30, 1, 25, 0), (30, 1, 40, 1), (2000, 100, 15, 0)],
)
def test_a_loop_of_known_length_builds_at_once_or_late(monkeypatch, steps, apart, calls, builds):
    monkeypatch.setattr(selection, "steps_ahead", itertools.count(steps, -apart).__next__)
    Program(fast := Fake("fast", 0.02)).call(calls)
    assert fast.builds == builds


def test_a_slower_engine_loses(log):
    assert Program(Fake("slow", 0.2)).call(60) == "plain"
    assert texts(log, "lost") == ["slow dropped: 0.50 times the speed of plain"]


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda y: y * 1.003, "off by 3.0e-03"),
        (lambda y: y[:1], "differs in shape"),
        (lambda y: y * math.nan, "non-finite"),
        (lambda y: tf.cast(y, tf.float64), "type"),
    ],
)
@pytest.mark.parametrize("is_forced", [False, True])
def test_a_wrong_engine_never_answers(log, edit, complaint, is_forced):
    wrong = Fake("wrong", 0.001, lambda outputs, args: [edit(outputs[0])])
    assert (Program(forced=[wrong]) if is_forced else Program(wrong)).call(60) == "plain"
    assert complaint in texts(log, "wrong")[0]


def test_an_engine_that_writes_wrongly_is_caught_on_copies(log):
    def count_twice(outputs, args):
        tf.raw_ops.AssignAddVariableOp(resource=args[1], value=1)
        return outputs

    program = Program(Fake("twice", 0.001, count_twice), counts=True)
    assert (program.call(40), program.count.numpy()) == ("plain", 40)
    assert texts(log, "wrong")


@pytest.mark.parametrize("good_calls", [0, 3, 30])
def test_a_crash_costs_that_engine_alone(log, capsys, good_calls):
    calls = itertools.count()

    def crash(outputs, args):
        if next(calls) >= good_calls:
            raise RuntimeError("on purpose")
        return outputs

    sound = Fake("sound", 0.05, build_seconds=lambda graph: 3)
    assert Program(Fake("crashing", 0.001, crash), sound).call(300) == "sound"
    assert len(texts(log, "failed")) == 1
    assert "on purpose" in capsys.readouterr().err


def test_a_rewrite_that_fails_gives_way_to_the_original(log):
    def fail(outputs, args):
        raise tf.errors.NotFoundError(None, None, "no kernel")

    Program(first=Slow("rewritten", 0.1, fail)).call(3)
    assert texts(log, "failed") == ["rewritten dropped, after NotFoundError: no kernel"]


def test_a_declined_call_costs_only_itself():
    picky = Fake("picky", 0.01, lambda outputs, args: outputs if args[0][0, 0] > 0 else None)
    program = Program(picky)
    program.call(13, -X)
    for _ in range(20):
        program.call(4)
        program.call(1, -X)
    before = picky.clock.now
    assert program.call(10) == "picky"
    assert picky.clock.now - before == pytest.approx(0.1)


def test_weights_that_change_at_every_step_cause_no_build():
    program = Program(holder := Fake("holder", 0.01, holds_weights=True))
    for _ in range(200):
        program.call()
        program.write()
    assert holder.builds == 0


def test_a_write_is_seen_by_the_next_call_and_the_engine_returns_without_a_race(log):
    program = Program(holder := Fake("holder", 0.01, holds_weights=True))
    assert program.call(100) == "holder"
    program.write()
    assert (program.call(), holder.builds) == ("plain", 1)
    assert (program.call(20), holder.builds) == ("holder", 2)
    assert texts(log, "kept")[-1] == "holder kept: without a race"


def test_a_frozen_function_thaws(log):
    program = Program(first=(frozen := Slow("frozen", 0.1, holds_weights=True)))
    for _ in range(3):
        program.call(2)
        program.write()
    assert frozen.builds == 2
    assert texts(log, "expired") == ["frozen unfrozen: a weight changed"]


def test_changing_shapes_share_one_build_or_stop_at_eight():
    general = Fake("general", 0.05, one_shape=True)
    specific = Fake("specific", 0.01, any_shape=False, one_shape=True)
    for engine, builds in ((general, 1), (specific, 8)):
        program = Program(engine, spec=tf.TensorSpec((None, 3)))
        for rows in list(range(1, 13)) * 25:
            program.call(3, tf.ones((rows, 3)))
        assert engine.builds == builds


def test_a_dominant_shape_gets_its_own_build():
    program = Program(both := Fake("both", 0.05, one_shape=True), spec=tf.TensorSpec((None, 3)))
    program.call(150)
    assert both.builds == 1
    program.call(400)
    assert both.builds == 2


def test_fp32_races_under_amp_unless_amp_is_forced():
    def precisions(amp):
        return [(each.name, each.precision) for each in lineup(Config(amp=amp)).challengers]

    assert {("tensorflow", "fp32"), ("openvino", "fp32"), ("xla", "bf16")} < {*precisions("auto")}
    assert {precision for _, precision in precisions("force")} == {"bf16"}
    assert {precision for _, precision in precisions(None)} == {"fp32"}
    halved = Slow("halved", 0.1, precision="bf16")
    assert Program(Fake("full", 0.04), first=halved).call(40) == "full"


@pytest.mark.parametrize(("seconds", "wins"), [(0.5, True), (0.9, True), (1, False), (3, False)])
def test_a_race_ignores_a_slow_first_call(seconds, wins):
    race, extra = Race(clock := Clock()), 50
    while race.challenger_wins() is None:
        challenged = race.enter()
        clock.now += (took := seconds + extra if challenged else 1)
        race.leave(challenged, took, None, disturbed=False)
        extra = 0
    assert race.challenger_wins() == wins


@pytest.mark.parametrize("speed_up", [1, 2])
def test_overlapping_calls_are_judged_by_throughput(speed_up):
    """Eight threads share one core, and the challenger's calls jump the queue."""
    race = Race(clock := Clock())
    queue = [(race.enter(), 0.0) for _ in range(8)]
    for turn in itertools.count():
        if race.challenger_wins() is not None:
            break
        jumps = queue[-1][0] and turn % 2
        challenged, began = queue.pop(-1 if jumps else 0)
        clock.now += 0.01 / (speed_up if challenged else 1)
        race.leave(challenged, clock.now - began, None, disturbed=False)
        queue.append((race.enter(), clock.now))
    assert race.speed_up == pytest.approx(speed_up, rel=0.1)


def test_every_distinct_failure_warns_unless_quiet(capsys):
    log = Log()
    for subject in "aab":
        log.add("failed", subject, "broke")
    log.quiet = True
    log.add("failed", "c", "broke")
    assert capsys.readouterr().err == "zentf-run: warning: a: broke\nzentf-run: warning: b: broke\n"


@pytest.mark.parametrize(("counts", "rehearsals"), [(False, 0), (True, 1)])
def test_tensorflow_repeats_a_call_for_verification_only_if_it_writes(counts, rehearsals):
    runs = []

    def noted(outputs, args):
        runs.append(1)
        return outputs

    fast = Fake("fast", 0.01)
    program, calls = Program(fast, first=Slow("plain", 0.1, noted), counts=counts), 0
    while not fast.builds:
        program.call()
        calls += 1
    assert len(runs) == calls + rehearsals
    assert program.call(30) == "fast"
