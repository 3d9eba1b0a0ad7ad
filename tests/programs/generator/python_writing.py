"""Writes a model's `call` from a grammar of reads, writes, calls, classes and control flow.

A program is a list of numbers, each the seed of one statement, so that it can be shrunk.
"""

import itertools
import random
import textwrap
from typing import NamedTuple

from python_state import PRELUDE, place

# Where the outermost holder lives: its name in the call, its name outside, and its first binding.
ROOTS = [
    ("G{n}", "G{n}", "before"),
    ("self.a{n}", "model.a{n}", "after"),
    ("self.c{n}", "Net.c{n}", "after"),
    ("type(self).c{n}", "Net.c{n}", "after"),
    ("self.dense.d{n}", "model.dense.d{n}", "after"),
]
# Ways in which a number `{v}` reaches the tensor `x`.
USES = [
    "x = x * {v}",
    "x = x + {v}",
    "x = scaled(x, {v})",
    "x = self.scaled(x, by={v})",
    "x = (lambda y: y * {v})(x)",
    "x = tf.map_fn(lambda row: row * {v}, x)",
    "x = tf.cond(tf.shape(x)[0] > 0, lambda: x * {v}, lambda: x)",
    "x = functools.reduce(operator.mul, [x, {v}])",
    "x = sum(map(functools.partial(scaled, x), [{v}, 0.0]))",
    "x = Data(x * {v}).v",
    "x = Pair(x, {v})[0] * Plain({v}).v",
    "if {v} > 1.5:\n    x = -x",
    "x = x + 1 if {v} > 1.5 and x is not None else x",
    "for _ in range(int({v})):\n    x = x + 0.5",
    "turns = 0\nwhile turns < {v}:\n    turns += 1\n    x = x * 0.9",
    "parts = []\nparts.append(x * {v})\nparts += [x]\nx = tf.add_n(parts)",
    "with tf.name_scope('part'):\n    x = x - {v}",
    "try:\n    x = x * {v}\nfinally:\n    x = x + 1",
    "def inner(y, by={v}):\n    return y * by\nx = inner(x)",
    "@custom_gradient\ndef turned(y):\n    def backward(*dys, upstream=None):\n"
    "        return (dys[0] if upstream is None else upstream) * {v}\n"
    "    return tf.identity(y), backward\nx = turned(x)",
    "match int({v}):\n    case 1:\n        x = x + 1\n    case other:\n        x = x * other",
]
# Ways in which a library calls the user's Python. Each is some set-up and a statement.
CALLBACKS = [
    ("model.l{n} = keras.layers.Lambda(lambda y: y * {v})", "x = self.l{n}(x)"),
    ("model.l{n} = keras.layers.Activation(lambda y: y + {v})", "x = self.l{n}(x)"),
    (
        "class L{n}(keras.layers.Dense):\n    def call(self, y):\n"
        "        return super().call(y) * {v}\nmodel.l{n} = L{n}(3)",
        "x = self.l{n}(x)",
    ),
    (
        "class A{n}:\n    def __call__(self, y):\n        return y * {v}\n"
        "model.l{n} = keras.layers.Dense(3, A{n}())",
        "x = self.l{n}(x)",
    ),
    (
        "@tf.custom_gradient\ndef f{n}(y):\n    return tf.identity(y), lambda dy: -dy * {v}",
        "x = f{n}(x)",
    ),
    (
        "def f{n}(y):\n    def backward(*given, upstream=None):\n"
        "        return (given[0] if upstream is None else upstream) * {v}\n"
        "    return tf.identity(y), backward",
        "x = custom_gradient(f{n})(x)",
    ),
    ("@tf.function\ndef f{n}(y):\n    return y * {v}", "x = f{n}(x)"),
]
# Set-up, a statement, and an expression for the state that it leaves.
WRITES = [
    ("model.w{n} = 0", "self.w{n} += 1", "model.w{n}"),
    ("W{n} = {{}}", "W{n}['last'] = x", "W{n}.get('last')"),
    ("W{n} = Plain(None)", "W{n}.v = x", "W{n}.v"),
    ("W{n} = Plain(None)", "setattr(W{n}, 'v', x)", "W{n}.v"),
    ("W{n} = [None]", "W{n}[0] = given", "W{n}"),
    ("W{n} = []", "W{n}.append(1)", "len(W{n})"),
    ("W{n} = []", "list(map(W{n}.append, [1]))", "len(W{n})"),
    ("W{n} = []", "alias = W{n}\nalias += [1]", "len(W{n})"),
    ("W{n} = set()", "W{n}.add(x.shape[0])", "sorted(W{n}, key=str)"),
    ("W{n} = collections.deque([1, 2, 3])", "W{n}.rotate()", "list(W{n})"),
    ("W{n} = collections.defaultdict(int)", "W{n}[x.shape[0]]", "sorted(W{n}, key=str)"),
    ("W{n} = 0\ndef w{n}():\n    global W{n}\n    W{n} += 1", "w{n}()", "W{n}"),
    ("W{n} = closure(0)", "W{n}.put(x)", "W{n}.get()"),
    ("W{n} = np.zeros(2)", "W{n}.reshape(-1)[0] += 1", "W{n}.copy()"),
    ("W{n} = np.zeros(2)", "np.add(W{n}, 1, out=W{n})", "W{n}.copy()"),
    ("W{n} = Events()", "W{n}.put(1)", "W{n}.qsize()"),
    ("W{n} = io.StringIO()", "print(1, file=W{n})", "W{n}.tell()"),
    (
        "T{n} = io.StringIO()\nlog{n} = logging.Logger('net')\n"
        "log{n}.addHandler(logging.StreamHandler(T{n}))\nW{n} = Tagged(log{n}, {{}})",
        "W{n}.warning('called')",
        "T{n}.tell()",
    ),
    ("W{n} = itertools.count().__next__", "x = x + W{n}() % 2", "0"),
    ("W{n} = (at % 3 for at in itertools.count())", "x = x + next(W{n})", "0"),
    ("W{n} = tf.Variable(0.0, trainable=False)", "W{n}.assign_add(tf.reduce_sum(x))", "W{n} + 0"),
    ("", "x = keras.layers.ReLU()(x)", "keras.layers.ReLU().name.count('_')"),
]
# A statement, and what the program may do later to change its meaning.
SETTINGS = [
    ("x = x + keras.backend.epsilon() * 1e6", "keras.backend.set_epsilon({new}e-6)"),
    ("x = tf.nn.elu(x)", "tf.nn.elu = lambda y: y * {new}"),
    ("x = x * math.tau", "math.tau = {new}"),
    ("x = x * abs(-1)", "abs = lambda y: {new}"),
    ("x = self.scaled(x)", "Net.scaled = lambda self, y, by=1.0: y * by * {new}"),
    ("x = self.scaled(x)", "model.scaled = lambda y, by=1.0: y * by * {new}"),
    ("x = scaled(x, 1.0)", "scaled.__code__ = (lambda y, by: y * by * {new}).__code__"),
    ("x = self.dense(x)", "model.dense.activation = lambda y: y * {new}"),
    (
        "x = x + tf.random.get_global_generator().normal([3])",
        "tf.random.set_global_generator(tf.random.Generator.from_seed(int({new})))",
    ),
    (
        "x = x + (keras.random.normal([3]) if hasattr(keras, 'ops') else 0)",
        "keras.utils.set_random_seed(int({new}))",
    ),
]
# What depends on sizes, on values, or on how the ops are run.
COMPUTATIONS = [
    "x = x / x.shape[0]",
    "x = x * (2.0 if x.shape[0] == 1 else 1.0)",
    "x = x * len(x)",
    "x = x / tf.cast(tf.shape(x)[0], x.dtype)",
    "rows, width = x.shape\nx = x + width",
    "kept = tf.boolean_mask(x, given[:, 0] > 0)\n"
    "x = x + (0.0 if kept.shape[0] == 0 else tf.reduce_mean(kept))",
    "kept = tf.where(given > 0)\nx = x + (1.0 if kept.shape.num_elements() == 0 else 0.0)",
    "x = x * (0.5 if hasattr(x, 'numpy') and given.numpy()[0, 0] < 0 else 1.0)",
    "x = x + (1.0 if given[0, 0] > 0 else 0.0)",
    "known = tf.get_static_value(given)\nx = x + (0 if known is None else int(known[0, 0] < 0))",
    "x = x + tf.floor(tf.round(given) * 41.0 / 41.0)",
    # Gaps of 60 keep clear of 87, near which even Eigen and oneDNN underflow at different points.
    "x = x + tf.cast(tf.math.is_inf(tf.math.log(tf.nn.softmax(tf.floor(given) * 60))), x.dtype)",
    "x = x + tf.cast(tf.math.is_inf(tf.math.log(tf.exp(given * -30))), x.dtype)",
    "tf.gather([1.0], tf.cast(given[0, 0] < 0, tf.int32))",
    "tf.debugging.assert_positive(given)",
    "x = tf.tanh(self.dense(x))",
    "x = self.norm(x, training=True)",
]
# How the call takes `x` from its argument, and the arguments that it is given.
ARGUMENTS = [
    ("inputs", ["a"]),
    ("inputs", ["a", "a.numpy()"]),
    (
        "sum(at * y for at, y in enumerate(inputs.values(), 1))",
        ["dict(p=a, q=b)", "dict(q=b, p=a)"],
    ),
    ("inputs[0] * (2 if inputs[0] is inputs[1] else 1) + inputs[2]", ["[a, b, a]", "[a, a, b]"]),
    ("inputs[1] - inputs[0]", ["(a, b)", "[a, a]"]),
]
RESULTS = ["x", "x", "x, x", "[given, x]", "{'z': x, 'a': x + 1}", "x, CONSTANT", "x, inputs"]
MODEL = """
CONSTANT = tf.ones(2)
def scaled(y, by): return y * by
{before}
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = keras.layers.Dense(3), keras.layers.BatchNormalization()
        self.dense.build((None, 3))
        self.norm.build((None, 3))
    def build(self, shape):
        self.built = True
    def scaled(self, y, by=1.0):
        return y * by
    def call(self, inputs):
        x = given = {argument}
{body}
        return {result}
model = Net()
{after}
def state():
    return [{state}]
"""


