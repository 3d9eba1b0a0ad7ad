"""A trace is made only from what was recorded: each read has a guard, and all else is refused."""

import collections
import configparser
import copy
import dataclasses
import functools
import gc
import io
import itertools
import logging
import pickle
import queue
import signal
import sys
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds
from test_parts import assert_as_plain

X, HOT = tf.constant([[0.2, 0.5, 0.7]]), 5


def layer_of(keras, call, **attributes):
    layer = type("Own", (keras.layers.Layer,), {"call": call, "__module__": __name__})(name="own")
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def hot(layer, *args):
    return [layer(*args or [X]) for _ in range(HOT)][-1]


def whole_traces(hook):
    return hook.said("own: its eager calls are traced")


def guards_of(layer):
    calls = hook_module("tracer.eager_calls").eager_calls_of(layer, "layer")
    (runner,) = (x for each in calls._controllers.values() for x in each.ledger.kept)
    return runner.guards[-1]


@dataclasses.dataclass
class Config:
    scale: float = 1.0


class Settings(collections.UserDict):
    pass


def matched(config):
    match config:
        case Config(scale=scale):
            return scale


@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (Config, matched, lambda x: setattr(x, "scale", 2.0)),
        (lambda: Settings(scale=1.0), lambda x: x["scale"], lambda x: x.update(scale=2.0)),
        (lambda: {1: 0}, len, lambda x: x.update({2: 0})),
        (lambda: {1}, lambda x: 1.0 + (2 in x), lambda x: x.add(2)),
        (lambda: np.ones((9, 2), "f"), lambda x: x[3, :1], lambda x: x.__setitem__(3, 2)),
        (lambda: [[1.0]], lambda x: sum(map(sum, x)), lambda x: x[0].append(1.0)),
    ],
    ids=["match", "subclass", "length", "membership", "slice", "nested"],
)
def test_a_read_has_a_guard(keras, hook, make, read, change):
    held = make()
    layer = layer_of(keras, lambda self, x: x * read(held))
    np.testing.assert_allclose(hot(layer), X)
    assert whole_traces(hook)
    change(held)
    np.testing.assert_allclose(layer(X), 2 * X)


def test_a_new_seed_or_generator_holds_from_the_next_call(keras, hook):
    def call(self, x):
        noise = keras.random.normal([3]) if hasattr(keras, "ops") else 0
        return x + noise + tf.random.get_global_generator().normal([3])

    def work():
        # Up to Keras 3.12, a new seed leaves the global generator as it is.
        keras.backend.clear_session()
        layer = layer_of(keras, call)
        for seed, of_generator in ((0, 0), (7, 0), (7, 1)):
            keras.utils.set_random_seed(seed)
            tf.random.set_global_generator(tf.random.Generator.from_seed(of_generator))
            yield from (layer(X) for _ in range(HOT))

    assert_as_plain(keras, hook, work, traced=2)


def test_a_patched_function_of_tensorflows_is_seen(keras, hook, monkeypatch):
    own, builtin = (
        layer_of(keras, lambda self, x: tf.nn.elu(x)),
        keras.layers.Activation("softsign"),
    )
    hot(own), hot(builtin)
    assert hook.said("its eager calls are traced") == 2
    monkeypatch.setattr(tf.nn, "elu", tf.negative)
    np.testing.assert_allclose(own(X), -X)
    monkeypatch.setattr(tf.nn, "softsign", tf.negative)
    found = builtin(X)
    with hook.aside():
        np.testing.assert_allclose(found, builtin(X))


def test_a_refused_call_keeps_nothing_alive_that_the_program_drops(keras, hook):
    """A tf.function raises once its variable is gone, and a file is flushed when it is freed."""
    held, calls = {"scale": tf.Variable(2.0)}, []

    def call(self, x):
        y = x * held["scale"]
        calls.append(1)
        return y

    layer, dropped = layer_of(keras, call), weakref.ref(held["scale"])
    gc.disable()
    try:
        hot(layer)
        del held["scale"]
        assert dropped() is None
    finally:
        gc.enable()
    assert hook.said("it changes `calls`")


