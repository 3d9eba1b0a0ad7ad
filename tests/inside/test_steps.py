"""A hot function of the user's is traced whole, and the program cannot tell."""

import collections
import gc
import inspect
import marshal
import math
import pickle
import random
import subprocess
import sys
import traceback
import types
import weakref

import cloudpickle
import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds
from test_parts import assert_as_plain

rng = np.random.default_rng(0)
X, Y = tf.constant(rng.standard_normal((6, 4)), "float32"), tf.constant(rng.integers(3, size=6))
W = rng.standard_normal((4, 3)).astype("f")
STEPS, COUNT, RATE = 30, 0, 0.1


class Net(tf.Module):
    def __init__(self):
        self.w, self.b, self.unused = tf.Variable(W), tf.Variable(tf.zeros(3)), tf.Variable(1.0)

    def __call__(self, x):
        return tf.tanh(x @ self.w) + self.b


def loss_and_gradients(net, x=X, y=Y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, net(x)))
    return loss, tape.gradient(loss, [net.w, net.b, net.unused])


def descend(net, gradients, rate=0.1):
    for weight, gradient in zip([net.w, net.b, net.unused], gradients, strict=True):
        if gradient is not None:
            weight.assign_sub(rate * gradient)


def plain_step(net, x=X, y=Y):
    loss, gradients = loss_and_gradients(net, x, y)
    descend(net, gradients)
    return loss


@pytest.fixture
def whole(hook, monkeypatch):
    """For each step's name, how many of its calls a trace has answered."""
    hook_module("hooks.steps").patches(None)
    counts, target = collections.Counter(), hook_module("tracer.steps.target").StepTarget

    def counted(self, runner, seconds, note=target.note_answer):
        counts[self.name.rpartition(".")[2]] += runner is not self.reference
        note(self, runner, seconds)

    monkeypatch.setattr(target, "note_answer", counted)
    return counts


@pytest.fixture
def as_plain(keras, hook, whole):
    def check(work, name="step", least=5):
        assert_as_plain(keras, hook, work, traced=least)
        assert whole[name] >= least

    return check


def test_a_step_of_modules_is_one_trace(as_plain):
    def work():
        net = Net()
        for _ in range(STEPS):
            yield plain_step(net), net.trainable_variables

    as_plain(work, "plain_step")


def test_a_keras_step_with_clipping_and_metrics_is_one_trace(keras, as_plain):
    def work():
        layers, entropy = keras.layers, keras.losses.SparseCategoricalCrossentropy(True)
        dense = layers.Dense(3, kernel_regularizer="l2")
        model = keras.Sequential([keras.Input((4,)), layers.BatchNormalization(), dense])
        optimizer, mean = keras.optimizers.Adam(0.01), keras.metrics.Mean()

        def step(x, y):
            with tf.GradientTape() as tape:
                loss = entropy(y, model(x, training=True)) + sum(model.losses)
            weights = model.trainable_variables
            clipped, _ = tf.clip_by_global_norm(tape.gradient(loss, weights), 0.1)
            optimizer.apply_gradients(zip(clipped, weights, strict=True))
            mean.update_state(loss)
            return loss

        for at in range(STEPS):
            yield step(X[: 6 - at % 3].numpy(), Y[: 6 - at % 3]), mean.result(), model.weights

    as_plain(work)


def test_nested_and_persistent_tapes_keep_their_meaning(as_plain):
    def work():
        net = Net()

        def step(x):
            with tf.GradientTape(persistent=True) as outer:
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = net(x)
                penalty = tf.reduce_sum(inner.gradient(y, x) ** 2)
            descend(net, outer.gradient(penalty, [net.w, net.b, net.unused]), 0.001)
            return penalty, outer.gradient(y, net.b), outer.gradient(penalty, net.b)

        for _ in range(STEPS):
            yield step(X)

    as_plain(work)


def test_a_step_without_a_tape_of_its_own_is_differentiated(as_plain):
    def work():
        net = Net()

        def step(x):
            for _ in range(4):
                x = tf.sin(x) * 1.1
            return net(x)

        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                y = step(X)
            yield y, tape.gradient(y, [net.w, net.unused])

    as_plain(work)


def test_a_gradient_through_a_branch_stays_eager(keras, hook, whole):
    def work():
        net = Net()

        def step(x):
            with tf.GradientTape() as tape:
                y = tf.cond(x[0, 0] > 0, lambda: net(x) * net.unused, lambda: net(x))
            return [each is None for each in tape.gradient(y, [net.w, net.unused])]

        for at in range(STEPS):
            yield step(X if at < STEPS - 3 else -X)

    assert_as_plain(keras, hook, work, traced=0)
    assert not whole["step"]
    assert hook.said("through a branch")


