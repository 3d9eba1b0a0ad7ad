"""A controller on a fake clock, with engines that are wrong, slow or crashing on purpose."""

import itertools
import math
import threading

import numpy as np
import pytest
import tensorflow as tf
from tracing import traced

from zentf_launch.runtime import engines, events
from zentf_launch.runtime.assumptions.precision import BF16, FP32
from zentf_launch.runtime.config import Config
from zentf_launch.runtime.engines import Lineup, lineup
from zentf_launch.runtime.engines.contract import Offer, Refusal
from zentf_launch.runtime.events import Log
from zentf_launch.runtime.graph.emit import Registered
from zentf_launch.runtime.process.build_thread import BuildThread
from zentf_launch.runtime.process.memory import Memory, MemoryAccount, Room
from zentf_launch.runtime.process.weights import Weights
from zentf_launch.runtime.reporting.usage import Standing
from zentf_launch.runtime.selection import challenge, controller, recall
from zentf_launch.runtime.selection.controller import Controller, State
from zentf_launch.runtime.selection.race import Race
from zentf_launch.runtime.state import BuildTimes, here, runtime
from zentf_launch.runtime.targets.function import FunctionTarget
from zentf_launch.shared.store import Store

pytestmark = pytest.mark.xdist_group("tensorflow")
X = tf.ones((2, 3))


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class AtOnce(BuildThread):
    def start(self, job):
        job.run()
        return True


class Fake:
    """Runs the real graph, takes `seconds` on the clock, and passes the results through `edit`.

    With `freezes` it really keeps the weights that it was built with.
    """

    def __init__(self, name, seconds, edit=lambda outputs, args: outputs, freezes=False, **offer):
        self.name, self.seconds, self.edit, self.freezes = name, seconds, edit, freezes
        self.precision, self.builds, self.gate = offer.pop("precision", FP32), 0, None
        self.traits = {"seconds": offer.pop("cost", 1), "chance": 1, "share": 0.6} | offer
        self.traits = {"takes_exact_sizes": False, "is_proven": True} | self.traits

    def offer(self, graph, request):
        frozen = request.freezable if self.freezes else frozenset()
        return Offer(self.name, request.precision, frozen=frozen, **self.traits)

    def build(self, graph, offer, args):
        self.builds += 1
        if self.gate:
            assert self.gate.wait(60)
        self.build_clock.now += offer.seconds
        function = Registered(graph)
        own = {
            at: tf.Variable(tf.raw_ops.ReadVariableOp(resource=args[at], dtype=tf.float32))
            for at, name in enumerate(graph.args)
            if name in offer.frozen
        }

        def executable(args):
            self.clock.now += self.seconds
            given = [own[at].handle if at in own else each for at, each in enumerate(args)]
            return self.edit(function(given), args)

        return executable


class Program:
    """Its function starts on the engine `first`, which takes a tenth of a second."""

    known = {}  # noqa: RUF012
    build_clock = Clock()

    def __init__(self, *challengers, forced=(), spec=X, first=None, body=None, counts=False):
        self.weights, self.count = tf.Variable(tf.eye(3)), tf.Variable(0)

        def usual(x):
            if counts:
                self.count.assign_add(1)
            return x @ self.weights

        function, args = traced((lambda x: body(self, x)) if body else usual, spec)
        first, self.clock, self.is_usual = first or Fake("plain", 0.1), Clock(), not body
        for engine in (first, *challengers, *forced):
            engine.clock, engine.build_clock = self.clock, self.build_clock
            self.known[engine.name] = engine
        self.captured, self.outcome = args[1:], Standing()
        choices = ([(x.name, x.precision) for x in each] for each in ([first], forced, challengers))
        config = Config(frozen_weights=first.freezes)
        target = FunctionTarget(function, Lineup(*choices), config, self.outcome)
        self.controller = Controller(target, [X, *self.captured], self.clock)

    def call(self, times=1, x=X):
        for _ in range(times):
            here.steps_ahead -= 1
            found = self.controller([x, *self.captured])
            if self.is_usual:
                np.testing.assert_allclose(found[0], x @ self.weights, rtol=1e-6)
        return self.outcome.engine

    def write(self):
        self.weights.assign_add(tf.ones((3, 3)))
        runtime.weights.written([self.weights.handle])

    def verdicts(self):
        return {str(x.recipe): x for x in self.controller.ledger.verdicts.values()}


