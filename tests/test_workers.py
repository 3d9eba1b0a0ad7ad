"""Servers, pools, agents and memory: the launcher is never in the way."""

import json
import os
import sys
import tempfile

import pytest
from support import (
    BIN,
    NEWEST,
    machine,
    needs_two_cores,
    permitted,
    plan_for,
    run,
    topology,
    write_tree,
)

from zentf_launch.bootstrap import pools
from zentf_launch.planning import threads
from zentf_launch.planning.planner import make_plan
from zentf_launch.planning.program import Program
from zentf_launch.planning.request import Request

INTRA, LARGE = "TF_NUM_INTRAOP_THREADS", machine(layout=topology(cores=64))


@pytest.mark.parametrize(
    ("command", "environ", "options", "each"),
    [
        ("gunicorn -w 16 a:app", {}, {}, 4),
        ("/env/bin/gunicorn a:app -w16", {"WEB_CONCURRENCY": "2"}, {}, 4),
        ("python -m gunicorn --workers=100 a:app", {}, {}, 1),
        (
            "gunicorn a:app",
            {"GUNICORN_CMD_ARGS": "-b :1  --workers 8", "WEB_CONCURRENCY": "2"},
            {},
            8,
        ),
        ("uvicorn a:app --workers 4", {}, {}, 16),
        ("uvicorn a:app", {"WEB_CONCURRENCY": "2"}, {}, 32),
        ("uvicorn a:app --reload --workers 4", {}, {}, 64),
        ("python train.py gunicorn --workers 4", {"WEB_CONCURRENCY": "2"}, {}, 64),
        ("gunicorn -w 16 a:app", {}, {"workers": 2}, 32),
        ("gunicorn -w 4 a:app", {}, {"instances": 2}, 8),
        ("gunicorn -w 16 a:app", {}, {"threads": 7}, 7),
        ("gunicorn -w 16 a:app", {INTRA: "9"}, {}, 9),
    ],
)
def test_a_servers_workers_share_the_threads(command, environ, options, each):
    program = Program(tuple(command.split()), NEWEST.python)
    plan = make_plan(LARGE, NEWEST, program, Request(**options), environ)
    assert (plan.instances[0].env[INTRA], plan.warnings) == (str(each), ())
    assert ("workers" in plan.reasons[INTRA]) == (each not in (7, 9, 64))


POOLS = """
import json, multiprocessing as mp, os
from joblib import Parallel, delayed
def threads(_=None):
    return [os.environ.get(name) for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS")]
if __name__ == "__main__":
    found = [Parallel(2)(delayed(threads)() for _ in range(2))[0]]
    for context in map(mp.get_context, ("fork", "spawn", "forkserver")):
        with context.Pool(2) as pool:
            found.append(pool.apply(threads))
    with mp.Pool(1) as pool:
        print(json.dumps([found, pool.apply(threads), threads()]))
"""


@needs_two_cores
@pytest.mark.parametrize(
    ("flags", "env", "worker"),
    [([], {}, ["1", "1"]), ([], {INTRA: "2"}, ["2", "1"]), (["--workers", "1"], {}, ["2", "2"])],
)
def test_pools_share_the_threads_that_the_user_left_to_us(tmp_path, flags, env, worker):
    (tmp_path / "pools.py").write_text(POOLS)
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    done = run("zentf-run", "--cpus", cpus, "--smt", *flags, tmp_path / "pools.py", env=env)
    assert json.loads(done.stdout) == [[worker] * 4, ["2", "2"], ["2", "2"]]
    assert pools.VARIABLE == threads.DIVISIBLE


