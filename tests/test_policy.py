"""The policy and the memory's budget, as pure functions."""

import math
import mmap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_tree

from zentf_launch.machine.memory import Limit, Usage, read_usage
from zentf_launch.machine.root import Root
from zentf_launch.runtime.assumptions.precision import FP32
from zentf_launch.runtime.engines.contract import Offer
from zentf_launch.runtime.process import huge_pages
from zentf_launch.runtime.process.memory import Memory, room_in
from zentf_launch.runtime.selection import policy
from zentf_launch.runtime.selection.policy import Build, Outlook
from zentf_launch.runtime.selection.verdicts import History

pytestmark = pytest.mark.xdist_group("tensorflow")
COMPILE = Offer("compiler", FP32, 3.0, 0.6, 0.45, takes_open_sizes=False, holds_up_exit=True)


def first_build(offer, call_seconds=0.01, **outlook):
    """The build, and the calls and the run time before it."""
    history = History()
    while history.calls < 20_000:
        action = policy.next_action(history, [offer], {}, (), Outlook(**outlook))
        if isinstance(action, Build):
            return action, history.calls, history.seconds
        history.add((), call_seconds, False)
    return None, history.calls, math.inf


@given(st.floats(0.001, 100), st.integers(1, 300))
def test_five_calls_never_wait_for_a_trace(call_seconds, layers):
    assert first_build(policy.trace_of(layers), call_seconds)[1] >= 5


def test_a_call_that_is_mostly_computing_waits_longer_for_a_trace():
    history, known = History(), Outlook(call_seconds=1.0)
    for _ in range(5):
        history.add((), 1.0, False)
    offers = [policy.trace_of(40)]
    assert isinstance(policy.next_action(history, offers, {}, (), Outlook()), Build)
    assert not isinstance(policy.next_action(history, offers, {}, (), known), Build)


def test_on_a_guess_a_long_compile_waits_for_the_exit_that_it_could_hold_up():
    assert first_build(COMPILE)[2] > 2 * first_build(COMPILE._replace(holds_up_exit=False))[2]


def test_a_compile_waits_longer_beside_a_program_that_leaves_no_core_idle():
    def wait(**outlook):
        return first_build(COMPILE, **outlook)[2]

    assert wait(busy_cores=1) == wait(busy_cores=3, threads=8) < wait(busy_cores=2)


def test_a_loop_that_is_known_to_be_long_pays_for_a_compile_at_once():
    assert first_build(COMPILE, horizon=30)[1] == 5


def test_more_cores_make_a_build_cheaper():
    offer = Offer("engine", FP32, 1.0, 0.9, 0.5)
    assert first_build(offer, threads=32)[2] < first_build(offer, threads=1)[2] / 3


def test_nothing_is_timed_under_determinism_but_what_was_asked_for_is_built():
    assert first_build(COMPILE, untimed="determinism")[0] is None
    assert first_build(COMPILE._replace(is_forced=True), untimed="determinism")[1] == 0


@given(st.integers(10**8, 10**11), st.floats(0.1, 1), st.floats(0, 0.2), st.booleans())
def test_builds_never_take_the_tenth_that_a_program_has_to_spare(peak, now, taken, is_virtual):
    limit, used = 1.1 * peak, (now + taken) * peak
    usage = Usage(used, 10**12, [Limit(limit, used, used, is_virtual)])
    spare = room_in(usage, Memory(taken * peak, taken * peak)).spare[is_virtual]
    assert spare <= 0 or peak + taken * peak + spare < limit


def test_limits_are_read_from_the_process_and_its_group(tmp_path):
    files = {
        "proc/self/status": "VmSize: 3000 kB\nVmData: 2000 kB\nVmRSS: 900 kB\nRssAnon: 800 kB",
        "proc/self/limits": "Max data size unlimited\nMax address space 4096000 unlimited",
        "proc/meminfo": "MemAvailable: 7000 kB",
        "sys/fs/cgroup/memory.max": 2048000,
        "sys/fs/cgroup/memory.stat": "anon 1000000\nfile 999999\nshmem 24",
    }
    assert read_usage(Root(str(write_tree(tmp_path, files)))) == Usage(
        900 << 10,
        7000 << 10,
        [Limit(4096000, 3000 << 10, 3000 << 10, True), Limit(2048000, 1000024, 800 << 10, False)],
    )


def test_only_large_weights_that_are_read_quickly_count_as_bound_by_memory():
    large = COMPILE._replace(memory=Memory(5e8), frozen=frozenset({"weights"}))
    assert policy.is_bound_by_memory(large, 0.01)
    assert not policy.is_bound_by_memory(large, 0.2)
    assert not policy.is_bound_by_memory(large._replace(memory=Memory(1e7)), 1e-5)


def test_new_memory_moves_to_huge_pages_with_its_contents(monkeypatch):
    def huge_bytes():
        words = Path("/proc/self/smaps_rollup").read_text().split()
        return int(words[words.index("AnonHugePages:") + 1]) << 10

    def filled():
        memory = mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE)
        memory.write(b"z" * len(memory))
        return memory

    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    try:
        (old := filled()).madvise(25)
    except OSError:
        pytest.skip("this kernel does not collapse pages")
    before = huge_bytes()
    with huge_pages.for_new_memory(lambda: None):
        new = filled()
    assert huge_bytes() - before >= 28 << 20
    assert new[:] == old[:]
