"""`zentf-bench --corpus`."""

import ast
import json
import sys
from xml.etree import ElementTree

import pytest
from support import REPOSITORY, run

from zentf_launch.bench import corpus


@pytest.mark.full
def test_two_workloads_give_plain_pythons_answers_and_a_second_run_resumes(tmp_path):
    for package in ("keras_tuner", "sonnet"):
        pytest.importorskip(package)
    command = "zentf-bench", "--corpus", "--quick", "--json", "--python", sys.executable
    first = json.loads(run(*command, cwd=tmp_path, timeout=900).stdout)["results"]
    assert [(row["model"], row["contender"], row["status"]) for row in first] == [
        (name, way, "ok") for name in corpus.QUICK for way in ("plain", "launcher", "warm")
    ]
    assert all(row["peak_mb"] > 100 and row["ratio"] > 0 for row in first)
    assert all(row["reported"] > 0 for row in first[1::3])
    for row in (*first[::3], *first[1::3]):
        assert list(row["phases"]) == "import load trace build run exit".split()
        assert min(row["phases"][each] for each in ("import", "trace", "run", "exit")) > 0
    again = run(*command, cwd=tmp_path)
    assert (json.loads(again.stdout)["results"], again.stderr.count("done earlier")) == (first, 2)
    drawn = ElementTree.parse(tmp_path / "zentf-corpus/corpus.svg").getroot()
    assert set(corpus.QUICK) < set(drawn.itertext())


@pytest.mark.parametrize("text", ["", "{", "[]", '{"context": {"rounds": 2}, "results": [{}]}'])
def test_a_damaged_result_or_one_of_another_run_is_not_used(tmp_path, text):
    (path := tmp_path / "search.json").write_text(text)
    assert corpus.finished(path, {"rounds": 1}) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["serch"], "did you mean search"),
        (["--batch", "2"], "takes no --batch"),
        (["--corpus-dir", "/dev/null/x"], "another --corpus-dir"),
    ],
)
def test_bad_input_is_refused_before_anything_is_installed(tmp_path, words, message):
    assert message in run("zentf-bench", "--corpus", *words, cwd=tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_each_workload_exists_and_its_package_is_pinned():
    folder = REPOSITORY / "models/corpus"
    pinned = {line.split("==")[0] for line in (folder / "requirements.txt").read_text().split()}
    for name, entry in corpus.catalog().items():
        module = ast.parse((folder / f"{entry['field']}.py").read_text())
        assert name in {getattr(node, "name", None) for node in module.body}
        assert entry["package"].partition(".")[0] in pinned
