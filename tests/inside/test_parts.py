"""A program cannot tell that its layers, losses, metrics, optimizers and own code are traced."""

import gc
import logging
import math
import os
import random
import time
import weakref
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((6, 4)).astype("f"), rng.integers(3, size=6)
SETTINGS, STEPS = {"gain": 1.0}, 6


def plain_data(value):
    """With the kind of each gradient, and each mask."""
    if isinstance(value, tf.IndexedSlices):
        return "slices", tf.convert_to_tensor(value).numpy()
    mask = getattr(value, "_keras_mask", None)
    return ("none", 0) if value is None else (f"mask {mask}", np.asarray(value).copy())


def assert_as_plain(keras, hook, work, traced=1):
    """`work` yields what the program sees. `traced` calls at least must have run on a trace."""

    def seen():
        keras.utils.set_random_seed(0)
        return [plain_data(x) for step in work() for x in tf.nest.flatten(step)]

    found = seen()
    assert hook.answered["trace"] >= traced
    with hook.aside():
        wanted = seen()
    assert [kind for kind, _ in found] == [kind for kind, _ in wanted]
    for (_, ours), (_, theirs) in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-5)


def own(keras, call, **parts):
    def initialise(self):
        keras.Model.__init__(self)
        self.first, self.last = keras.layers.Dense(5, "tanh"), keras.layers.Dense(3)
        for name, value in parts.items():
            setattr(self, name, value)

    def build(self, shape):
        self.first.build((None, 4))
        self.last.build((None, 5))
        self.built = True

    methods = {"__init__": initialise, "call": call, "build": build, "__module__": __name__}
    return type("Own", (keras.Model,), methods)()


def usual(self, x):
    return self.last(self.first(x) * SETTINGS["gain"]) / math.sqrt(x.shape[-1])


def tf_variable(weight):
    return weight if isinstance(weight, tf.Variable) else weight.value


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "AdamW"])
def test_a_tutorials_loop_runs_on_traces_alone(keras, hook, name):
    def work():
        norm = keras.layers.BatchNormalization()
        model = own(
            keras, lambda m, x, training=False: usual(m, m.norm(x, training=training)), norm=norm
        )
        optimizer, accuracy = (
            getattr(keras.optimizers, name)(0.01),
            keras.metrics.SparseCategoricalAccuracy(),
        )
        loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        for step in range(STEPS + 2):
            with tf.GradientTape() as tape:
                loss = loss_of(Y, scores := model(X * step, training=True))
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            yield loss, accuracy(Y, scores), model.get_weights(), optimizer.iterations.numpy()

    if getattr(keras, "__version__", "").startswith("3.4."):
        assert_as_plain(keras, hook, work, traced=3 * STEPS - 1)
        pytest.skip("the answers agree, but an optimizer's update stays eager on Keras 3.4")
    assert_as_plain(keras, hook, work, traced=4 * STEPS - 2)
    assert not hook.said("not traced")


def test_gradients_keep_their_kinds(keras, hook):
    def work():
        ids, layers = keras.Input((2,), dtype="int32"), keras.layers
        hidden = layers.Flatten()(layers.Embedding(9, 3)(ids))
        model, optimizer = (
            keras.Model(ids, [layers.Dense(1)(hidden) for _ in "ab"]),
            keras.optimizers.Adam(),
        )
        for step in range(STEPS):
            with tf.GradientTape() as tape:
                used, _ = model(np.array([[step, 7]] * (1 + step % 2), "int32"))
            yield (gradients := tape.gradient(used, model.trainable_variables))
            optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
            yield model.get_weights()

    assert_as_plain(keras, hook, work, traced=3)


def test_a_branch_that_is_not_taken_gives_no_gradient(keras, hook, monkeypatch):
    state = hook_module("state").runtime
    monkeypatch.setattr(state, "config", replace(state.config, trace_models="all"))

    def call(self, x):
        hidden = self.first(x)
        return tf.cond(x[0, 0] > 0, lambda: self.last(hidden), lambda: hidden[:, :3])

    def work():
        model = own(keras, call)
        for sign in [1] * STEPS + [-1] * STEPS:
            with tf.GradientTape() as tape:
                found = model(sign * X)
            yield tape.gradient(found, model.trainable_variables)

    assert_as_plain(keras, hook, work)