class Adam:
    """Keeps tensors in lists, and its count in Python."""

    def __init__(self, net):
        self.net, self.count, self.history, self.last = net, 0, [], {}
        self.means, self.squares, self.total = [0 * net.w, 0 * net.b], [0 * net.w, 0 * net.b], 0.0

    def step(self, x):
        loss, (*gradients, _) = loss_and_gradients(self.net, x)
        self.count += 1
        rate = 0.01 * math.sqrt(1 - 0.99**self.count) / (1 - np.power(0.9, self.count))
        self.means = [0.9 * a + 0.1 * b for a, b in zip(self.means, gradients, strict=True)]
        for at, weight in enumerate([self.net.w, self.net.b]):
            self.squares[at] = 0.99 * self.squares[at] + 0.01 * gradients[at] ** 2
            weight.assign_sub(rate * self.means[at] / (tf.sqrt(self.squares[at]) + 1e-3))
        self.history.append(float(loss))
        self.last["loss"] = loss
        self.total += float(loss) / 2
        return loss.numpy()


def test_writes_are_made_again_after_each_traced_call(as_plain):
    def work():
        adam = Adam(Net())
        for at in range(2 * STEPS):
            loss = adam.step(X)
            assert (type(loss), type(adam.total), adam.count % 40) == (
                np.float32,
                float,
                (at + 1) % 40,
            )
            adam.count %= 40
            yield loss, adam.history, adam.last, adam.total, adam.means, adam.squares

    as_plain(work, least=STEPS)


def test_globals_and_cells_are_read_and_written(as_plain):
    def work():
        global COUNT, RATE
        net, last, COUNT = Net(), X, 0

        def step():
            global COUNT
            nonlocal last
            COUNT += 1
            loss, gradients = loss_and_gradients(net, last)
            descend(net, gradients, RATE / COUNT)
            last, _ = last * 0.99, [last for _ in range(2)]
            return loss

        for at in range(2 * STEPS):
            RATE = 0.5 * 0.99**at
            yield step(), COUNT, last

    as_plain(work, least=STEPS)


def test_changing_numbers_and_arrays_share_one_trace(hook, as_plain):
    def work():
        net = Net()

        def step(x, labels, at, rate):
            loss, gradients = loss_and_gradients(net, (x / 2).astype("float32"), labels[::-1])
            descend(net, gradients, rate * min(1.0, at / 5) / len(x))
            return loss, at + 1, x.sum()

        for at in range(1, 2 * STEPS):
            yield step(X.numpy().astype(float) + at, Y.numpy(), 5 + at, 0.1 / at)

    as_plain(work, least=STEPS)
    assert not hook.said("step: its trace was dropped")


def test_a_rare_branch_on_a_number_runs_in_python(as_plain, capsys):
    def work():
        net = Net()

        def step(at):
            loss = plain_step(net)
            if at % 37 == 0:
                print("at", at)
            return loss

        for at in range(1, 3 * STEPS):
            yield step(at)

    as_plain(work, least=STEPS)
    assert capsys.readouterr().out.split() == ["at", "37", "at", "74"] * 2


@pytest.mark.parametrize("second_is_traced", [False, True])
def test_a_seed_that_comes_twice_draws_on_as_its_kernel_would(
    as_plain, monkeypatch, second_is_traced
):
    def work():
        # With so few seeds, they soon repeat as 31 bits do in a long run.
        monkeypatch.setattr(sys.modules["tensorflow.python.eager.context"], "_MAXINT32", 150)

        def step():
            return tf.tanh(tf.random.normal((5,)) * 2 + 1) * 3 - 1

        for _ in range(STEPS):
            yield step()
        for _ in range(2 * STEPS):
            yield step() if second_is_traced else tf.random.normal((3,))

    as_plain(work)


def test_random_draws_come_from_the_eager_streams(as_plain):
    def work():
        net, own = Net(), np.random.default_rng(1)

        def step():
            noise = tf.random.normal((6, 4)) + tf.random.uniform((4,), -1, 1) * random.random()
            noise += tf.random.truncated_normal(()) + np.random.rand(6, 4) + own.normal()
            labels = tf.random.uniform((6,), maxval=3, dtype=tf.int32)
            return plain_step(net, tf.nn.dropout(noise, 0.2), labels)

        for _ in range(STEPS):
            yield step(), tf.random.uniform(()), random.random(), np.random.rand(), own.random()

    as_plain(work)


