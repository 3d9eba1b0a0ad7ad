"""Repeatable runs, proof on a program, exclusions, events and the switch, in real processes."""

import json
import os
import subprocess
import sys

import pytest
from support import BIN, PROGRAMS, eventually, run, slow

PROGRAM, AT_ONCE = PROGRAMS / "production.py", {"ZENTF_LAUNCH_PATIENCE": "0"}


def results(*command, **options):
    done = run(*command, **options)
    return (*json.loads(done.stdout), done.stderr)


@pytest.mark.parametrize("runs", [2, slow(10)])
def test_repeatable_runs_give_equal_bits(runs, tmp_path):
    def bits(turn):
        flags = "--cache", tmp_path, "--audit", "off" if turn % 2 else "auto"
        busy = subprocess.Popen([sys.executable, "-c", f"while {turn % 3 == 1}: pass"])
        try:
            return results("zentf-run", "--repeatable", *flags, PROGRAM, "tape", "fit", "served")[
                :2
            ]
        finally:
            busy.kill()
            busy.wait()

    found = [bits(turn) for turn in range(runs // 2)]
    if runs > 2:
        run("zentf-run", "--cache", tmp_path, PROGRAM, "tape", "fit", "served")
        assert os.listdir(tmp_path)
    found += [bits(turn) for turn in range(runs // 2, runs)]
    assert all(digests == found[0][0] for digests, _ in found)
    assert list(map(len, found[0][0]["served"])) == [1, 1, 1]
    assert all(found[0][1].get(engine, 0) > 300 for engine in ("trace", "openvino"))


def test_every_call_is_audited_and_gets_tensorflows_answer():
    kinds = PROGRAM, "short_tape", "short_fit"
    found, _, said = results("zentf-run", "--audit", "all", *kinds, env=AT_ONCE)
    assert found == results("zentf-run", "--exclude", "short_tape,short_fit", *kinds)[0]
    rows = {x.split()[0]: x.split() for x in said.partition("audit: ")[2].splitlines()}
    assert int(rows["train_step"][3]) > 20 and int(rows["fitted.fit"][3]) > 100
    assert rows["dataset"][-1] == "passed" and "0 failed" in said


def test_a_wrong_engine_turns_a_status_of_0_into_3():
    flags = "--audit", "all", "--jit", "on", "--engine", "tensorflow"
    found, _, said = results("zentf-run", *flags, PROGRAM, "wrong", status=3)
    assert found == {"wrong": 1} and "FAILED: its answer is off by" in said


@pytest.mark.parametrize(("ending", "status"), [("0", 3), ("5", 5)])
def test_the_programs_own_failure_comes_first(ending, status):
    fails = 'echo >> "$ZENTF_LAUNCH_FAILED_AUDITS"; exit "$0"'
    run("zentf-run", "--audit", "all", "sh", "-c", fails, ending, status=status)


def test_what_is_excluded_gives_plain_bits_while_the_rest_gains():
    line = 1 + next(at for at, x in enumerate(PROGRAM.read_text().splitlines()) if "At this" in x)
    names = f"named,by_name,production.py:{line},absent"
    found, answered, said = results("zentf-run", "--exclude", names, PROGRAM, "parts", env=AT_ONCE)
    *digests, inside = found["parts"]
    assert digests == results("zentf-run", "--off", PROGRAM, "parts")[0]["parts"][:-1]
    assert set(inside) <= {"eager"} and answered["trace"] > 5
    assert [x.split()[3:6] for x in said.splitlines() if "zentf-run: warning" in x] == [
        ["absent", "matched", "nothing;"]
    ]


def test_exclude_does_nothing_without_the_hook():
    code = "import sys, zentf_launch as z; print(z.exclude(len) is len, len([x for x in sys.modules if 'zentf_launch.' in x]))"  # noqa: E501
    assert run(sys.executable, "-c", code).stdout == "True 0\n"


SERVER = """
import logging, sys, time, keras, numpy as np
logging.basicConfig(stream=sys.stdout, level="INFO", format="%(name)s %(message)s")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)], name='a "b"\\n')
end = time.monotonic() + float(sys.argv[1])
for _ in range(10):
    model(np.ones((1, 4), "f"))
while time.monotonic() < end:
    model(np.ones((1, 4), "f"))
"""


def test_events_are_written_at_once_by_each_worker_and_outlive_a_kill(tmp_path):
    path, environ = tmp_path / "events.jsonl", os.environ | AT_ONCE
    command = BIN / "zentf-run", "--events", path, "-c", SERVER, "200"
    workers = [subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL) for _ in range(2)]

    def events():
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    try:
        pids = {each.pid for each in workers}
        eventually(lambda: {x["pid"] for x in events() if x["event"] == "built"} == pids, 150)
    finally:
        for each in workers:
            each.kill()
            each.wait()
    traced = next(each for each in events() if each["event"] == "traced")
    assert list(traced) == ["time", "pid", "event", "name", "detail"]
    assert 'a "b"\n' in {each["name"] for each in events()}


def test_a_full_disk_stops_nothing_and_logging_and_the_table_still_work():
    done = run("zentf-run", "--events", "/dev/full", "--report", "-", "-c", SERVER, 0, env=AT_ONCE)
    assert done.stderr.count("--events: cannot write /dev/full") == 1
    assert "zentf_launch traced: " in done.stdout
    assert "program: " in done.stderr and "plan:" not in done.stderr


def test_off_starts_the_program_with_nothing_changed(tmp_path):
    (table := tmp_path / "table.toml").write_text("[[broken")
    env = {"ZENTF_RUN_OFF": "1", "ZENTF_RUN_THREADS": "many", "ZENTF_RUN_CACHE": str(table)}
    code = "import os, sys; print(sorted(os.environ.items()), sys.path, os.sched_getaffinity(0))"
    done = run("zentf-run", "--table", table, "--instances", 2, "-c", code, env=env)
    assert done.stdout == run(sys.executable, "-c", code, env=env).stdout
    enabling = "import sys, zentf_launch as z; z.enable(); print('_zentf_launch' in sys.modules)"
    assert run(sys.executable, "-c", enabling, env=env).stdout == "False\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--audit", "each"], "one of auto, all"),
        (["--exclude", "a,,b"], "such as encoder"),
        (["--exclude", "train.py:top"], "such as encoder"),
        (["--events", "no/such/file"], "a folder that exists"),
        (["--repeatable=perhaps"], "--repeatable is"),
        (["--repeatable", "--int8"], "drop one"),
        (["--off=perhaps"], "--off is"),
    ],
)
def test_a_bad_value_gets_a_clear_error(flags, words):
    assert words in run("zentf-run", *flags, "-c", "pass", status=2).stderr
