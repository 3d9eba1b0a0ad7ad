"""Whole programs under the launcher against plain python, in both real environments."""

import re

import numpy as np
import pytest
from support import PROGRAMS, REPOSITORY, run, slow

pytestmark = pytest.mark.xdist_group("same answers")


@pytest.fixture(scope="module")
def plain(target, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    run(target[1], PROGRAMS / "scenarios.py", folder)
    return folder


@pytest.mark.parametrize(
    ("flags", "reported"),
    [
        ([], ["Session: rerouted", "Conv2D with batch norm folded", "random stream"]),
        (["--jit", "on"], ["step: xla kept", "tied: xla kept", "one_step_on"]),
        slow(
            ["--frozen-weights"],
            ["computed once from frozen weights", "dropped for now: a weight changed"],
        ),
        slow(["--engine", "openvino"], ["openvino kept"]),
    ],
    ids=["default", "jit", "frozen", "openvino"],
)
def test_scenarios(target, plain, tmp_path, flags, reported):
    if "zentf" not in target:
        # The default differs from CPU to CPU, so each backend is named.
        flags = [*flags, "--backend", "onednn" if flags[:1] == ["--frozen-weights"] else "eigen"]
    report = run(
        "zentf-run", "-v", *target, *flags, PROGRAMS / "scenarios.py", tmp_path, plain
    ).stderr
    assert not re.search("zentf-run: warning: (?!oneDNN's convolutions)", report)
    assert [each for each in reported if each not in report] == []
    with np.load(plain / "results.npz") as wanted, np.load(tmp_path / "results.npz") as found:
        assert list(found) == list(wanted)
        for name, value in wanted.items():
            np.testing.assert_allclose(
                found[name], value, atol=1e-4 * np.abs(value).max(initial=0), rtol=0, err_msg=name
            )
    for saved in ("saved/saved_model.pb", "session.meta"):
        ours, theirs = ((folder / saved).read_bytes() for folder in (tmp_path, plain))
        assert not re.search(rb"_zentf\d|zentf_|_Zen|_Mkl", ours)
        assert [ours.count(op) for op in (b"MatMul", b"Einsum", b"Transpose")] == [
            theirs.count(op) for op in (b"MatMul", b"Einsum", b"Transpose")
        ]


@pytest.mark.full
def test_the_examples_reach_plain_accuracy(target, tmp_path):
    def accuracy(*command):
        return float(re.findall(r"accuracy: ([\d.]+)", run(*command).stdout)[-1])

    train = (REPOSITORY / "models/train.py", "--epochs", "5")
    ours = accuracy("zentf-run", *target, *train, "--save", tmp_path / "m.keras")
    assert ours == pytest.approx(accuracy(target[1], *train), abs=0.015)
    assert ours > 0.93
    inferred = accuracy(
        "zentf-run",
        *target,
        "--amp",
        REPOSITORY / "models/infer.py",
        "--model",
        tmp_path / "m.keras",
    )
    assert inferred == pytest.approx(ours, abs=0.01)
