"""Writes a whole training step around a generated model: state, numbers, draws and updates."""

import random
import textwrap

import python_writing
from python_writing import USES, Statement

# Set-up that gives a place the value `{v}`, and the place.
PLACES = [
    ("P{n} = {v}", "P{n}"),
    ("P{n} = Plain({v})", "P{n}.v"),
    ("P{n} = Slotted({v})", "P{n}.v"),
    ("P{n} = Hidden({v})", "P{n}.v"),
    ("P{n} = Fields(v={v})", "P{n}.v"),
    ("P{n} = module({v})", "P{n}.v"),
    ("P{n} = local({v})", "P{n}.v"),
    ("P{n} = class_with({v})", "P{n}.v"),
    ("P{n} = class_with({v})()", "P{n}.v"),
    ("P{n} = tf.Module()\nP{n}.v = {v}", "P{n}.v"),
    ("P{n} = tf.Module()\nP{n}.v = [0, {v}]", "P{n}.v[1]"),
    ("P{n} = {{'k': {v}}}", "P{n}['k']"),
    ("P{n} = collections.OrderedDict(k=[{v}])", "P{n}['k'][0]"),
    ("P{n} = [{v}, 0]", "P{n}[0]"),
    ("P{n} = [0, {v}]", "P{n}[-1]"),
    ("model.p{n} = {v}", "model.p{n}"),
    ("trainer.p{n} = {v}", "self.p{n}"),
    ("trainer.p{n} = Data({v})", "self.p{n}.v"),
]
# A first value, what the step does with the place `{p}`, and what the program does between steps.
STATE = [
    ("0", "{p} += 1", ""),
    ("0", "{p} += 1\nx = x / {p}", "if at % 9 == 0: {p} = 0"),
    ("0", "x = x + {p} % 3\n{p} = {p} + 1", ""),
    ("1.0", "{p} *= 0.9\nx = x * math.sqrt({p})", ""),
    ("1.0", "x = x * {p}", "{p} = 1 + at % 4 / 4"),
    ("1.0", "x = x * {p}", "{p} = [1, 2.0, np.float32(3), True][at // 14 % 4]"),
    ("1.0", "old, {p} = {p}, 2.0\nx = x * {p}\n{p} = old", "{p} = 1.0 + at // 20"),
    ("0.0", "{p} += float(tf.reduce_mean(tf.tanh(x)))", ""),
    ("0.0", "{p} = tf.reduce_mean(x).numpy() * 2 - rate", ""),
    ("0", "if at % 5 == 0:\n    {p} += 1", ""),
    ("None", "{p} = x", ""),
    ("None", "{p} = {{'b': x, 'a': [at, x + 1]}}", ""),
    ("tf.zeros(3)", "{p} = tf.stop_gradient(0.5 * {p} + tf.tanh(x[0]))\nx = x + {p}", ""),
    ("tf.zeros(3)", "x = x + {p}", "{p} = tf.ones(3) * (at % 3)"),
    ("[tf.ones(3)]", "{p} = [tf.sin(y + 1) for y in {p}]\nx = x * {p}[0]", ""),
    ("np.ones(3)", "x = x * {p}", "{p} = np.full(3, at % 3 / 2)"),
    ("np.ones(3)", "{p} *= 0.9\nx = x * {p}", ""),
    ("np.ones(3)", "{p} = {p} * 0.9\nx = x * {p}.astype('float32')", ""),
    ("[]", "{p}.append(x)", "if at % 7 == 0: {p} = []"),
    ("[]", "{p}.append(float(x[0, 0]))\n{p}.append(at)", "if at % 7 == 0: {p}.clear()"),
    ("[1.0]", "{p}.append(rate)\nx = x * {p}[-2]", ""),
    ("[1.0]", "{p}.append(1.0)\nx = x / len({p})", ""),
    ("[]", "{p} += [at]", ""),
    ("collections.deque(maxlen=2)", "{p}.append(tf.reduce_sum(x))", ""),
    ("{{}}", "{p}[at % 3] = x", ""),
]
# Numbers between 0 and 4 that differ from step to step.
NUMBERS = [
    *("rate", "(at % 3)", "(at // 16 % 3)", "min(rate, 1.2)", "math.cos(at) ** 2", "abs(-rate)"),
    *("np.float32(rate)", "float(np.exp(-rate))", "round(rate, 1)", "(1.0 if at % 4 else 2.0)"),
    *("float(row.mean())", "row[at % 3]", "len(row)", "float(isinstance(rate, float))"),
    *("random.random()", "np.random.uniform(0, rate)", "float(own.integers(3))"),
]
OTHERS = [
    "x = x + row",
    "x = x * notes['at']\nnotes['at'] += 1",
    "notes['at'] = min(notes['at'], 30)",
    "notes['seen'].append(x)",
    "x = x + np.cumsum(row, 0, None, row)",
    "x = x * (2 if at is notes['at'] else 1)",
    "x = x * tf.constant(rate)",
    "x = x * tf.cast(at % 3, x.dtype)",
    "x = x + tf.gather(CONSTANT, at % 2)",
    "x = x + CONSTANT[at % 2]",
    "x = x + tf.gather([1.0, 2.0], at // 40)",
    "x = x + 1 / (at % 19)",
    "x = x + TABLE[at % 3]",
    "x = x + DATA[own.integers(len(DATA), size=1)]",
    "x = x + DATA[at : at + 1]\nDATA[at + 1] += 1",
    "x = x + tf.random.normal([3])",
    "x = x * tf.random.uniform(tf.shape(x), 0.5, 1 + rate)",
    "x = x + tf.cast(tf.random.uniform([], maxval=3, dtype=tf.int64), x.dtype)",
    "x = x + tf.random.normal([3], seed=3)",
    "x = x + tf.random.shuffle(CONSTANT * [1, 2])[0]",
    "x = tf.nn.dropout(x, rate / 8)",
    "x = x + np.random.normal(size=3)",
    "x = x + random.choice([1, 2])",
    "seen.assign_add(1.0)\nx = x + tf.gather([1.0], tf.cast(seen, tf.int32) % 17 // 16)",
    "x = x + seen\nseen.assign(tf.tanh(x[0, 0]))\nx = x + seen",
    "with tf.GradientTape() as inner:\n    inner.watch(x)\n    y = tf.sin(x) * w\n"
    "x = x + inner.gradient(y, x)",
    "x = tf.cond(x[0, 0] > 0, lambda: x * spare, lambda: x)",
    "x = x + tf.gather(table, [at % 3])",
    "x = x + (1.0 if float(x[0, 0]) > 0 else 0.0)",
    "was, model.norm.momentum = model.norm.momentum, 0.5\nx = model.norm(x, training=True)\n"
    "model.norm.momentum = was",
    "mean.update_state(x)",
    "x = x + sum(y[0] * 0 + 1 for y in held.trainable_variables)",
]
UPDATES = [
    "",
    "for y, dy in zip(weights, gradients):\n    if dy is not None:\n"
    "        y.assign_sub(rate * 0.01 * tf.convert_to_tensor(dy))",
    "optimizer.apply_gradients([pair for pair in zip(gradients, weights) if pair[0] is not None])",
]
RESULTS = ["loss", "float(loss), at", "loss.numpy(), results", "None", "gradients[:3]", "row"]
STEP = """
import random
own, TABLE = np.random.default_rng(0), np.arange(9.0).reshape(3, 3)
DATA = own.normal(size=(50_000, 3))
w, spare, table = tf.Variable([1.0, 0.5, 2.0]), tf.Variable(1.0), tf.Variable(tf.ones((3, 3)))
seen, mean, held = tf.Variable(0.0, trainable=False), keras.metrics.Mean(), tf.Module()
held.w, weights = w, [w, spare, model.dense.kernel, table]
optimizer = keras.optimizers.SGD(0.01, momentum=0.5)
optimizer.build(weights)
class Trainer:
    def step(self, inputs, at, rate, row, notes):
        global {names}
        with tf.GradientTape() as tape:
            results = model(inputs)
            x = tf.convert_to_tensor(tf.nest.flatten(results)[0])
{body}
            loss = tf.reduce_mean(tf.tanh(x) * w)
        gradients = tape.gradient(loss, weights)
{update}
        return {result}
self = trainer = Trainer()
{after}
def between(at):
    global {names}
    DATA[at] = at % 2
{between}
def whole_state():
    return [state(), w, spare, table, seen, mean.result(), model.norm.moving_mean, {state}]
"""


