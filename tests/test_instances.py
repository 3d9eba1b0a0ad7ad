import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import BIN, eventually, is_gone, needs_two_cores, permitted, run

TWO = ("zentf-run", "-qq", "--instances", "2", "--grace", "1")
AS_INIT = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")
pytestmark = needs_two_cores


def test_each_instance_knows_itself_and_its_children_do_not_multiply():
    script = f"echo $ZENTF_INSTANCE/$ZENTF_INSTANCES; {BIN}/zentf-run -q printf nested"
    done = run("zentf-run", "sh", "-c", script, env={"ZENTF_RUN_INSTANCES": "2"})
    assert sorted(done.stdout.splitlines()) == ["[0] 0/2", "[0] nested", "[1] 1/2", "[1] nested"]


def test_instances_are_pinned_apart(tmp_path):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    run(
        *TWO,
        "--cpus",
        "{},{}".format(*cpus),
        "--log-dir",
        tmp_path / "logs",
        "-c",
        "import os; print(*os.sched_getaffinity(0))",
    )
    assert [int((tmp_path / "logs" / f"instance-{i}.log").read_text()) for i in (0, 1)] == cpus


def test_a_flood_loses_and_mixes_no_lines():
    code = (
        "import os\nfor i in range(30000): os.write(1, b'%d ' % i); os.write(1, b'x' * 99 + b'\\n')"
    )
    lines = run(*TWO, "-c", code).stdout.splitlines()
    for index in (0, 1):
        assert [line for line in lines if line[1] == str(index)] == [
            f"[{index}] {i} {'x' * 99}" for i in range(30000)
        ]


@pytest.mark.parametrize(
    ("ending", "status", "says"),
    [("exit 3", 3, "exited with status 3"), ("kill -9 $$", 137, "was ended by signal 9")],
)
def test_the_first_failure_stops_even_a_deaf_instance(tmp_path, ending, status, says):
    script = f"""if [ $ZENTF_INSTANCE = 0 ]; then trap '' TERM; echo kept; touch ready
    while :; do echo flood >&2; done
    else until [ -e ready ]; do sleep 0.05; done; {ending}; fi"""
    done = run(*TWO, "sh", "-c", script, cwd=tmp_path, status=status)
    assert done.stdout == "[0] kept\n"
    assert f"instance 1 {says}" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_process_groups_end_with_the_launcher(number):
    with subprocess.Popen(
        [BIN / TWO[0], *TWO[1:], "sh", "-c", "sleep 100 & echo $$ $!; wait"], stdout=subprocess.PIPE
    ) as launcher:
        pids = [int(word) for _ in range(2) for word in launcher.stdout.readline().split()[1:]]
        launcher.send_signal(number)
        assert launcher.wait(30) in (-signal.SIGKILL, 128 + signal.SIGTERM)
    assert len(pids) == 4
    eventually(lambda: all(map(is_gone, pids)))


@pytest.mark.parametrize("flags", [[], ["--off"], ["--audit", "all"]], ids=str)
def test_as_pid_1_it_forwards_reaps_and_returns_the_status(flags):
    permitted(*AS_INIT, "true")
    code = """
import os, signal, subprocess, sys, time
orphan = int(subprocess.check_output("sleep 0.1 >/dev/null & echo $!", shell=True))
while os.path.exists(f"/proc/{orphan}"): time.sleep(0.02)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
os.kill(1, signal.SIGTERM)
time.sleep(30)
"""
    run(*AS_INIT, BIN / "zentf-run", *flags, "-c", code, status=42, timeout=60)
    run(*AS_INIT, BIN / "zentf-run", *flags, "sh", "-c", "kill -TERM 1; exec sleep 30", status=143)


def test_as_pid_1_it_hands_over_the_terminal():
    permitted(*AS_INIT, "true")
    ours, theirs = pty.openpty()
    code = "import os; print(os.tcgetpgrp(0) == os.getpgrp() == os.getpid() != 1)"
    assert (
        run(*AS_INIT, "setsid", "--ctty", BIN / "zentf-run", "-c", code, stdin=theirs).stdout
        == "True\n"
    )
    os.close(ours), os.close(theirs)


def test_no_home_and_a_read_only_file_system():
    permitted("unshare", "--mount", "mount", "-o", "remount,bind,ro", "/")
    script = (
        f"mount -o remount,bind,ro / && exec env -i HOME=/nonexistent {BIN}/zentf-run -q "
        "--instances 2 -c 'print(1)'"
    )
    assert sorted(run("unshare", "--mount", "sh", "-c", script).stdout.splitlines()) == [
        "[0] 1",
        "[1] 1",
    ]


def test_a_refused_memory_policy_is_no_error():
    code = "from zentf_launch.launching.binding import prefer_memory; print(prefer_memory((1000,)))"
    assert run(sys.executable, "-c", code).stdout == "False\n"


@pytest.fixture
def one_cpu_cgroup():
    groups = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    v1 = next((path for names, path in groups.items() if "cpu" in names.split(",")), None)
    folder = (
        Path(f"/sys/fs/cgroup/cpu{v1}" if v1 else f"/sys/fs/cgroup{groups.get('', '/')}")
        / f"zentf-test-{os.getpid()}"
    )
    try:
        folder.mkdir()
        (folder / ("cpu.cfs_quota_us" if v1 else "cpu.max")).write_text("100000")
    except OSError as error:
        pytest.skip(f"cannot make a cgroup with a quota: {error}")
    else:
        yield folder
    finally:
        if folder.exists():
            folder.rmdir()


def test_a_real_quota(one_cpu_cgroup):
    shown = run(
        "sh",
        "-c",
        f"echo $$ > {one_cpu_cgroup}/cgroup.procs; exec {BIN}/zentf-run printenv "
        "TF_NUM_INTRAOP_THREADS",
    )
    assert shown.stdout == "1\n"