@pytest.mark.parametrize("result", [1, 2])
def test_a_loop_gives_no_gradient_to_what_it_did_not_use(keras, hook, result):
    def call(self, x, steps):
        def step(at, kept, changed):
            return at + 1, kept * 2, changed + self.last(hidden)

        hidden = self.first(x)
        return tf.while_loop(lambda at, *_: at < steps, step, (0, hidden, hidden[:, :3]))[result]

    def work():
        model = own(keras, call)
        for steps in [2] * STEPS + [0] * 2:
            with tf.GradientTape() as tape:
                found = model(X, tf.constant(steps))
            yield tape.gradient(found, model.trainable_variables)

    assert_as_plain(keras, hook, work)


def test_a_stacked_cells_state_gives_no_gradient_to_the_cell_above(keras, hook):
    def work():
        cells = [keras.layers.GRUCell(3), keras.layers.GRUCell(2)]
        outputs = keras.layers.RNN(cells, return_state=True)(given := keras.Input((4, 1)))
        model = keras.Model(given, outputs)
        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                lower = model(X[:, :, None])[1]
            yield tape.gradient(lower, model.trainable_variables)

    assert_as_plain(keras, hook, work, traced=0)
    assert hook.said("through a loop")


def test_an_embedding_in_a_cell_gets_slices(keras, hook):
    class Cell(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.state_size, self.table = 2, keras.layers.Embedding(3, 2)

        def call(self, x, states):
            hidden = self.table(tf.cast(x[:, 0] > 0, tf.int32)) + states[0]
            return hidden, [hidden]

    def work():
        model = keras.Sequential([keras.layers.RNN(Cell())])
        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                found = model(X[:, :, None])
            yield tape.gradient(found, model.trainable_variables)

    assert_as_plain(keras, hook, work, traced=0)
    assert hook.said("not traced")


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
def test_a_recurrent_layers_loop_is_traced_under_a_tape(keras, hook, name):
    def work():
        layers, recurrent = keras.layers, getattr(keras.layers, name)
        embedded = layers.Embedding(3, 4, mask_zero=True)(ids := keras.Input((3,), dtype="int32"))
        _, *state = recurrent(2, return_state=True)(embedded)
        decoded = recurrent(2, return_sequences=True)(embedded, initial_state=state)
        model = keras.Model(ids, layers.Bidirectional(recurrent(2))(decoded))
        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                found = model(np.array([[1, 2, 0], [2, 1, 1]], "int32"))
            yield tape.gradient(found, model.trainable_variables)

    assert_as_plain(keras, hook, work)
    assert not hook.said("through a loop")


def test_a_penalty_through_a_branch_that_has_no_second_gradient(keras, hook):
    def work():
        layers = keras.layers
        parts = layers.CenterCrop(8, 5), layers.GlobalAveragePooling2D(), layers.Dense(3, "tanh")
        model, x = keras.Sequential([*parts]), tf.ones((2, 7, 5, 3))
        for _ in range(STEPS):
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    found = model(x)
                penalty = tf.square(inner.gradient(found, x))
            try:
                yield outer.gradient(penalty, model.trainable_variables)
            except LookupError:  # TensorFlow 2.15 and 2.17 raise where 2.22 gives None.
                yield 0

    assert_as_plain(keras, hook, work)


def test_a_missing_second_gradient_is_raised_only_where_it_is_needed(keras, hook):
    def call(self, x):
        hidden = tf.nn.local_response_normalization(self.first(x)[:, None, None])[:, 0, 0]
        return tf.tanh(self.last(tf.concat([hidden[:, 2:], hidden[:, :2]], 1)))

    def work():
        model, x = own(keras, call), tf.constant(X)
        for is_needed in [False, True] * STEPS:
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    found = model(x)
                of_input, of_bias = inner.gradient(found, [x, model.last.bias])
            if is_needed:
                with pytest.raises(LookupError, match="LRNGrad"):
                    outer.gradient(of_input, model.trainable_variables)
            else:
                yield of_input, outer.gradient(of_bias, model.trainable_variables)

    assert_as_plain(keras, hook, work)


def test_a_result_that_another_is_computed_from_gets_its_gradient(keras, hook):
    def work():
        features = keras.layers.Dense(5, "tanh")(given := keras.Input((4,)))
        model = keras.Model(given, [features, keras.layers.Dense(3, "softmax")(features)])
        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                found, scores = model(X)
                best = scores[:, 0]
            yield tape.gradient(best, [found, scores._keras_logits, model.trainable_variables])

    assert_as_plain(keras, hook, work, traced=4)


def nested(model, x):
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = model(x)
        penalty = tf.reduce_sum(inner.gradient(y, x) ** 2)
    return outer.gradient(penalty, model.trainable_variables)


def third_derivative(model, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = model(x)
        for _ in range(3):
            y = tape.gradient(y, x)
    return y


def persistent(model, x):
    with tf.GradientTape(persistent=True) as tape:
        y = model(x)
        sums = tf.reduce_sum(y), tf.reduce_sum(y**2)
    return [tape.gradient(each, model.trainable_variables) for each in sums]


def two_tapes(model, x):
    with tf.GradientTape() as first, tf.GradientTape() as second:
        y = model(tf.concat([model(x), x[:, :1]], 1))
    return first.gradient(y, model.first.weights), second.gradient(y, model.last.weights)


def jacobians(model, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = model(x)
    return tape.batch_jacobian(y, x), tape.jacobian(y, model.last.bias, experimental_use_pfor=False)


def hessian(model, x):
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = model(x)
        gradient = inner.gradient(y, model.first.bias)
    return outer.jacobian(gradient, tf_variable(model.first.bias))


def forward_mode(model, x):
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = model(x)
    return accumulator.jvp(y), persistent(model, x)


def recomputed(model, x):
    with tf.GradientTape() as tape:
        y = tf.recompute_grad(lambda x: model(x))(x)
    return tape.gradient(y, model.trainable_variables)


def paused(model, x):
    with tf.GradientTape() as tape:
        with tape.stop_recording():
            constant = model(x)
        y = model(2 * x) * constant
    return tape.gradient(y, model.trainable_variables)


def chosen_variables(model, x):
    model(x)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(tf_variable(model.last.bias))
        y = model(x)
    with tf.GradientTape() as every:
        model(x)
    return tape.gradient(y, [x, model.trainable_variables]), every.watched_variables()


def write_between(model, x):
    with tf.GradientTape() as tape:
        y = model(x)
    model.last.kernel.assign(-model.last.kernel)
    return tape.gradient(y, model.trainable_variables)


@pytest.mark.parametrize(
    "step",
    [
        *(nested, third_derivative, persistent, two_tapes, jacobians, hessian, forward_mode),
        *(recomputed, paused, chosen_variables, write_between),
    ],
)
def test_tapes_keep_their_meaning(keras, hook, step):
    def work():
        model = own(keras, usual)
        return (step(model, tf.constant(X + at)) for at in range(STEPS))

    assert_as_plain(keras, hook, work, traced=2)


@pytest.mark.parametrize("step", [persistent, write_between])
def test_a_recurrent_layer_under_tapes(keras, hook, step):
    def work():
        model = own(keras, lambda m, x: usual(m, m.gru(x[:, :, None])), gru=keras.layers.GRU(4))
        return (step(model, tf.constant(X + at)) for at in range(2 * STEPS))

    assert_as_plain(keras, hook, work, traced=2)


@tf.custom_gradient
def clipped(x):
    return x, lambda dy: tf.clip_by_value(dy, -SETTINGS["gain"] / 9, SETTINGS["gain"] / 9)


def counts(self, x):
    self.count += tf.executing_eagerly()
    return usual(self, x)


def keeps(self, x):
    self.kept = self.first(x) if tf.executing_eagerly() else None
    return usual(self, x)


def adds_loss(self, x):
    self.add_loss(tf.reduce_sum(x))
    return usual(self, x)


def tolerates(self, x):
    try:
        x = x + float(x[0, 0])
    except TypeError:
        x = x * 0
    return usual(self, x)


UNMODELLED = {
    "counter": (counts, "it sets `self.count`"),
    "attribute": (keeps, "it calls `tf.executing_eagerly`"),
    "list": (lambda m, x: (m.notes.append(len(m.notes)), usual(m, x))[1], "it changes `self.notes"),
    "losses": (adds_loss, "adds to model.losses"),
    "value": (lambda m, x: usual(m, x if x[0, 0] > 2 else -x), "tracing it failed"),
    "handler": (tolerates, "it catches an exception"),
    "python's stream": (lambda m, x: usual(m, x * random.random()), "it calls `random.random`"),
    "numpy's stream": (lambda m, x: usual(m, x * np.random.rand()), "it calls `np.random.rand`"),
    "own stream": (lambda m, x: usual(m, x * m.stream.random()), "it uses `self.stream`"),
    "tensorflow's stream": (lambda m, x: usual(m, x * tf.random.uniform(())), "random stream"),
    "gradient": (lambda m, x: clipped(usual(m, x)), "it calls `clipped`"),
    "print": (lambda m, x: (print(end=""), usual(m, x))[1], "it calls `print`"),
    "logging": (lambda m, x: (logging.debug(""), usual(m, x))[1], "it calls `logging.debug`"),
    "clock": (lambda m, x: usual(m, x + 0 * time.time()), "it calls `time.time`"),
    "environment": (lambda m, x: usual(m, x + len(os.getenv("X", ""))), "it calls `os.getenv`"),
}


@pytest.mark.parametrize("way", UNMODELLED)
def test_what_is_not_modelled_drops_to_parts_and_names_its_line(keras, hook, monkeypatch, way):
    call, why = UNMODELLED[way]

    def work():
        model = own(keras, call, count=0, notes=[], kept=None, stream=np.random.default_rng(0))
        for at in range(STEPS + 2):
            monkeypatch.setitem(SETTINGS, "gain", 1.0 + (at > STEPS))
            with tf.GradientTape() as tape:
                y = model(tf.constant(X + at))
            seen = model.count, len(model.notes), model.kept, model.losses
            yield y, tape.gradient(y, model.trainable_variables), seen
        yield random.random(), np.random.rand(), tf.random.uniform(())

    assert_as_plain(keras, hook, work, traced=4)
    (said,) = {str(each) for each in hook._log if why in str(each)}
    assert "Python of yours" not in said or f"{__file__}:" in said


def test_a_recorded_call_runs_no_python_and_sees_every_change(keras, hook, monkeypatch):
    def call(self, x):
        scaled = keras.layers.Lambda.call(self.scaling, x)
        steps = []
        for layer in (self.first, self.last):
            steps.append(layer(steps[-1] if steps else scaled))
        return {"y": steps[-1] * self.options.get("gain", 1), "hidden": tf.nn.gelu(steps[0])}

    def work():
        scaling = keras.layers.Lambda(lambda x: x * np.float32(SETTINGS["gain"]))
        model = own(keras, call, options={}, scaling=scaling)
        monkeypatch.setitem(SETTINGS, "gain", 1.0)
        for change in (
            lambda: model.options.update({"gain": 3}),
            lambda: SETTINGS.update(gain=2.0),
            lambda: setattr(model.first, "activation", keras.activations.relu),
            lambda: None,
        ):
            yield from (model(X) for _ in range(2 * STEPS))
            change()

    assert_as_plain(keras, hook, work, traced=12)
    assert (hook.said("not traced"), hook.said("`SETTINGS['gain']` changed")) == (0, 1)


def test_dropout_masks_and_training_reach_each_part(keras, hook):
    def call(self, ids):
        self.count += 1
        embedded = self.dropout(self.embedding(ids), training=True)
        return embedded, self.later(embedded), self.pooling(embedded)

    def work():
        layers = keras.layers
        parts = {"dropout": layers.Dropout(0.5, seed=1), "later": layers.Dropout(0.5, seed=2)}
        parts |= {"embedding": layers.Embedding(9, 4, mask_zero=True)}
        model = own(keras, call, count=0, pooling=layers.GlobalAveragePooling1D(), **parts)
        return (model(tf.constant([[at, 3, 0]])) for at in range(STEPS + 2))

    assert_as_plain(keras, hook, work, traced=4)


def test_a_change_to_a_layer_or_an_optimizer_holds_from_the_next_step(keras, hook):
    def work():
        model, optimizer = own(keras, usual), keras.optimizers.SGD(0.1, momentum=0.9)
        for change in (
            lambda: setattr(optimizer, "learning_rate", 0.01),
            lambda: setattr(optimizer, "momentum", 0.5),
            lambda: setattr(optimizer, "clipnorm", 0.01),
            lambda: setattr(model.first, "trainable", False),
            lambda: None,
        ):
            for _ in range(STEPS):
                with tf.GradientTape() as tape:
                    y = model(X) ** 2 / 9
                weights = model.trainable_variables
                optimizer.apply_gradients(zip(tape.gradient(y, weights), weights, strict=True))
                yield model.get_weights(), len(tape.watched_variables())
            change()

    assert_as_plain(keras, hook, work, traced=20)


def test_errors_keep_their_types_under_a_tape(keras, hook):
    def work():
        model, loss_of = own(keras, usual), keras.losses.SparseCategoricalCrossentropy(True)
        for labels in [Y] * STEPS + [Y + 9, Y[:2], Y]:
            try:
                with tf.GradientTape() as tape:
                    loss = loss_of(labels, model(X))
                yield tape.gradient(loss, model.trainable_variables)
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                yield isinstance(error, ValueError)

    assert_as_plain(keras, hook, work, traced=4)


def test_layers_of_one_configuration_share_a_trace(keras, hook):
    def work():
        layers = [keras.layers.Dense(4, each) for each in ["tanh"] * 3 + ["relu"]]
        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                y = tf.constant(X)
                for layer in layers:
                    y = layer(y)
            yield y, tape.gradient(y, [layer.kernel for layer in layers])

    gc.collect()
    assert_as_plain(keras, hook, work, traced=12)
    assert hook.said("shares the trace") == 2


@pytest.mark.usefixtures("challengers_win")
def test_parts_get_no_traces_while_the_whole_awaits_one_for_wider_sizes(keras, hook, monkeypatch):
    runtime = hook_module("state").runtime
    monkeypatch.setattr(runtime, "config", replace(runtime.config, patience=0.5))
    policy = hook_module("selection.policy")
    monkeypatch.setattr(policy, "_taken", lambda *args: 0)
    part = keras.layers.Dense(3, name="part")
    model = keras.Sequential([keras.Input((None, 4)), part], name="whole")
    for rows in (1, 2, 3, 4, 5, 6):
        model(tf.ones((rows, 5, 4)))
    assert hook.said("whole: its eager calls are traced")
    monkeypatch.setattr(policy, "_taken", lambda seconds, offer, _: 1e9 * (offer == whole))
    whole = policy.trace_of(len(list(hook_module("compat.keras_parts").layers_of(model))))
    traced = hook.answered["trace"]
    for _ in range(10):
        model(tf.ones((2, 7, 4)))
    assert (hook.answered["trace"], hook.said("part: its eager calls")) == (traced, 0)


def test_all_that_was_traced_is_freed(keras, hook):
    def trained():
        model, optimizer, loss_of = own(keras, usual), keras.optimizers.Adam(), keras.losses.Huber()
        for _ in range(STEPS):
            with tf.GradientTape() as tape:
                loss = loss_of(X[:, :3], model(X))
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return [weakref.ref(x) for x in (model, optimizer, loss_of, tf_variable(weights[0]))]

    references = trained()
    wait_for_builds()
    for _ in range(3):
        gc.collect()
    assert hook.answered["trace"] >= 6
    assert [each() for each in references] == [None] * 4


MANY = rng.standard_normal((2500, 4))


@pytest.mark.parametrize(
    ("call", "is_chunked"),
    [
        (usual, True),
        (lambda m, x: tf.nn.softmax(tf.reshape(usual(m, x), (-1, 1, 3)))[:, 0, :2], True),
        (lambda m, x: usual(m, x - tf.reduce_mean(x, 0)), False),
        (lambda m, x: tf.nn.softmax(usual(m, x), 0), False),
        (lambda m, x: usual(m, tf.cumsum(x)), False),
        (lambda m, x: usual(m, x[::-1]), False),
        (lambda m, x: usual(m, tf.reshape(tf.transpose(x), (-1, 4))), False),
        (
            lambda m, x: usual(m, x + tf.cast(tf.range(tf.shape(x)[0])[:, None] // 40, x.dtype)),
            False,
        ),
        (lambda m, x: usual(m, x) / tf.cast(tf.shape(x)[0], x.dtype), None),
    ],
)
def test_predict_takes_many_rows_at_once_if_they_do_not_mix(keras, hook, capsys, call, is_chunked):
    def work():
        model = own(keras, call)
        model(MANY[:1])
        yield model.predict(MANY, verbose=2), model.predict(MANY[:1100], 16, verbose=0)
        yield int(capsys.readouterr().out.partition("/")[0])

    assert_as_plain(keras, hook, work, traced=0)
    assert is_chunked in (None, bool(hook.said("rows at once")))


def test_callbacks_and_errors_see_each_batch_of_many_rows(keras, hook):
    def work():
        ids, ends = keras.Input((), dtype="int32"), []
        model = keras.Model(ids, keras.layers.Embedding(9, 2)(ids))
        note = keras.callbacks.LambdaCallback()
        note.on_predict_batch_end = lambda batch, logs: ends.append(logs["outputs"])
        x = np.arange(2500, dtype="int32") % 9
        yield model.predict(x, verbose=0), model.predict(x, verbose=0, callbacks=[note]), ends
        with pytest.raises(tf.errors.InvalidArgumentError):
            model.predict(x + (np.arange(2500) == 2400) * 9, verbose=0)

    assert_as_plain(keras, hook, work, traced=0)
    assert hook.said("rows at once")


@pytest.mark.parametrize("name", ["LayerNormalization", "BatchNormalization"])
def test_a_penalty_through_an_op_whose_gradient_uses_a_tape(keras, hook, name):
    def work():
        layers, x = keras.layers, tf.constant(X.reshape(2, 1, 3, 4))
        model = keras.Sequential([getattr(layers, name)(), layers.Dense(3, "tanh")])
        for _ in range(STEPS):
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    y = model(x, training=True)
                penalty = tf.reduce_sum(inner.gradient(y, x) ** 2)
            yield outer.gradient(penalty, model.trainable_variables)

    assert_as_plain(keras, hook, work)