class Statement(NamedTuple):
    text: str
    before: str = ""
    after: str = ""
    changes: tuple[str, ...] = ()
    state: str = "0"


def _reading(rng, n, numbers):
    found, (inside, outside, stage) = place(rng, numbers), rng.choice(ROOTS)
    inside, outside = inside.format(n=n), outside.format(n=n)
    changes = tuple(each.replace("ROOT", outside) for each in found.changes)
    setup = {"before": "", "after": "", stage: f"{outside} = {found.make}\n"}
    if rng.random() < 0.7:
        text = rng.choice(USES).format(v=found.read.replace("ROOT", inside))
    else:
        made, text = rng.choice(CALLBACKS)
        setup["after"] += made.format(n=n, v=found.read.replace("ROOT", outside))
    return Statement(text.replace("{n}", str(n)), changes=changes, **setup)


def statement(n):
    rng, numbers = random.Random(n), itertools.cycle([2.0, 3.0, 1.0])
    kind = rng.choices(["read", "write", "setting", "computation"], [12, 2, 2, 4])[0]
    if kind == "read":
        return _reading(rng, n, numbers)
    if kind == "write":
        setup, text, state = (each.format(n=n) for each in rng.choice(WRITES))
        return Statement(text, after=setup, state=state)
    if kind == "setting":
        text, change = rng.choice(SETTINGS)
        return Statement(text, changes=(change.format(new=2.0), change.format(new=3.0)))
    return Statement(rng.choice(COMPUTATIONS))


