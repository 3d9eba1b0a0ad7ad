"""Patches go on all or not at all, and come off again. A new engine needs no edit elsewhere."""

import json
import shutil
import sys
import types

import pytest
from support import REPOSITORY, run

from zentf_launch.shared.patching import Patch, Registry


def test_a_hook_that_half_fits_leaves_nothing_behind():
    owner, registry = types.SimpleNamespace(there=1), Registry()
    with pytest.raises(AttributeError):
        registry.apply("hook", [Patch(owner, name, str) for name in ("there", "missing")])
    assert (vars(owner), registry.applied) == ({"there": 1}, [])


def test_undoing_restores_inheritance_and_spares_a_later_patch():
    base = type("Base", (), {"inherited": 1})
    owner, registry = type("Owner", (base,), {"own": 2}), Registry()
    registry.apply("hook", [Patch(owner, name, str) for name in ("inherited", "own")])
    owner.own = "theirs"
    registry.undo()
    assert ("inherited" in vars(owner), owner.own) == (False, "theirs")


ROUND_TRIP = """
import os, signal, sys, keras, numpy as np, tensorflow as tf, zentf_launch
os.environ["ZENTF_LAUNCH_PATIENCE"] = "0"
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
x, function = np.ones((1, 4), "f"), tf.function(model)

def answers():
    return [float(call(x)[0, 0]) for call in (model, function, model.predict_on_batch) * 4]

def settings():
    return dict(os.environ), signal.getsignal(signal.SIGTERM), round(sys.getswitchinterval(), 6)

before = settings()
for turn in range(2):
    zentf_launch.enable(engine="openvino", report="r.json", quiet=1)
    registry = sys.modules["_zentf_launch.shared.patching"].registry
    patched = [(each.owner, each.name, each.before) for each in reversed(registry.applied)]
    first = answers()
    zentf_launch.disable()
    originals = {(owner, name): value for owner, name, value in patched}
    assert len(originals) > 20 and registry.applied == [] and settings() == before
    for (owner, name), value in originals.items():
        assert vars(owner).get(name, value) is value, name
    model.set_weights([2 * each for each in model.get_weights()])
    np.testing.assert_allclose(answers(), 2 * np.array(first), rtol=1e-5)
print(sum("openvino kept" in str(x) for x in sys.modules["_zentf_launch.runtime.events"].log) > 0)
"""


def test_enable_then_disable_leaves_everything_as_it_was(tmp_path):
    assert run(sys.executable, "-c", ROUND_TRIP, cwd=tmp_path).stdout == "True\n"
    assert list(tmp_path.iterdir()) == []


def test_a_session_and_a_dataset_outlive_the_switch():
    code = """
import os, numpy as np, tensorflow as tf, zentf_launch
os.environ["ZENTF_LAUNCH_PATIENCE"] = "0"
w = tf.Variable(tf.eye(4))
# A dataset that read ahead would write between the call and its comparison.
(in_step := tf.data.Options()).experimental_optimization.inject_prefetch = False
flips = iter(tf.data.Dataset.range(9).map(lambda _: w.assign(-w)).with_options(in_step))
function = tf.function(lambda: w @ tf.eye(4))
zentf_launch.enable(engine="openvino", kernels="on", quiet=1)
function(), function(), next(flips)
assert np.array_equal(function(), w)
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    y = tf.matmul(tf.ones((4, 2048)), tf.ones((2048, 2048)), transpose_b=True)
    session.run(y)
    zentf_launch.disable()
    print(session.run(y + 1)[0, 0])
"""
    assert run(sys.executable, "-c", code).stdout == "2049.0\n"


def test_a_private_name_that_is_gone_turns_off_its_hook_alone():
    code = """
import tensorflow as tf, zentf_launch
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction as Atomic
for method in vars(Atomic).values():
    for each in (method, getattr(method, "fget", None)):
        if hasattr(each, "__code__"):
            names = tuple(x.replace("_bound_context", "_renamed") for x in each.__code__.co_names)
            each.__code__ = each.__code__.replace(co_names=names)
Atomic._renamed = vars(Atomic)["_bound_context"]
del Atomic._bound_context
zentf_launch.enable(quiet=1)
print(float(tf.function(lambda x: x + 1)(tf.ones(()))))
"""
    done = run(sys.executable, "-c", code)
    assert done.stdout == "2.0\n"
    assert "the hook on functions: does not fit" in done.stderr


NEW_ENGINE = """
from ...graph.emit import Registered
from ..contract import Offer


class Mirror:
    name = "mirror"

    def __init__(self, config):
        pass

    def offer(self, graph, terms):
        return Offer(self.name, terms.precision, seconds=0.1, chance=0.5, share=0.5)

    def build(self, graph, offer, args):
        return Registered(graph)


ENGINE = Mirror
"""


def test_a_new_engine_costs_a_folder_and_a_row(tmp_path):
    package = shutil.copytree(REPOSITORY / "zentf_launch", tmp_path / "zentf_launch")
    (folder := package / "runtime/engines/mirror").mkdir()
    (folder / "__init__.py").write_text(NEW_ENGINE)
    row, table = 'EngineRow("mirror", "Mirror", "engine"),', package / "shared/engine_table.py"
    table.write_text(table.read_text().replace("ENGINES = [", f"ENGINES = [{row}"))
    code = "import tensorflow as tf; f = tf.function(tf.tanh); [f(tf.eye(99)) for _ in range(2000)]"
    options = "--engine", "mirror", "--report", "r.json"
    run(sys.executable, "-m", "zentf_launch", *options, "-c", code, cwd=tmp_path)
    assert json.loads((tmp_path / "r.json").read_text())["calls"][0]["engine"] == "mirror"