def test_a_guard_compares_only_what_the_call_read(keras, hook):
    words, table = {f"word {at}": at for at in range(50_000)}, np.ones((50_000, 3), "f")

    class Vocabulary(keras.layers.Layer):
        @property
        def words(self):
            return words

        def call(self, x):
            known = self.words.get("word 1") + ("word 2" in words)
            return x * table[7] * known / len(self.words) / table.shape[0]

    constant = keras.initializers.Constant(table)
    embedding = keras.layers.Embedding(50_000, 3, embeddings_initializer=constant)
    lookup = keras.layers.StringLookup(vocabulary=list(words))
    for layer, x in (
        (Vocabulary(), X),
        (embedding, tf.ones(1, "int32")),
        (lookup, tf.constant(["a"])),
    ):
        hot(layer, x)
        guards = guards_of(layer)
        compared = [each.expected for each in (*guards.reads.values(), *guards.contents.values())]
        sizes = (
            len(x)
            for each in compared
            if type(each) is tuple
            for x in (each, *each)
            if type(x) in (tuple, bytes)
        )
        assert len(compared) + sum(sizes) < 3000


class Ini(configparser.ConfigParser):
    pass


class Tagged(logging.LoggerAdapter):
    pass


class Events(queue.Queue):
    pass


def test_a_subclass_hides_no_state_or_effect_of_its_base(keras, hook):
    ini, text, events, logger = Ini(), io.StringIO(), Events(), logging.Logger("net")
    ini["net"], log = {"scale": "1"}, Tagged(logger, {})
    logger.addHandler(logging.StreamHandler(text))
    scaled = layer_of(keras, lambda self, x: x * ini.getfloat("net", "scale"))
    hot(scaled)
    ini.set("net", "scale", "2")
    np.testing.assert_allclose(scaled(X), 2 * X)
    hot(layer_of(keras, lambda self, x: log.warning("called") or x))
    hot(layer_of(keras, lambda self, x: events.put(1) or x))
    assert (text.getvalue().count("called"), events.qsize()) == (HOT, HOT)
    assert hook.said("whose state cannot be seen") == 3


def test_a_write_that_changes_nothing_is_still_a_write(keras, hook):
    last = {}

    def call(self, x):
        last["input"] = x
        return x + 1

    hot(layer := layer_of(keras, call))
    assert last["input"] is X
    layer(other := 2 * X)
    assert last["input"] is other
    line = call.__code__.co_firstlineno + 1
    assert hook.said(f"write at call, {__file__}:{line}: it changes `last`); move the write")


def test_a_write_that_only_tracing_would_make_is_never_made(keras, hook):
    seen = []

    def call(self, x):
        if not hasattr(x, "numpy"):
            seen.append(x)
        return x + 1

    layer = layer_of(keras, call)
    layer.build(X.shape)
    layer.built = True
    hot(layer)
    assert (seen, whole_traces(hook), hook.said("it changes `seen`")) == ([], 0, 1)


def test_a_missing_key_is_not_added_while_tracing(keras, hook):
    seen = collections.defaultdict(int, dict.fromkeys([1, 2, 3], 0))
    layer = layer_of(keras, lambda self, x: x + seen[x.shape[0]])
    for rows in (1, 2, 3) * HOT:
        layer(tf.ones(rows))
    assert list(seen) == [1, 2, 3]


def test_a_branch_within_a_line_must_go_the_same_way(keras, hook):
    layer = layer_of(keras, lambda self, x: x * (2 if hasattr(x, "numpy") and x[0, 0] > 5 else 1))
    hot(layer)
    np.testing.assert_allclose(layer(X + 9), 2 * (X + 9))
    assert hook.said("it goes another way when traced")


def test_a_callable_written_in_c_is_not_frozen(keras, hook):
    def work():
        rates = itertools.chain(itertools.repeat(0.1, 3 * HOT), itertools.repeat(0.5))
        optimizers = getattr(keras.optimizers, "legacy", keras.optimizers)
        optimizer = (keras.optimizers if hasattr(keras, "ops") else optimizers).SGD(rates.__next__)
        weight = keras.layers.Layer().add_weight(shape=(3,), initializer="ones")
        for _ in range(5 * HOT):
            optimizer.apply_gradients([(X[0], weight)])
            yield weight.numpy()

    assert_as_plain(keras, hook, work, traced=0)
    assert hook.said("not traced")


