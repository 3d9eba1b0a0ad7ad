"""The hook in real processes. Where a workaround exists, a test also shows the upstream fault."""

import json
import re
import sys

from support import PROGRAMS, run

from zentf_launch import probe

DENSE = """
import tensorflow as tf
from tensorflow.python.eager import context
w = tf.Variable(tf.ones((8, 8)))
context.enable_run_metadata()
tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ w, w[0])))(tf.ones((4, 8)))
for graph in context.export_run_metadata().function_graphs:
    print(*(node.op for node in graph.post_optimization_graph.node))
"""


def test_force_amp_computes_in_bf16(target):
    found = json.loads(
        run("zentf-run", *target, "--force-amp", PROGRAMS / "precision.py").stdout.splitlines()[-1]
    )
    assert all(5e-4 < error < 3e-2 for error in found["errors"])
    assert found["dtypes"] == ["float32"]


def test_hot_functions_are_tried_under_xla_unless_the_user_refuses():
    assert "times the speed of" in run("zentf-run", "-v", PROGRAMS / "hot_loops.py").stderr


def test_the_hook_reaches_a_child_process():
    child = "import sys, tensorflow; print('_zentf_launch.runtime.hooks.functions' in sys.modules)"
    assert run("zentf-run", "sh", "-c", '"$0" -c "$1"', sys.executable, child).stdout == "True\n"


def test_an_unused_plugin_no_longer_turns_off_fusion(plugin_python):
    assert (
        "_FusedMatMul"
        not in run(plugin_python, "-c", DENSE, env={"TF_ENABLE_ONEDNN_OPTS": "0"}).stdout
    )
    assert (
        "_FusedMatMul"
        in run("zentf-run", "--python", plugin_python, "--backend", "eigen", "-c", DENSE).stdout
    )


def test_a_plugin_that_cannot_load_does_not_stop_the_program(tmp_path):
    (plugins := tmp_path / "site-packages" / "tensorflow-plugins").mkdir(parents=True)
    (plugins / "libamdcpu_plugin.so").write_bytes(b"\x7fELF")
    code = "import os; os.environ['TF_ENABLE_ZENDNN_OPTS'] = '1'; import tensorflow; print('ran')"
    done = run("zentf-run", "-c", code, env={"PYTHONPATH": str(plugins.parent)})
    assert done.stdout == "ran\n"
    assert done.stderr.count("zentf cannot load") == 1


def test_no_reference_convolution_runs():
    code = """
import tensorflow as tf
def both(x):
    x = tf.nn.conv2d(x, tf.ones((3, 3, 16, 16)), 1, "SAME")
    return tf.nn.depthwise_conv2d(x, tf.ones((3, 3, 16, 1)), [1] * 4, "SAME")
print(tf.function(both)(tf.ones((1, 16, 16, 16))).shape)
"""
    log = run("zentf-run", "-c", code, env={"ONEDNN_VERBOSE": "1"}).stdout
    assert "(1, 16, 16, 16)" in log
    assert "convolution,ref" not in log


def checks(*options, status, **env):
    shown = json.loads(
        run("zentf-info", "--check", "--json", *options, status=status, env=env).stdout
    )
    return {check["name"]: check for check in shown["checks"]}


def test_the_doctor_passes(target):
    found = checks(*target, status=0)
    assert len(found.keys() - {"TensorFlow loads"}) == 6
    assert ("_Zen" in found["Zen kernels run"]["detail"]) == ("zentf" in target)


def test_the_doctor_names_the_weight_caches(plugin_python):
    caches = {"ZENDNNL_MATMUL_WEIGHT_CACHE": "1", "ZENDNNL_CONV_WEIGHT_CACHE": "1"}
    stale = checks("--python", plugin_python, "--backend", "zentf", status=1, **caches)[
        "updated weights are used"
    ]
    assert not stale["passed"]
    assert all(name in stale["detail"] for name in caches)


def test_zentf_rejects_broadcasting_without_the_hook(plugin_python):
    code = (
        "import tensorflow as tf; tf.function(tf.matmul)(tf.ones((2, 1, 8, 8)), tf.ones((1, 3, "
        "8, 8)))"
    )
    done = run(
        "zentf-run",
        "--python",
        plugin_python,
        "--vendor-settings",
        "--threads",
        probe().threads,
        "-c",
        code,
        status=None,
    )
    assert "_ZenBatchMatMul" in done.stderr
    assert done.returncode == 1