def statement(n):
    rng = random.Random(n)
    kind = rng.choices(["state", "number", "other"], [3, 2, 2])[0]
    if kind == "number":
        return Statement(rng.choice(USES).format(v=rng.choice(NUMBERS)).replace("self.", "model."))
    if kind == "other":
        return Statement(rng.choice(OTHERS))
    (setup, place), (value, text, between) = rng.choice(PLACES), rng.choice(STATE)
    place = place.format(n=n)
    after = setup.format(n=n, v=value.format())
    return Statement(text.format(p=place), "", after, (between.format(p=place),), place)


def program_for(seed, packages, engines):
    rng, program = random.Random(-seed), python_writing.program_for(seed, packages, engines)
    return program | {
        "kind": "step",
        "is_taped": rng.random() < 0.05,
        "layers": program["layers"][: rng.random() < 0.4],
        "steps": [rng.randrange(10**9) for _ in range(rng.choice([1, 1, 2, 3]))],
        "update": rng.randrange(len(UPDATES)),
        "returns": rng.randrange(len(RESULTS)),
    }


def source_of(program):
    """As `python_writing.source_of`."""
    text, arguments, changes = python_writing.source_of(program)
    if program["kind"] != "step":
        return text, arguments, changes
    statements = list(map(statement, program["steps"]))
    between = ["pass", *(change for each in statements for change in each.changes)]
    text += STEP.format(
        names=", ".join(["unused", *(f"P{n}" for n in program["steps"])]),
        body=textwrap.indent("\n".join(each.text for each in statements), " " * 12),
        update=textwrap.indent(UPDATES[program["update"]], " " * 8),
        result=RESULTS[program["returns"]],
        after="\n".join(each.after for each in statements),
        between=textwrap.indent("\n".join(between), "    "),
        state=", ".join(each.state for each in statements),
    )
    return text, arguments, changes