def test_a_variable_that_python_reads_is_not_built_in(keras, hook):
    beta = tf.Variable(1.0)
    get_value = getattr(keras.backend, "get_value", None) or keras.ops.convert_to_numpy
    hot(layer := layer_of(keras, lambda self, x: x * get_value(beta)))
    beta.assign(2.0)
    np.testing.assert_allclose(layer(X), 2 * X)


def test_a_function_whose_file_has_changed_is_not_traced(keras, hook, tmp_path):
    (path := tmp_path / "edited.py").write_text("def call(self, x):\n    return x * 2\n")
    exec(compile(path.read_text(), str(path), "exec"), known := {})
    path.write_text("def call(self, x):\n    return x * 30\n")
    np.testing.assert_allclose(hot(layer_of(keras, known["call"])), 2 * X)
    assert hook.said("its source is missing or has changed")


def test_a_backward_function_runs_at_each_step(keras, hook):
    def call(self, x):
        def backward(*given, upstream=None):
            return -self.strength * (given[0] if upstream is None else upstream)

        return getattr(keras, "ops", tf).custom_gradient(lambda x: (tf.identity(x), backward))(x)

    def work():
        layer = layer_of(keras, call, strength=0.1)
        for at in range(2 * HOT):
            with tf.GradientTape() as tape:
                tape.watch(X)
                y = layer(X)
            layer.strength = 0.1 if at <= HOT else at
            yield tape.gradient(y, X)

    assert_as_plain(keras, hook, work, traced=0)
    assert hook.said("its backward pass runs Python of yours")


def test_a_librarys_own_backward_function_is_traced(keras, hook):
    def work():
        layer = layer_of(keras, lambda self, x: tf.nn.silu(x))
        for _ in range(HOT):
            with tf.GradientTape() as tape:
                tape.watch(X)
                y = layer(X)
            yield tape.gradient(y, X)

    assert_as_plain(keras, hook, work, traced=2)


def test_arguments_keep_their_order_and_identity(keras, hook):
    def work():
        joined = layer_of(keras, lambda self, x: tf.concat(list(x.values()), 0))
        asking = layer_of(keras, lambda self, x: x[0] * (2 if x[0] is x[1] else 1) + x[2])
        a, b = X, X + 1
        yield from (hot(joined, each) for each in ({"a": a, "b": b}, {"b": b, "a": a}))
        yield from (hot(asking, each) for each in ([a, b, a], [a, a, b], [a, b, b]))

    assert_as_plain(keras, hook, work, traced=8)


def test_results_keep_their_identity(keras, hook):
    held = tf.ones(2)
    layer = layer_of(keras, lambda self, x: {"z": x, "y": (y := x * 3), "x": y, "a": held})
    for x in [X] * HOT + [X + 1]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            found = layer(x)
        assert list(found) == ["z", "y", "x", "a"]
        assert (found["z"] is x, found["y"] is found["x"], found["a"] is held) == (True,) * 3
        np.testing.assert_allclose(tape.gradient(found["y"], found["z"]), 3)
    assert hook.answered["trace"] >= 3


@pytest.mark.parametrize("sizes", [[4], [4, 5, 6]], ids=["exact", "open"])
def test_a_size_that_depends_on_values_is_not_built_in(keras, hook, sizes):
    def call(self, x):
        kept = tf.boolean_mask(x, x > 0)
        return tf.zeros(()) if kept.shape[0] == 0 else tf.reduce_mean(kept)

    layer = layer_of(keras, call)
    for size in sizes * HOT:
        layer(tf.ones(size))
    assert (float(layer(-tf.ones(4))), whole_traces(hook)) == (0, 0)
    assert hook.said("it looks at a size that can differ")


def test_parts_are_traced_where_the_whole_would_need_a_trace_for_every_size(keras, hook):
    part = keras.layers.Dense(2, name="part")
    layer = layer_of(keras, lambda self, x: part(x) / x.shape[0])
    for rows in range(2, 16):
        layer(tf.ones((rows, 3)))
    assert hook.said("part: its eager calls are traced")