@pytest.fixture(autouse=True)
def log(monkeypatch):
    for name, value in {
        "build_thread": AtOnce(),
        "weights": Weights(),
        "memory": MemoryAccount(),
        "build_times": BuildTimes(),
    }.items():
        monkeypatch.setattr(runtime, name, value)
    runtime.weights.trust(True)
    monkeypatch.setattr(runtime.memory, "room", Room)
    monkeypatch.setattr(here, "steps_ahead", 0)
    monkeypatch.setattr(engines, "load", lambda name, config: Program.known[name])
    monkeypatch.setattr(challenge, "perf_counter", Program.build_clock)
    monkeypatch.setattr(controller, "compute_threads", lambda: 2)
    for name, value in vars(Log()).items():
        monkeypatch.setattr(events.log, name, value)
    return events.log


def texts(log, kind):
    return [event.text for event in log if event.kind == kind]


def test_a_faster_engine_waits_until_it_pays_and_no_step_runs_twice():
    program = Program(fast := Fake("fast", 0.02), counts=True)
    assert (program.call(9), fast.builds) == ("plain", 0)
    assert (program.call(30), fast.builds) == ("fast", 1)
    verdict = program.verdicts()["fast"]
    assert (verdict.speed_up, verdict.build_seconds) == (pytest.approx(5), pytest.approx(1))
    assert (len(verdict.ratios), program.count.numpy()) == (2, 39)


@pytest.mark.parametrize(("steps", "calls", "builds"), [(200, 9, 1), (22, 21, 0), (22, 40, 1)])
def test_a_loop_of_known_length_builds_at_once_or_late(steps, calls, builds):
    here.steps_ahead = steps
    Program(fast := Fake("fast", 0.02)).call(calls)
    assert fast.builds == builds


def test_a_function_that_runs_few_of_a_loops_steps_expects_few():
    here.steps_ahead, program = 2000, Program(fast := Fake("fast", 0.02))
    for _ in range(15):
        here.steps_ahead -= 99
        program.call()
    assert fast.builds == 0


