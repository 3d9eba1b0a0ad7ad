"""Nothing that is stored can change an answer or stop a program, and a second run starts ahead."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import BIN, PROGRAMS, run

from zentf_launch import Request, plan
from zentf_launch.shared.store import Store, Stored

PARTS = {"CPU": "one"}
pytestmark = pytest.mark.xdist_group("store")


def entries(folder):
    return sorted(folder.rglob("*.zentf"))


def test_entries_are_private_and_a_miss_is_explained(tmp_path):
    store = Store(str(tmp_path / "a" / "b"))
    store.put("verdicts", "f", Stored(PARTS | {"threads": "2"}, [1]))
    assert store.get("verdicts", "f", PARTS | {"threads": "2"}).value == [1]
    assert store.get("verdicts", "f", PARTS | {"threads": "4"}) is None
    assert store.why_missed("verdicts", "f", PARTS | {"threads": "4"}) == ["threads"]
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
    entries(tmp_path)[0].chmod(0o666)
    assert store.get("verdicts", "f", PARTS | {"threads": "2"}) is None


def test_every_cut_and_every_changed_byte_is_a_miss(tmp_path):
    (store := Store(str(tmp_path))).put("verdicts", "f", Stored(PARTS, {"speed_up": 2.5}))
    (file,) = entries(tmp_path)
    whole = file.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert store.get("verdicts", "f", PARTS) is None


def test_the_least_recently_used_go_first_and_other_files_stay(tmp_path):
    (theirs := tmp_path / "verdicts" / "notes.txt").parent.mkdir()
    theirs.write_text("mine")
    store = Store(str(tmp_path), most_bytes=3 * 4096)
    for at, name in enumerate("abcd"):
        store.put("verdicts", name, Stored(PARTS, name))
        os.utime(entries(tmp_path / "verdicts" / name)[0], (at, at))
        store.get("verdicts", "a", PARTS)
    assert [name for name in "abcd" if store.knows("verdicts", name)] == list("acd")
    run("zentf-info", "--cache", tmp_path, "--clear-cache")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [theirs]


def test_a_long_table_is_parsed_once_and_an_edit_is_seen(tmp_path, monkeypatch):
    entry = '[[entry]]\nmatch = {{ program = "{}", cpus = ">=1" }}\nset = {{ threads = {} }}\n'
    others = "format = 1\n" + "".join(entry.format(f"{at}.py", 2) for at in range(200))
    request = Request(table=str(table := tmp_path / "t.toml"), cache=str(tmp_path / "store"))
    for threads in (1, 2):
        table.write_text(others + entry.format("*", threads))
        first = plan(["-m", "job"], request)
        with monkeypatch.context() as patch:
            patch.setattr("zentf_launch.table.reading.parse_table", None)
            assert plan(["-m", "job"], request) == first
        assert first.threads == str(threads)


def remembered(store, *arguments, python=()):
    """What the program says of its own run. It compares each answer with NumPy's."""
    program = PROGRAMS / "remembered.py"
    done = run(*python, BIN / "zentf-run", "-v", "--cache", store, program, *arguments)
    assert "warning" not in done.stderr.replace("warning: oneDNN", "")
    return json.loads(done.stdout) | {"said": done.stderr}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return store, remembered(store)


@pytest.fixture
def store(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "store")


def test_a_second_run_builds_no_loser_and_holds_no_race_whatever_its_weights(first_run, store):
    assert (first_run[1]["races"], first_run[1]["cached"]) == (2, False)
    second = remembered(store, "--seed", 1)
    assert (second["built"], second["races"], second["cached"]) == (["xla"], 0, True)
    assert second["eager_calls"] < 3 < first_run[1]["eager_calls"]
    shown = json.loads(run("zentf-info", "--cache", store, "--json").stdout)
    assert shown["entries"] == len(entries(store)) >= 2
    assert all(b"0.4321" not in each.read_bytes() for each in entries(store))