def program_for(seed, packages, engines):
    rng = random.Random(seed)
    return {
        "kind": "python",
        "seed": seed,
        "package": rng.choice([*packages, packages[0]]),
        "engine": rng.choice(engines),
        "argument": rng.randrange(len(ARGUMENTS)),
        "result": rng.randrange(len(RESULTS)),
        "is_taped": rng.random() < 0.4,
        "layers": [rng.randrange(10**9) for _ in range(rng.choice([1, 1, 2, 3]))],
    }


def source_of(program):
    """The module, the arguments of its calls, and the statements that change what it reads."""
    statements = list(map(statement, program["layers"]))
    taken, arguments = ARGUMENTS[program["argument"]]
    text = MODEL.format(
        before="\n".join(each.before for each in statements),
        after="\n".join(each.after for each in statements),
        body=textwrap.indent("\n".join(each.text for each in statements), " " * 8),
        state=", ".join(each.state for each in statements),
        argument=taken,
        result=RESULTS[program["result"]],
    )
    changes = [change for each in statements for change in each.changes]
    text += "".join(f"def change{at}():\n{_as_body(x)}\n" for at, x in enumerate(changes))
    return PRELUDE.format(package=program["package"]) + text, arguments, len(changes)


def _as_body(change):
    name = change.partition(" = ")[0]
    return textwrap.indent(f"global {name}\n" * name.isidentifier() + change, "    ")