def test_unseeded_draws_differ_and_leave_no_seed(whole):
    def step():
        return tf.reduce_sum([tf.random.normal(()) * 2 for _ in range(5)])

    tf.random.set_seed(None)
    assert len({float(step()) for _ in range(STEPS)}) == STEPS
    assert whole["step"] > 5
    assert tf.compat.v1.random.get_seed(None) == (None, None)


def test_a_failed_step_raises_in_its_own_words_and_is_applied_as_far_as_it_came(hook, as_plain):
    errors = []

    def work():
        net, seen, log = Net(), tf.Variable(0.0), []

        def step(y):
            log.append(1)
            seen.assign_add(1.0)
            loss = plain_step(net, X + tf.random.normal(()) / seen, y)
            log.append(2)
            return loss

        for at in range(STEPS):
            try:
                yield step(Y + (at == STEPS - 5))
            except tf.errors.InvalidArgumentError as error:
                frames = traceback.extract_tb(error.__traceback__)
                places = [(x.name, x.lineno) for x in frames if x.name != "counted"]
                errors.append((error.message, places))
            yield net.w, seen, log

    as_plain(work)
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        (lambda loss: print(end=""), "it calls `print`"),
        (lambda loss: 1 if float(loss) > 0.5 else 2, "looks at a tensor's value"),
        (lambda loss: 1 if loss > 0.5 else 2, "test_steps.py"),
        (lambda loss: tf.random.normal((), seed=1), "stateful random stream"),
    ],
)
def test_a_step_that_needs_python_keeps_it_and_its_callees_are_traced(
    hook, whole, as_plain, statement, why
):
    def work():
        net = Net()

        def step():
            return statement(plain_step(net))

        for _ in range(STEPS):
            yield step(), net.w

    as_plain(work, "plain_step")
    assert not whole["step"]
    assert [x for x in hook_module("events").log if x.subject == "step" and why in x.text]


def described(net, /, x=X, *rest, y=Y, **others):
    """A step with every kind of parameter."""
    return plain_step(net, x, y) + len(rest) + len(others)


def test_the_function_looks_the_same_and_gets_its_code_back(whole):
    def looks():
        source = inspect.getsource(described), inspect.signature(described).parameters.keys()
        return *source, described.__doc__, vars(described), pickle.dumps(described)

    before, code, net = looks(), described.__code__, Net()
    losses = [float(described(net, X, 1, y=Y, other=2)) for _ in range(STEPS)]
    assert whole["described"]
    assert losses[-1] > 2
    assert looks() == before
    assert float(tf.function(described)(net)) < 2
    hook_module("tracer.steps.step").release_all()
    assert described.__code__ is code


def test_a_step_can_be_sent_to_a_process_without_the_hook(whole):
    scale = 3.0

    def step(x, by=2.0):
        return tf.add_n([x * scale * by * math.tau for _ in range(5)])

    step.__module__ = "__main__"
    wanted = [float(step(tf.ones(()))) for _ in range(STEPS)][-1]
    assert whole["step"]
    copy = types.FunctionType(
        marshal.loads(marshal.dumps(step.__code__)), globals(), None, None, step.__closure__
    )
    assert float(copy(tf.ones(()), 2.0)) == pytest.approx(wanted)
    code = "import pickle, sys; print(float(pickle.load(sys.stdin.buffer)(1.0)))"
    given = cloudpickle.dumps(step)
    done = subprocess.run(
        [sys.executable, "-E", "-c", code], input=given, capture_output=True, timeout=120
    )
    assert float(done.stdout) == pytest.approx(wanted)


@pytest.mark.parametrize("way", ["argument", "global", "cell"])
def test_a_dropped_model_is_freed(keras, whole, way):
    def descend_on(model):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(X) ** 2)
        model.layers[0].kernel.assign_sub(0.01 * tape.gradient(loss, model.layers[0].kernel))

    def step(given=None):
        descend_on(given or globals().get("MODEL") or model)

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    globals()["MODEL"] = model if way == "global" else None
    for _ in range(STEPS):
        step(model) if way == "argument" else step()
    assert whole["step"] or whole["descend_on"]
    wait_for_builds()
    alive = weakref.ref(model)
    gc.collect()
    count = whole.total()
    step(model) if way == "argument" else step()
    assert whole.total() == count + 1
    model = globals()["MODEL"] = None
    gc.collect()
    assert alive() is None