def test_what_zentf_gets_wrong_goes_to_tensorflow(plugin_python):
    options = ("--python", plugin_python, "--backend", "zentf")
    done = run("zentf-run", *options, PROGRAMS / "plugin_corners.py")
    assert done.stdout == "[] True\n"
    assert "zentf-run: warning" not in done.stderr
    switch = {"TF_ENABLE_ZENDNN_OPTS": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}
    unhooked = run(plugin_python, PROGRAMS / "plugin_corners.py", env=switch, status=None)
    assert unhooked.returncode != 0
    upstream_error = r"_Zen\w+|zendnn|Fusion is not implemented"
    assert re.search(upstream_error, unhooked.stderr), unhooked.stderr[-2000:]


LEAKY_CONVOLUTION = """
import os, subprocess, sys, numpy as np, tensorflow as tf
random = np.random.default_rng(0)
image, kernel, bias = (random.normal(size=x).astype("f") for x in ((4, 9, 9, 3), (3, 3, 3, 8), 8))

def layer(x):
    return 2 * tf.nn.leaky_relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias), 0.3)

with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    session.run(tf.constant(1))
    x = tf.compat.v1.placeholder(tf.float32, image.shape)
    added_later = session.run(layer(x), {x: image})
results = added_later, tf.function(layer)(image)
print(*(np.allclose(each, layer(image), atol=1e-4) for each in results), flush=True)
if "parent" in sys.argv:
    subprocess.run([sys.executable, __file__], env=os.environ | {"PYTHONPATH": "src"})
    subprocess.run([sys.executable, "-I", __file__])
"""


def test_zentf_is_on_only_where_its_workarounds_are(plugin_python, tmp_path):
    (program := tmp_path / "job.py").write_text(LEAKY_CONVOLUTION)
    done = run("zentf-run", "--python", plugin_python, "--backend", "zentf", program, "parent")
    assert done.stdout == "True True\n" * 3


SERVED = """
import sys, threading, time, tensorflow as tf
weights = tf.Variable(tf.eye(64))
function = tf.function(lambda x: tf.tanh(x @ weights))
log = sys.modules["_zentf_launch.runtime.events"].log

def until(text):
    end = time.monotonic() + 100
    while not (found := any(text in str(each) for each in log)) and time.monotonic() < end:
        function(tf.ones((1, 64)))
    print(found, "openvino" in open("/proc/self/maps").read())
"""


def test_an_engine_is_built_after_the_main_thread_has_returned():
    code = SERVED + "threading.Thread(target=until, args=['times the speed']).start()"
    assert run("zentf-run", "--jit", "off", "-c", code).stdout == "True True\n"


def test_no_engine_is_built_without_room():
    limited = """
import resource
function(tf.ones((1, 64)))
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
until("the memory has no room")
"""
    assert run("zentf-run", "-c", SERVED + limited).stdout == "True False\n"


def test_an_engines_memory_for_sizes_is_bounded():
    code = """
import numpy as np, psutil, tensorflow as tf
kernels = [tf.ones((3, 3, depth, 16)) / 99 for depth in [3] + [16] * 7]

@tf.function(input_signature=[tf.TensorSpec((1, None, None, 3))])
def features(x):
    for at, kernel in enumerate(kernels):
        x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1 + at % 2, "SAME"))
    return x

for at, sizes in enumerate(np.random.default_rng(0).integers(30, 100, (1500, 2))):
    features(np.ones((1, *sizes, 3), "float32"))
    if at in (9, 1499):
        print(psutil.Process().memory_info().rss >> 20)
"""
    done = run("zentf-run", "-v", "--backend", "eigen", "--engine", "openvino", "-c", code)
    early, late = map(int, done.stdout.split())
    assert (late - early < 200, "openvino kept" in done.stderr) == (True, True)


DETERMINISTIC = """
import hashlib, keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(0)
layers = keras.layers
model = keras.Sequential([keras.Input((9, 9, 3)), layers.Conv2D(8, 3), layers.BatchNormalization()])
model.set_weights([np.random.uniform(0.1, 1, each.shape) for each in model.get_weights()])
x, function = np.random.rand(2, 9, 9, 3).astype("f"), tf.function(model)
for _ in range(30):
    model(x), function(x)
tf.config.experimental.enable_op_determinism()
for call in (model, function, tf.function(model)):
    print(*{hashlib.sha256(call(x).numpy()).hexdigest() for _ in range(100)})
"""


def test_determinism_gives_equal_bits_whenever_it_is_asked_for():
    eager, patient = (
        run("zentf-run", "-v", "-c", DETERMINISTIC, env={"ZENTF_LAUNCH_PATIENCE": patience})
        for patience in ("0", "1000")
    )
    assert (len(eager.stdout.split()), eager.stdout) == (3, patient.stdout)
    assert "its trace was dropped: the program asks for determinism" in eager.stderr
