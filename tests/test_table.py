import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from support import WITH_PLUGIN, plan_for, run

from zentf_launch import LaunchError
from zentf_launch.planning.hook import VARIABLE
from zentf_launch.table.reading import BUILT_IN, parse_table, read_table
from zentf_launch.table.writing import store

TABLE = """# ours
format = 1

[[entry]]
name = "fast"  # why
match = { microarchitecture = "zen3", cpus = ">=2 <=8", tensorflow = 2.22 }
set = { threads = 2, jit = "off" }
"""


def entries(*pairs):
    return parse_table(
        "format = 1\n"
        + "".join(
            f"[[entry]]\nmatch = {{{match}}}\nset = {{{values}}}\n" for match, values in pairs
        ),
        "t.toml",
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE,
        TABLE.replace("\n", "\r\n"),
        TABLE.upper().replace("FAST", "fast"),
        TABLE.replace("= 2,", '= " 2",').replace("= 1\n", '= "1"\n').replace("2.22", '"2.22"'),
        TABLE.replace("threads", "t").replace('"off"', "false"),
    ],
)
def test_other_spellings_read_the_same(tmp_path, text):
    (file := tmp_path / "t.toml").write_bytes(text.encode())
    assert read_table(str(file)) == parse_table(TABLE, str(file))
    assert plan_for(table=read_table(str(file))).threads == "2"
    store(str(file), [{"match": {"isa": "avx"}, "set": {"threads": 1}}])
    assert [entry.values["threads"] for entry in read_table(str(file))] in ([1, 2], [2, 1])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (TABLE.replace("2,", ","), "line 7"),
        (TABLE.replace("= 1\n", "= 2\n"), "upgrade zentf-launch"),
        (TABLE.replace("threads", "treads"), "entry 1 (line 4): unknown parameter 'treads'"),
        (TABLE.replace("threads = 2", 'allocator = "/tmp/evil.so"'), "allocator is"),
        (TABLE.replace("threads = 2", 'precision = "amp"'), "cannot be set here"),
        (TABLE.replace(">=2", "about 2"), "cpus is"),
        (TABLE.replace("cpus", "m"), "can only set matmul"),
        ("#" * 10_000_001, "over 10 MB"),
    ],
    ids=range(8),
)
def test_a_bad_table_is_refused_and_never_overwritten(tmp_path, text, says):
    (file := tmp_path / "t.toml").write_text(text)
    message = run("zentf-run", "--table", file, "-c", "pass", status=2).stderr
    assert says in message
    assert str(file) in message
    with pytest.raises(LaunchError):
        store(str(file), [{"set": {"threads": 1}}])
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("match", "fits"),
    [
        ('microarchitecture = "zen*"', True),
        ('microarchitecture = "zen4"', False),
        ('isa = "avx512*"', False),
        ('cpus = "!=4"', False),
        ('cpus = ">3"', True),
        ("tensorflow = 2.2", False),
        ('zentf = "none"', True),
        ('backend = "zentf"', False),
        ('program = "/work/train.py"', True),
        ('program = "*/other.py"', False),
    ],
)
def test_filters(match, fits):
    plan = plan_for(table=entries((match, "threads = 1"), ("", "threads = 3")))
    assert (plan.threads, plan.table) == (
        ("1", ("t.toml", "entry 1")) if fits else ("3", ("t.toml", "entry 2"))
    )


def test_a_table_yields_to_the_user_and_overrules_the_built_in_one():
    table = [
        *entries(("", 'threads = 1, algo = "onednn_blocked", smt = -1')),
        *read_table(BUILT_IN),
    ]
    found = (
        plan_for(stack=WITH_PLUGIN, table=table, environ={"OMP_NUM_THREADS": "2"}).instances[0].env
    )
    assert (
        found["TF_NUM_INTRAOP_THREADS"],
        found["OMP_NUM_THREADS"],
        found["ZENDNNL_MATMUL_ALGO"],
    ) == ("1", "2", "2")


def test_a_table_may_change_the_backend_but_not_multiply_the_program():
    table = entries(("", 'backend = "eigen", instances = 2'))
    plan = plan_for(stack=WITH_PLUGIN, table=table)
    assert (plan.backend, len(plan.instances)) == ("eigen", 1)
    assert "t.toml" in plan.reasons["TF_ENABLE_ZENDNN_OPTS"]
    assert len(plan_for(table=table, mode="throughput").instances) == 2
    assert plan_for(table=entries(("", 'backend = "zentf"'))).backend == "eigen"


def test_kernel_entries_reach_the_hook():
    table = entries(
        ('m = "<=4", dtype = "*16", flags = "graph", isa = "avx2"', 'matmul = "xla"'),
        ('m = 1, isa = "avx"', 'matmul = "swap"'),
    )
    rules = json.loads(plan_for(table=table).instances[0].env[VARIABLE])["rules"]
    assert rules == [[{"m": [["<=", 4]], "dtype": "*16", "flags": ["graph"]}, "xla"]]


def test_a_committed_table_is_found_beside_its_script(tmp_path):
    (tmp_path / "train.py").touch()
    store(
        str(tmp_path / "zentf-table.toml"),
        [{"name": "ours", "match": {"program": "./train.py"}, "set": {"jit": "off"}}],
    )
    assert "zentf-table.toml, ours" in run("zentf-run", "--dry-run", tmp_path / "train.py").stdout
    assert (
        "no entry matched"
        in run("zentf-run", "--dry-run", "--no-table", tmp_path / "train.py").stdout
    )


def test_storing_keeps_comments_and_updates_in_place(tmp_path):
    (file := tmp_path / "t.toml").write_text(TABLE)
    match = {"microarchitecture": "zen3", "cpus": ">=2 <=8", "tensorflow": "2.22"}
    for threads in (3, 4):
        store(
            str(file),
            [
                {
                    "name": "new",
                    "match": match | {"program": "/work/train.py"},
                    "set": {"threads": threads},
                }
            ],
        )
    assert [entry.values["threads"] for entry in read_table(str(file))] == [4, 2]
    assert all(line in file.read_text() for line in TABLE.splitlines())


def test_writers_at_once_lose_nothing(tmp_path):
    file = str(tmp_path / "t.toml")
    with ProcessPoolExecutor(4, mp_context=get_context("spawn")) as pool:
        list(
            pool.map(
                store,
                [file] * 24,
                [[{"match": {"program": f"/{n}.py"}, "set": {"threads": n}}] for n in range(1, 25)],
            )
        )
    assert sorted(entry.values["threads"] for entry in read_table(file)) == list(range(1, 25))


def test_set_help_lists_the_parameters():
    assert run("zentf-run", "--set", "help").stdout.splitlines()[3].split()[:3] == [
        "threads",
        "t",
        "yes",
    ]