def test_a_stored_winner_is_built_at_the_first_call_and_the_default_only_if_needed(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(runtime, "store", Store(str(tmp_path)))
    assert Program(Fake("fast", 0.02, freezes=True)).call(200) == "fast"
    recall.save_all()
    program = Program(fast := Fake("fast", 0.02, freezes=True), first=(plain := Fake("plain", 0.1)))
    reference = program.controller._dispatch.reference

    def as_traced(args, run=reference.executable):
        program.clock.now += 0.1
        return run(args)

    reference.executable = as_traced
    program.call()
    assert (fast.builds, program.call(15), plain.builds) == (1, "fast", 0)
    for _ in range(50):
        program.write()
        program.call()
    assert (program.call(), plain.builds) == ("plain", 1)


def test_a_wrong_default_stays_out_while_a_stored_winner_is_awaited(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "store", Store(str(tmp_path)))
    Program(Fake("fast", 0.02)).call(200)
    recall.save_all()
    monkeypatch.setattr(FunctionTarget, "_can_run_as_traced", lambda self: False)
    ledger = Program(Fake("fast", 0.02)).controller.ledger
    ledger.judge_default(challenge.Wrong("it is off"))
    ledger.history.unaided.seconds = 100
    ledger.drop_failed([X])
    assert ledger.default is None


def test_estimates_are_corrected_by_the_builds_that_were_timed():
    runtime.build_times.add("fast", 1, 9)
    assert Program(fast := Fake("fast", 0.02)).call(60) == "plain"
    assert fast.builds == 0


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


def test_a_wrong_rewrite_is_dropped_and_a_right_engine_is_not(log):
    wrong = Fake("rewritten", 0.1, lambda outputs, args: [outputs[0] * 1.5])
    program = Program(Fake("right", 0), first=wrong, body=lambda self, x: x @ self.weights)
    program.call(20)
    program.is_usual = True
    program.call(9)
    assert texts(log, "wrong") == [
        "not on rewritten: its answer is off by 5.0e-01 of the largest value"
    ]


def test_an_engine_that_writes_wrongly_is_caught_on_copies(log):
    def count_twice(outputs, args):
        tf.raw_ops.AssignAddVariableOp(resource=args[1], value=1)
        return outputs

    program = Program(Fake("twice", 0.001, count_twice), counts=True)
    assert (program.call(40), program.count.numpy()) == ("plain", 40)
    assert texts(log, "wrong")


@pytest.mark.parametrize("precision", [FP32, BF16])
def test_an_engine_that_leaves_out_a_small_update_is_caught(log, precision):
    def undo(outputs, args):
        tf.raw_ops.AssignAddVariableOp(resource=args[1], value=tf.fill((3, 3), 2e-4))
        return outputs

    def train(self, x):
        self.weights.assign_sub(tf.fill((3, 3), 2e-4))
        return tf.matmul(x, x, transpose_b=True)

    lazy = Fake("lazy", 0.001, undo, precision=precision)
    assert Program(lazy, body=train).call(60) == "plain"
    assert "update of a variable is off by 1.0e+00" in texts(log, "wrong")[0]


def test_an_update_that_is_noise_in_tensorflow_too_does_not_count():
    def train(self, x):
        rounding = (
            tf.reduce_sum((x + 0.1) @ self.weights) * 3
            - tf.reduce_sum(3 * x + 0.3) * self.weights[0, 0]
        )
        self.noise.assign_add(tf.fill([9], rounding))
        return x

    def nudge(outputs, args):
        tf.raw_ops.AssignAddVariableOp(resource=args[2], value=tf.fill([9], 1e-7))
        return outputs

    Program.noise = tf.Variable(tf.zeros(9))
    assert Program(Fake("fast", 0.001, nudge), body=train).call(60) == "fast"


def test_one_wrong_label_fails_in_bf16_too(log):
    wrong = Fake("wrong", 0.001, lambda outputs, args: [outputs[0] + 4], precision=BF16)
    assert Program(wrong, body=lambda self, x: tf.argmax((x @ self.weights)[0])).call(60) == "plain"
    assert "integers" in texts(log, "wrong")[0]


def test_an_fp32_engine_gets_no_allowance_from_a_bf16_default(log):
    sloppy = Fake("sloppy", 0.001, lambda outputs, args: [outputs[0] * 1.01])
    assert Program(sloppy, first=Fake("halved", 0.1, precision=BF16)).call(60) == "halved"


@pytest.mark.parametrize("good_calls", [0, 3, 30])
def test_a_crash_costs_that_engine_alone(log, capsys, good_calls):
    calls = itertools.count()

    def crash(outputs, args):
        if next(calls) >= good_calls:
            raise RuntimeError("on purpose")
        return outputs

    assert Program(Fake("crashing", 0.001, crash), Fake("sound", 0.05, cost=3)).call(300) == "sound"
    assert len(texts(log, "failed")) == 1
    assert "on purpose" in capsys.readouterr().err


def test_a_rewrite_that_fails_gives_way_to_the_original(log):
    def fail(outputs, args):
        raise tf.errors.NotFoundError(None, None, "no kernel")

    Program(first=Fake("rewritten", 0.1, fail)).call(3)
    assert texts(log, "failed") == ["rewritten dropped, after NotFoundError: no kernel"]


def test_a_declined_call_costs_only_itself():
    picky = Fake("picky", 0.01, lambda outputs, args: outputs if args[0][0, 0] > 0 else None)
    program = Program(picky)
    program.call(13, -X)
    for _ in range(20):
        program.call(9)
        program.call(1, -X)
    before = picky.clock.now
    assert program.call(10) == "picky"
    assert picky.clock.now - before == pytest.approx(0.1)


def test_a_forced_engine_meets_no_challenger_unless_it_refuses():
    faster, refusing = Fake("faster", 0.001), Fake("refusing", 0.05)
    assert Program(faster, forced=[Fake("forced", 0.05)]).call(200) == "forced"
    refusing.offer = lambda graph, request: Refusal("not this one")
    assert Program(faster, forced=[refusing]).call(200) == "faster"


def test_weights_that_change_at_every_step_cause_no_build():
    program = Program(holder := Fake("holder", 0.01, freezes=True))
    for _ in range(200):
        program.call()
        program.write()
    assert holder.builds == 0


def test_a_write_is_seen_by_the_next_call_and_the_engine_returns_without_a_race(log):
    program = Program(holder := Fake("holder", 0.01, freezes=True))
    assert program.call(100) == "holder"
    program.write()
    assert (program.call(2), holder.builds) == ("plain", 1)
    assert (program.call(20), holder.builds) == ("holder", 2)
    assert texts(log, "kept")[-1] == "holder kept: without a race"


def test_a_weight_that_has_escaped_is_not_built_in_again():
    program = Program(Fake("holder", 0.01, freezes=True))
    assert program.call(100) == "holder"
    runtime.weights.escaped([program.weights.handle])
    program.call(100)
    program.weights.assign(-program.weights)
    program.call(3)


def test_a_frozen_function_thaws(log):
    program = Program(first=(frozen := Fake("frozen", 0.1, freezes=True)))
    for _ in range(3):
        program.call(2)
        program.write()
    assert frozen.builds == 2
    assert texts(log, "expired") == ["frozen dropped for now: a weight changed"]


def test_changing_sizes_share_one_build_or_stop_at_eight():
    general = Fake("general", 0.05, takes_exact_sizes=True)
    specific = Fake("specific", 0.01, takes_open_sizes=False, takes_exact_sizes=True)
    for engine, builds in ((general, 1), (specific, 8)):
        program = Program(engine, spec=tf.TensorSpec((None, 3)))
        for rows in np.random.default_rng(0).integers(1, 13, 1200):
            program.call(3, tf.ones((rows, 3)))
        assert engine.builds == builds


def test_a_dominant_size_gets_its_own_build():
    both = Fake("both", 0.05, takes_exact_sizes=True, seconds_for_open_sizes=0.005)
    program = Program(both, spec=tf.TensorSpec((None, 3)))
    program.call(2, X[:1])
    program.call(60)
    assert both.builds == 1
    program.call(400)
    assert both.builds == 2


def test_a_size_is_checked_once_it_comes_back_and_a_wrong_one_costs_only_itself(log):
    def wrong_for_five(outputs, args):
        answers.append(len(args[0]))
        return [outputs[0] * (2 if len(args[0]) == 5 else 1)]

    answers = []
    engine = Fake("open", 0.01, wrong_for_five, takes_exact_sizes=True, is_proven=False)
    program = Program(engine, spec=tf.TensorSpec((None, 3)))
    for rows in [1, 2] * 30 + [5] * 9 + [6] * 9 + list(range(7, 30)):
        program.call(1, tf.ones((rows, 3)))
    assert (answers.count(5), answers.count(6), max(answers)) == (1, 8, 6)
    assert "not on open at sizes ((5, 3),)" in texts(log, "refused")[0]


def test_a_build_waits_for_room_and_a_large_one_must_win_by_more(log, monkeypatch):
    large = Fake("large", 0.1 / 1.06, memory=Memory(2e9, 2e9))
    monkeypatch.setattr(runtime.memory, "room", lambda: Room(Memory(1e9, math.inf)))
    program = Program(large)
    program.call(100)
    assert (large.builds, "no room for 2000 MB" in texts(log, "refused")[0]) == (0, True)
    monkeypatch.setattr(runtime.memory, "room", lambda: Room(in_use=3e9))
    assert (program.call(200), program.verdicts()["large"].outcome) == ("plain", "lost")


@pytest.mark.parametrize("writes", [False, True])
def test_calls_go_on_during_a_real_build_and_a_write_voids_it(monkeypatch, writes):
    def until(state):
        while program.controller.state is not state:
            program.call()

    monkeypatch.setattr(runtime, "build_thread", BuildThread())
    program = Program(holder := Fake("holder", 0.01, freezes=True))
    holder.gate = threading.Event()
    until(State.BUILDING)
    callers = [threading.Thread(target=program.call, args=[20]) for _ in range(4)]
    for step in ("start", "join"):
        for each in callers:
            getattr(each, step)()
    assert (program.controller.state, holder.builds) == (State.BUILDING, 1)
    if writes:
        program.write()
    holder.gate.set()
    until(State.WAITING if writes else State.RACING)
    assert [each.outcome for each in program.verdicts().values()] == ["postponed"] * writes


def test_determinism_drops_what_the_clock_chose(monkeypatch):
    program = Program(Fake("fast", 0.02))
    assert program.call(40) == "fast"
    tf.config.experimental.enable_op_determinism()
    try:
        assert program.call(200) == "plain"
    finally:
        from tensorflow.python.framework.config import disable_op_determinism

        disable_op_determinism()


def test_fp32_races_under_amp_unless_amp_is_forced():
    def precisions(amp):
        return {(name, each.name) for name, each in lineup(Config(amp=amp)).challengers}

    assert {("tensorflow", "fp32"), ("openvino", "fp32"), ("xla", "bf16")} < precisions("auto")
    assert {precision for _, precision in precisions("force")} == {"bf16"}
    assert {precision for _, precision in precisions(None)} == {"fp32"}
    assert Program(Fake("full", 0.04), first=Fake("halved", 0.1, precision=BF16)).call(40) == "full"


@pytest.mark.parametrize(("seconds", "wins"), [(0.5, True), (0.9, True), (1, False), (3, False)])
def test_a_race_ignores_a_slow_first_call(seconds, wins):
    race, extra = Race(clock := Clock(), 1.03), 50
    while race.challenger_wins() is None:
        challenged = race.enter()
        clock.now += (took := seconds + extra if challenged else 1)
        race.leave(challenged, took, None, disturbed=False)
        extra = 0
    assert race.challenger_wins() == wins


def test_a_side_that_needs_a_few_calls_to_warm_its_cache_still_wins():
    race, in_a_row = Race(clock := Clock(), 1.03), 0
    while race.challenger_wins() is None:
        in_a_row = (in_a_row + 1) * (challenged := race.enter())
        clock.now += (took := 0.0003 if in_a_row > 4 else 0.0007 if challenged else 0.0005)
        race.leave(challenged, took, None, disturbed=False)
    assert race.speed_up == pytest.approx(5 / 3)


@pytest.mark.parametrize("speed_up", [1, 2])
def test_overlapping_calls_are_judged_by_throughput(speed_up):
    """Eight threads share one core, and the challenger's calls jump the queue."""
    race = Race(clock := Clock(), 1.03)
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


@pytest.mark.parametrize("seconds", [0.001, 0.1])
def test_a_trace_with_a_clear_lead_wins_without_a_turn_of_the_eager_call(seconds):
    race = Race(clock := Clock(), 1.03, par=3 * seconds)
    for _ in range(2):
        assert (race.challenger_wins(), race.enter()) == (None, True)
        clock.now += seconds
        race.leave(True, seconds, (), disturbed=False)
    assert (race.challenger_wins(), race.speed_up) == (True, pytest.approx(3))