def test_a_verdict_is_raced_again_now_and_then(store):
    for file in entries(store):
        parts, value = json.loads(file.read_bytes().partition(b"\n")[2])
        Store(str(store)).put("verdicts", file.parent.name, Stored(parts, value | {"uses": 10}))
    assert remembered(store)["races"] == 2


def test_edited_code_and_another_cpu_are_misses_that_are_explained(store):
    assert "not in the store: the graph changed" in remembered(store, "--edited")["said"]
    assert "not in the store: the CPU changed" in remembered(store, "--cpu", "other")["said"]


def nonsense(file):
    parts, _ = json.loads(file.read_bytes().partition(b"\n")[2])
    Store(str(file.parents[2])).put("verdicts", file.parent.name, Stored(parts, {"verdicts": [7]}))


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(file.read_bytes().replace(b'"lost"', b'"kept"') + b" "),
        lambda file: file.write_bytes(file.read_bytes().replace(b"store 1 ", b"store 2 ")),
        nonsense,
    ],
    ids=["truncated", "altered", "newer", "nonsense"],
)
def test_a_damaged_store_gives_a_cold_run(store, damage):
    for file in entries(store):
        damage(file)
    found = remembered(store)
    assert (found["races"], found["cached"]) == (2, False)


@pytest.mark.parametrize("options", ["size=4k", "ro"])
def test_a_full_or_read_only_disk_gives_a_cold_run(tmp_path, options):
    if run("unshare", "-rm", "true", status=None).returncode:
        pytest.skip("needs a mount namespace")
    fill = (
        f'mount -t tmpfs -o {options} none "$0"; (head -c 9999 /dev/zero > "$0/x") 2>&-; exec "$@"'
    )
    found = remembered(tmp_path, python=("unshare", "-rm", "sh", "-c", fill, tmp_path))
    assert found["races"] == 2


def test_a_kill_during_a_write_leaves_the_old_entry(tmp_path):
    code = f"""
import os
from zentf_launch.shared.store import Stored, Store
store = Store({str(tmp_path)!r})
store.put("verdicts", "f", Stored({PARTS}, "old"))
store.claim("verdicts", "f", {PARTS}).pop_all()
os.replace = lambda *_: os.kill(os.getpid(), 9)
store.put("verdicts", "f", Stored({PARTS}, "new"))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    store = Store(str(tmp_path))
    assert store.get("verdicts", "f", PARTS).value == "old"
    with store.claim("verdicts", "f", PARTS):
        assert store.claim("verdicts", "f", PARTS) is None


def test_workers_hold_each_race_once_between_them(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda seed: remembered(tmp_path, "--seed", seed), range(3)))
    assert sum(each["races"] for each in found) <= 2
    assert all("xla" in each["built"] for each in found)


SIZES = """
import sys, keras, numpy as np
target = sys.modules["_zentf_launch.runtime.tracer.target"].EagerTarget
calls, builds, build = [], [], target.build
target.build = lambda self, *rest: (builds.append((self.name, len(calls))), build(self, *rest))[1]
layers = [keras.layers.Dense(9, "tanh") for _ in range(30)]
model = keras.Sequential([keras.Input((None, 9)), *layers], name="m")
for at in range(600):
    calls.append(x := np.ones((1 + at // 300, 1 + at % 3, 9), "float32"))
    found = model(x)
for kernel, bias in (each.get_weights() for each in layers):
    x = np.tanh(x @ kernel + bias)
assert np.allclose(found, x, atol=1e-5)
log = sys.modules["_zentf_launch.runtime.events"].log
print([[at for name, at in builds if name == "m"], str(list(log)).count("comes from the store")])
"""


def test_a_scripts_second_run_takes_one_stored_graph_at_once_for_all_its_sizes(tmp_path):
    """No race of engines saves this record before the exit, when a script has no `__file__`."""
    (tmp_path / "main.py").write_text(SIZES)
    words = "--cache", "store", "--jit", "off", "--engine", "tensorflow"
    first, second = (
        json.loads(run("zentf-run", *words, "main.py", cwd=tmp_path).stdout) for _ in range(2)
    )
    assert (len(first[0]), first[0][0] > 5, first[1], second) == (2, True, 0, [[2], 1])