def test_a_size_that_python_looked_at_gets_a_trace_of_its_own(keras, hook):
    layer = layer_of(keras, lambda self, x: x * (2.0 if x.shape[0] == 3 else 1.0))
    for size in (4, 5, 6, 3):
        hot(layer, 0 * tf.ones(size))
    before = hook.answered["trace"]
    assert (layer(tf.ones(3)).numpy().tolist(), hook.answered["trace"]) == ([2] * 3, before + 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda self, x: x / tf.cast(tf.shape(x)[0], x.dtype),
        lambda self, x: x * tf.where(tf.shape(x)[0] > 1, 1.0, 2.0),
        lambda self, x: x / (x.shape[0] or 32),
    ],
    ids=["share", "lone", "static"],
)
def test_predict_keeps_a_batchs_size_that_the_model_uses(keras, hook, call):
    def work():
        x = np.ones((4801, 1), "f")
        x[:4700] = 0
        yield keras.Sequential([keras.Input((1,)), layer_of(keras, call)]).predict(x, verbose=0)

    assert_as_plain(keras, hook, work, traced=0)
    assert not hook.said("rows at once")


FORMULAS = {
    "bucket": (lambda x: tf.floor(x / 41.0), [41.0, 82.0, 123.0]),
    "log of softmax": (lambda x: tf.math.log(tf.nn.softmax(x)), [120.0, 0.0, 1.0]),
    "log of one plus": (lambda x: tf.math.log(1.0 + x) * 1e9, [1e-9, 1.0, 2.0]),
    "log of exp": (lambda x: tf.math.log(tf.exp(x)), [100.0, -200.0, 1.0]),
    "two scales": (lambda x: x * 1e20 * 1e-20, [1e20, 1.0, 2.0]),
    "times zero": (lambda x: x * 0.0, [np.inf, np.nan, 1.0]),
    "over a root": (lambda x: x / tf.sqrt(x), [0.0, np.inf, 4.0]),
}


@pytest.fixture(params=["tensorflow", "xla", "openvino"])
def engine(request, monkeypatch):
    runtime, name = hook_module("state").runtime, request.param
    options = {"jit": "on" if name == "xla" else "off", "engine": name.replace("xla", "tensorflow")}
    monkeypatch.setattr(runtime, "config", replace(runtime.config, **options))
    return name


@pytest.mark.parametrize("name", FORMULAS)
def test_a_trace_computes_what_its_eager_ops_would(keras, hook, engine, name):
    formula, extreme = FORMULAS[name]
    layer = layer_of(keras, lambda self, x, y: (formula(x), y @ tf.ones((3, 3))))
    hot(layer, X, X)
    wait_for_builds()
    assert hook.answered["trace"] and hook.answered[engine]
    found = layer(x := tf.constant([extreme]), X)[0]
    with hook.aside():
        np.testing.assert_allclose(found, formula(x), rtol=1e-5)


def test_an_error_comes_from_an_unused_op_and_between_the_same_writes(keras, hook, engine):
    def call(self, x, at):
        self.before.assign_add(1)
        tf.gather(x, at, axis=1)
        tf.debugging.assert_less(at, 99)
        self.after.assign_add(1)
        return x @ tf.ones((3, 3))

    layer = layer_of(keras, call, before=tf.Variable(0), after=tf.Variable(0))
    hot(layer, X, tf.constant([1]))
    assert whole_traces(hook)
    with pytest.raises(tf.errors.InvalidArgumentError):
        layer(X, tf.constant([9]))
    assert (layer.before.numpy(), layer.after.numpy()) == (HOT + 1, HOT)


def test_a_layer_that_was_traced_is_copied_and_pickled_as_ever(keras, hook):
    layer = keras.layers.Dense(3, kernel_initializer="ones")
    wanted, saved = hot(layer), pickle.dumps(layer)
    assert hook.answered["trace"] and b"zentf" not in saved
    for other in (copy.deepcopy(layer), pickle.loads(saved)):
        np.testing.assert_allclose(other(X), wanted)


