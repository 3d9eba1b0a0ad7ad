"""Servers, pools, agents and memory: the launcher is never in the way."""

import json
import os
import sys

import pytest
from support import BIN, NEWEST, machine, needs_two_cores, plan_for, run, topology

from zentf_launch import pools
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
from concurrent.futures import ProcessPoolExecutor
from joblib import Parallel, delayed
def threads(_=None):
    return [os.environ.get(name) for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS")]
if __name__ == "__main__":
    found = [Parallel(2)(delayed(threads)() for _ in range(2))[0]]
    for context in map(mp.get_context, ("fork", "spawn", "forkserver")):
        with context.Pool(2) as pool, ProcessPoolExecutor(2, context) as executor:
            found += [pool.apply(threads), executor.submit(threads).result()]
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
    assert json.loads(done.stdout) == [[worker] * 7, ["2", "2"], ["2", "2"]]
    assert pools.VARIABLE == threads.DIVISIBLE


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