SHARES = """
import concurrent.futures, multiprocessing as mp, os, sys, time
def threads(_=None):
    return int(os.environ["TF_NUM_INTRAOP_THREADS"])
AT_IMPORT = threads()
def at_import():
    return AT_IMPORT
def once_there(path):
    while not os.path.exists(path):
        time.sleep(0.01)
def start_tensorflow(path):
    import tensorflow as tf
    once_there(path)
    tf.ones(1)
    global AT_IMPORT
    AT_IMPORT = threads()
def in_pool(size, task=threads):
    with context.Pool(size) as pool:
        return pool.apply(task)
def in_executor(size, tasks, **options):
    path = f"{sys.argv[0]}.{size}.{tasks}"
    options = options and {"initializer": start_tensorflow, "initargs": [path]}
    with concurrent.futures.ProcessPoolExecutor(size, context, **options) as executor:
        waiting = [executor.submit(once_there, path) for _ in range(tasks)]
        open(path, "w").close()
        concurrent.futures.wait(waiting)
        return executor.submit(at_import if options else threads).result()
def in_joblib(jobs):
    import joblib
    return max(joblib.Parallel(jobs)(joblib.delayed(threads)() for _ in range(16)))
if __name__ == "__main__":
    context = mp.get_context(sys.argv[1])
    # From Python 3.14 the server would run this module itself, once for all its children.
    mp.set_forkserver_preload([])
    print(eval(sys.argv[2]))
"""
METHODS = ("fork", "spawn", "forkserver")


@pytest.mark.parametrize(
    ("method", "calls", "shares"),
    [
        *((method, "in_pool(1), in_pool(8), in_pool(1)", (32, 4, 32)) for method in METHODS),
        ("forkserver", "in_pool(4, at_import), in_pool(2, at_import)", (8, 16)),
        *(
            (method, "in_executor(32, 1), in_executor(8, 4), in_executor(2, 9)", (32, 8, 16))
            for method in METHODS
        ),
        ("spawn", "in_executor(2, 2, initializer=True)", 16),
        ("fork", "in_joblib(4), in_joblib(2), in_joblib(8)", (8, 16, 4)),
    ],
)
def test_a_share_follows_from_the_workers_that_run(tmp_path, method, calls, shares):
    (program := tmp_path / "shares.py").write_text(SHARES)
    # The fork server's socket needs a shorter path than pytest's.
    with tempfile.TemporaryDirectory() as temporary:
        planned = "env", f"{INTRA}=32", f"{pools.VARIABLE}={INTRA}=32", f"TMPDIR={temporary}"
        done = run("zentf-run", *planned, sys.executable, program, method, calls)
        left = [name for name in os.listdir(temporary) if name.startswith("zentf")]
    assert (done.stdout.strip(), left) == (str(shares), [])


ON_TWO_NODES = """
mount --bind "$1" /sys/devices/system/node
for cpu in 0 1; do
    for file in cache/index3/shared_cpu_list topology/physical_package_id; do
        mount --bind "$1/node$cpu/cpulist" /sys/devices/system/cpu/cpu$cpu/$file || exit 77
    done
done
shift; exec "$@"
"""
WATCHES_A_CALLER = """
import contextlib, os, threading, tensorflow as tf, zentf_launch
weights, x = tf.Variable(tf.eye(512)), tf.ones((256, 512))
function, seen = tf.function(lambda x: tf.tanh(x @ weights) @ weights), set()
caller = threading.Thread(target=lambda: [function(x) for _ in range(60)])
caller.start()
while caller.is_alive():
    with contextlib.suppress(ProcessLookupError):
        seen.add(len(os.sched_getaffinity(caller.native_id)))
    caller.join(0.001)
print(min(seen), zentf_launch.report().calls[0].engine, os.getenv("HWLOC_THISSYSTEM"))
"""


def test_openvino_leaves_a_caller_on_its_own_numa_node(tmp_path):
    permitted("unshare", "--mount", "true")
    if os.sched_getaffinity(0) != {0, 1} or os.cpu_count() != 2:
        pytest.skip("the two nodes are made of a machine's only two CPUs")
    nodes = {f"node{at}/cpulist": f"{at}\n" for at in (0, 1)}
    write_tree(tmp_path, nodes | {"online": "0-1\n", "possible": "0-1\n"})
    env = {"HWLOC_SYNTHETIC": "pack:2 numa:1 core:1 pu:1", "HWLOC_THISSYSTEM": "1"}
    mocked = "unshare", "--mount", "sh", "-c", ON_TWO_NODES, "sh", tmp_path
    flags = "--engine", "openvino", "--threads", "1", "--nodes", "0,1"
    done = run(*mocked, BIN / "zentf-run", *flags, "-c", WATCHES_A_CALLER, env=env, status=None)
    if done.returncode == 77:
        pytest.skip("this machine's sysfs lacks a file to mock")
    assert done.stdout == "2 openvino 1\n", done.stderr