def test_recording_leaves_classes_and_functions_as_they_were(keras, hook):
    made = []

    def call(self, x):
        made.append(lambda: x)
        return x * config.scale

    config, layer, code = Config(), layer_of(keras, call), call.__code__
    hot(layer_of(keras, lambda self, x: x * config.scale))
    hot(layer)
    assert call.__code__ is code and len({each.__code__ for each in made}) == 1
    assert not any("__getattribute__" in vars(each) for each in (Config, *type(layer).__mro__[:-1]))


def while_tracing(monkeypatch, step):
    """Its frame passes for the runtime's own, so the recorder lets it run."""
    trace = hook_module("tracer.trace")

    def interrupted(*args, own=trace.Trace._traced):
        step()
        return own(*args)

    interrupted.__code__ = interrupted.__code__.replace(co_filename=trace.__file__)
    monkeypatch.setattr(trace.Trace, "_traced", interrupted)


def test_a_signal_handler_runs_whole_while_a_call_is_traced(keras, hook, monkeypatch):
    handled = []
    while_tracing(monkeypatch, functools.partial(signal.raise_signal, signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, lambda number, frame: handled.append(number))
    try:
        hot(layer_of(keras, lambda self, x: x + 1))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (handled, whole_traces(hook)) == ([signal.SIGUSR1], 1)


def test_another_thread_may_run_the_same_code_while_it_is_recorded(keras, hook, monkeypatch):
    def note(notes):
        notes += [1.0]
        return len(notes)

    seen = []
    thread = threading.Thread(target=note, args=[seen])
    while_tracing(monkeypatch, thread.join)
    while_tracing(monkeypatch, thread.start)
    hot(layer_of(keras, lambda self, x: x * note([])))
    assert (seen, whole_traces(hook)) == ([1.0], 1)


if sys.version_info >= (3, 12):

    def test_a_debugger_that_uses_monitoring_stops_in_every_call(keras, hook):
        def call(self, x):
            return 2 * x

        hot(layer := layer_of(keras, call))
        stops, monitoring, tool = [], sys.monitoring, sys.monitoring.DEBUGGER_ID
        monitoring.use_tool_id(tool, "debugger")
        try:
            monitoring.register_callback(tool, monitoring.events.LINE, lambda *_: stops.append(1))
            monitoring.set_local_events(tool, call.__code__, monitoring.events.LINE)
            hot(layer)
        finally:
            monitoring.set_local_events(tool, call.__code__, 0)
            monitoring.free_tool_id(tool)
        assert (len(stops), whole_traces(hook)) == (HOT, 1)


@pytest.mark.parametrize(("guard_seconds", "is_kept"), [(0.01, True), (3.0, False)])
def test_a_trace_races_with_its_guards_on_its_side(
    keras, hook, monkeypatch, guard_seconds, is_kept
):
    """On a clock that only the eager call and the guards move."""
    now, runtime = [0.0], hook_module("state").runtime
    monkeypatch.setattr(runtime, "config", replace(runtime.config, patience=0.01))
    controller = hook_module("selection.controller").Controller
    monkeypatch.setattr(controller.__init__, "__defaults__", (lambda: now[0],))

    def slowed(owner, name, seconds):
        def method(*args, original=getattr(owner, name)):  # noqa: B008
            now[0] += seconds
            return original(*args)

        monkeypatch.setattr(owner, name, method)

    slowed(hook_module("tracer.target").EagerTarget, "_eager", 1.0)
    slowed(hook_module("tracer.python.guards").Guards, "holds", guard_seconds)
    monkeypatch.setattr(hook_module("targets.function").policy, "survey_of", lambda nodes: None)
    layer = layer_of(keras, lambda self, x: x + 1)
    for _ in range(20):
        # A race ignores calls that run beside a build, such as one that an earlier test began.
        wait_for_builds()
        layer(X)
    before = hook.answered["trace"]
    hot(layer)
    assert before and hook.answered["trace"] - before == (HOT if is_kept else 0)
    assert is_kept or hook.said("its trace, with its guards, had 0.33 times the speed of eager")
