"""Whatever a parser is given, it answers or refuses in one line."""

import contextlib
import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run, sysfs, topology

from zentf_launch import LaunchError, probe
from zentf_launch.cli import options
from zentf_launch.machine.cpulist import format_list, parse_list, parse_mask
from zentf_launch.planning.cluster import expand_hosts
from zentf_launch.planning.ranks import find_rank
from zentf_launch.planning.workers import server_workers
from zentf_launch.table.filters import comparisons
from zentf_launch.table.parameters import parse_overrides
from zentf_launch.table.reading import parse_table

HEAD, ENTRY = "format = 1\n", '[[entry]]\nmatch={cpus=">=99"}\nset={threads=1}\n'
FILES = sysfs(topology(cores=2)) | dict.fromkeys(
    [
        "proc/meminfo",
        "proc/self/status",
        "proc/self/cgroup",
        "proc/self/mountinfo",
        "sys/fs/cgroup/cpu.max",
    ],
    "",
)
TABLES = {
    "value more than 16 levels": lambda: HEAD + "a = " + "[" * 100_000 + "]" * 100_000,
    "key more than 16 levels": lambda: HEAD + '"a".' * 30_000 + "a = 1",
    "more than 30,000 entries": lambda: HEAD + ENTRY * 200_000,
    "values or lines": lambda: HEAD + "a = [" + "1," * 4_000_000 + "]",
    "found 9999": lambda: f'format = "{"9" * 5000}"',
    "give a whole number": lambda: HEAD + ENTRY.replace(">=99", "1   " * 900 + "x"),
    "over 4096": lambda: HEAD + ENTRY.replace(">=99", "1 " * 9000),
    "no NUL": lambda: HEAD + '[[entry]]\nmatch={program="./a\\u0000b"}',
}
CAPTURES = {
    "more than 64 MB": lambda: dict.fromkeys(map(str, range(20)), "0" * (4 << 20)),
    "over 32 deep": lambda: {"a/" * 60_000 + "b": ""},
    "not a capture": lambda: {"hello.txt": ""},
    "format 99": lambda: FILES | {"zentf/format": "99"},
    "more than 8192 CPUs": lambda: FILES | {"sys/devices/system/cpu/online": "0-65535," * 99_999},
}


def packed(path, files):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, text in files.items():
            member, data = tarfile.TarInfo(name), str(text).encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("cause", [*TABLES, *CAPTURES])
def test_a_bad_file_gets_one_line(tmp_path, cause):
    path = tmp_path / "bad"
    path.write_text(TABLES[cause]()) if cause in TABLES else packed(path, CAPTURES[cause]())
    flag = "--table" if cause in TABLES else "--sysroot"
    (line,) = run("zentf-run", "--dry-run", flag, path, status=2, timeout=60).stderr.splitlines()
    assert str(path) in line
    assert cause in line


def test_the_limits_leave_room_for_real_tables():
    noisy = "name = '''a.b.[[entry]]'''\nsource = \"\\\"" + "[{.=," * 20 + '" # ' + "[." * 20 + "\n"
    text = HEAD + ENTRY.replace("\n", f"\n{noisy}", 1) * 10_000
    assert len(parse_table(text, "t.toml")) == 10_000


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=25).map("".join)


NUMBERS = soup(*"0 1 7 99999 - , ( ) x [ ] < >= = ! ² ٣".split(), " ", "\n", "9" * 5000)


@given(
    soup(HEAD, ENTRY, *"[[entry]] match set name format . = { } [ ] \" ' \\ # , 1 m".split(), "\n")
)
def test_any_table(text):
    with contextlib.suppress(LaunchError):
        assert all(entry.file == "t" for entry in parse_table(text, "t"))


@given(st.dictionaries(st.sampled_from(sorted(FILES)), NUMBERS, max_size=6))
def test_any_capture(tmp_path_factory, changed):
    changed = {name: text.encode(errors="replace").decode() for name, text in changed.items()}
    with contextlib.suppress(LaunchError):
        assert probe(packed(tmp_path_factory.mktemp("c") / "c", FILES | changed), {}).threads >= 1


@given(st.sets(st.integers(0, 300)))
def test_lists_and_masks_of_cpus(cpus):
    mask = f"{sum(1 << cpu for cpu in cpus):x}"
    assert parse_list(format_list(cpus)) == parse_mask(mask) == tuple(sorted(cpus))


@given(
    st.lists(
        st.tuples(st.sampled_from(["<", "<=", ">", ">=", "!=", "="]), st.integers(0, 999)),
        min_size=1,
    )
)
def test_comparisons(pairs):
    assert comparisons("  ".join(f" {sign} {bound}" for sign, bound in pairs)) == tuple(pairs)


@given(NUMBERS)
def test_any_numbers(text):
    for parse, refusal in (
        (parse_list, ValueError),
        (comparisons, ValueError),
        (expand_hosts, LaunchError),
    ):
        with contextlib.suppress(refusal):
            assert len(parse(text)) <= 100_000
    rank = find_rank({"SLURM_STEP_TASKS_PER_NODE": text, "SLURM_LOCALID": "0"})
    assert rank is None or rank.local < rank.local_size <= rank.world_size
    workers = server_workers(["gunicorn", "-w", text], {"WEB_CONCURRENCY": text})
    assert workers is None or workers.processes >= 1


@given(st.lists(st.sampled_from([each.flag for each in options.OPTIONS]) | NUMBERS, max_size=5))
def test_any_options(words):
    with contextlib.suppress(LaunchError):
        program = options.parse(words, {})[1]
        assert program == words[len(words) - len(program) :]
    with contextlib.suppress(LaunchError):
        assert len(parse_overrides(" t=".join(["", *words]), "--set")) <= len(words)