def test_sonnet_modules_and_optimizers_are_traced(as_plain):
    snt = pytest.importorskip("sonnet")

    class Own(snt.Module):
        def __init__(self):
            super().__init__()
            self.body, self.norm, self.gain = snt.nets.MLP([5, 3]), snt.BatchNorm(True, True), 1.0

        def __call__(self, x):
            return self.body(self.norm(x, is_training=True)) * self.gain

    def work():
        model, optimizer = Own(), snt.optimizers.Adam(0.01)

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x) ** 2)
            optimizer.apply(
                tape.gradient(loss, model.trainable_variables), model.trainable_variables
            )
            return loss

        for at in range(STEPS):
            model.gain = 1.0 + (at > 20)
            yield step(X), model.variables

    as_plain(work)


def test_a_large_array_is_indexed_in_python_and_never_copied(as_plain):
    data = np.zeros((100_000, 4), "float32")

    def work():
        net, data[:] = Net(), np.arange(4)

        def step():
            return plain_step(net, data[np.random.randint(len(data), size=6)])

        for _ in range(STEPS):
            data[:] += 0.01
            yield step()
        steps = hook_module("tracer.steps.step")._steps.values()
        guards = [calls._guards for each in steps for calls in each._calls.values()]
        assert not [x for each in guards for x in each.reads.values() if "data" in str(x.source)]

    as_plain(work)


def test_a_recursive_function_keeps_its_depth(whole):
    def nested(x, depth):
        return nested(tf.sin(x), depth - 1) if depth else x

    for _ in range(STEPS):
        nested(X, 20)
    assert nested(X, sys.getrecursionlimit() - len(inspect.stack(0)) - 50).shape == X.shape


def test_a_count_that_another_thread_moves_on_meanwhile_is_not_lost(whole, monkeypatch):
    adam, trace = Adam(Net()), hook_module("tracer.trace").Trace
    for _ in range(STEPS):
        adam.step(X)

    def overtaken(self, args, run=trace._run):
        adam.count += 100
        return run(self, args)

    monkeypatch.setattr(trace, "_run", overtaken)
    adam.step(X)
    assert adam.count == STEPS + 101


def test_a_long_call_is_not_recorded_to_its_end(hook, whole):
    hooks = []

    def step(turns):
        x = X
        for _ in range(turns):
            x = tf.sin(x)
        if turns > 20:
            hooks.append(sys.gettrace())

    while not hook_module("tracer.steps.step")._steps:
        step(20)
    step(7000)
    assert (hooks, hook.said("runs too long")) == ([None], 1)


def counts(given, at, row):
    given["count"] += 1


def clamps(given, at, row):
    given["count"] = min(given["count"], STEPS - 5)


def fills_its_argument(given, at, row):
    np.cumsum(row, 0, None, row)


def converts_twice(given, at, row):
    watched, other = tf.convert_to_tensor(row), tf.convert_to_tensor(row)
    with tf.GradientTape() as tape:
        tape.watch(watched)
        product = watched * other
    return tape.gradient(product, watched)


def compares_identity(given, at, row):
    return at is given["count"]


def uses_a_key(given, at, row):
    return {at // STEPS: row}


@pytest.mark.parametrize(
    "statement",
    [counts, clamps, fills_its_argument, converts_twice, compares_identity, uses_a_key],
)
def test_a_changing_argument_keeps_all_that_python_can_see(keras, hook, whole, statement):
    def work():
        net = Net()

        def step(given, at, row):
            return plain_step(net), statement(given, at, row)

        for at in range(STEPS):
            given, row = {"count": at + (at < STEPS - 3)}, np.arange(3.0) + at
            loss, found = step(given, at, row)
            yield (
                loss,
                found,
                given,
                row,
                [type(x) is int for x in found or ()] if statement is uses_a_key else 0,
            )

    assert_as_plain(keras, hook, work)
    assert whole["step"] or hook.said("step: not traced")


def test_arguments_that_never_repeat_or_never_end_are_left_alone(whole):
    endless, recorded = [], []
    endless.append(endless)

    def step(net, unused):
        return plain_step(net)

    def other(batch):
        recorded.append(None)
        return plain_step(batch.net)

    net = Net()
    batches = [types.SimpleNamespace(net=net) for _ in range(STEPS)]
    losses = [float(step(net, endless)) + float(other(batch)) for batch in batches]
    assert losses[-1] < losses[0]
    assert (whole["step"], whole["other"], len(recorded)) == (0, 0, STEPS)
    assert whole["plain_step"]