@needs_two_cores
def test_workers_named_in_gunicorns_own_file_are_found(tmp_path):
    (tmp_path / "gunicorn.conf.py").write_text("workers = 4096")
    (tmp_path / "app.py").write_text(
        f"import os; print(os.environ['{INTRA}'], flush=True); os._exit(0)"
    )
    assert run("zentf-run", BIN / "gunicorn", "--preload", "app:app", cwd=tmp_path).stdout == "1\n"


def test_a_child_forked_after_tensorflow_ran_is_warned_once():
    code = """
import os, signal, tensorflow as tf
def child(work):
    if not os.fork():
        signal.alarm(10)
        work()
        os._exit(0)
    os.wait()
child(lambda: tf.ones(2) + 1)
kept = [tf.Variable(1.0)]
child(kept.clear)
child(lambda: [tf.ones(2) + 1 for _ in range(3)])
"""
    assert run("zentf-run", "-c", code).stderr.count("forked after TensorFlow had run") == 1


def test_a_forked_child_may_drop_functions_that_read_an_iterator():
    code = """
import gc, os, signal, tensorflow as tf
batches = iter(tf.data.Dataset.range(99))
steps = [tf.function(lambda each: next(each) + 1) for _ in range(12)]
[step(batches) for step in steps]
if not (child := os.fork()):
    signal.alarm(60)
    del steps
    gc.collect()
    os._exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run("zentf-run", "-c", code).stdout == "7\n"


def test_an_agent_that_removes_itself_reaches_the_program(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nsys.agent = os.environ.pop('TOKEN', None), os.environ.get('MARK')\n"
        "os.environ.update(PYTHONPATH='', MARK='loaded')"
    )
    env = {"PYTHONPATH": str(tmp_path), "TOKEN": "t"}
    assert run("zentf-run", "-c", "import sys; print(*sys.agent)", env=env).stdout == "t None\n"


def test_freed_memory_goes_back():
    code = """
import numpy as np, psutil, resource
data, small = np.ones((0, 250_000), "f"), []
for _ in range(40):
    data = np.concatenate([data, np.ones((10, 250_000), "f")])
    small.append(np.ones(50_000))
del data
print(resource.getrusage(0).ru_maxrss >> 10, psutil.Process().memory_info().rss >> 20)
"""
    plain, ours = (run(each, "-c", code).stdout.split() for each in (sys.executable, "zentf-run"))
    assert int(ours[0]) < 1.15 * int(plain[0])
    assert int(ours[1]) < 300


def test_old_glibc_accepts_the_threshold():
    tunables = plan_for().instances[0].env["GLIBC_TUNABLES"]
    assert f"mmap_threshold={32 << 20}:" in tunables


def test_one_inter_op_thread_gets_a_warning():
    for plan in (plan_for(inter_op=1), plan_for(environ={"TF_NUM_INTEROP_THREADS": "1"})):
        assert ["py_function" in warning for warning in plan.warnings] == [True]


def test_a_child_forked_after_openvino_ran_goes_through_pythons_exit(tmp_path):
    code = """
import os, signal, sys, tensorflow as tf
weights = tf.Variable(tf.eye(2048))
function = tf.function(lambda x: tf.tanh(x @ weights))
for _ in range(20):
    function(tf.ones((8, 2048)))
if not (child := os.fork()):
    signal.alarm(60)
    unclosed = open("unclosed", "w")
    unclosed.write("kept")
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), open("unclosed").read())
print("openvino" in open("/proc/self/maps").read())
"""
    done = run("zentf-run", "--engine", "openvino", "--jit", "off", "-c", code, cwd=tmp_path)
    assert done.stdout == "7 kept\nTrue\n"
