"""The commands of the README and the guide run as written, and every link leads somewhere."""

import json
import os
import re
import shlex
import shutil

import pytest
from support import BIN, REPOSITORY, permitted, run

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
# These make environments, so tests/test_release.py runs them.
SETTING_UP = ("pip install", "scripts/demo", "scripts/test")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if not line.startswith(SETTING_UP)]


@pytest.fixture
def shell(tmp_path):
    """Runs a line in a folder that has the clone's models."""
    shutil.copytree(REPOSITORY / "models", tmp_path / "models")
    env = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    return lambda line: run("bash", "-c", line, cwd=tmp_path, env=env)


def test_the_readmes_example_prints_the_same_losses(shell, monkeypatch):
    # Without waits a trace has no race to win.
    monkeypatch.setenv("ZENTF_LAUNCH_PATIENCE", "0")
    plain, ours = map(shell, commands("README.md"))
    wanted, found = (list(map(float, re.findall(r"\d\.\d+", x.stdout))) for x in (plain, ours))
    assert (len(wanted), found) == (16, pytest.approx(wanted, abs=0.015))
    assert "reader: its eager calls are traced" in ours.stderr


def test_the_guides_commands_do_what_it_says(shell):
    lines = [line for line in commands("docs/guide.md") if not line.startswith("docker")]
    # Without waits, the audited run has calls to compare however quick the machine is.
    lines = [f"ZENTF_LAUNCH_PATIENCE=0 {x}" if "--audit all" in x else x for x in lines]
    check, trained, dry, reported, compared, audited, lowered = map(shell, lines)
    assert "a Keras model can be saved" in check.stdout
    assert "TF_NUM_INTRAOP_THREADS" in dry.stdout
    assert re.search(r"name +kind +where +calls +seconds +engine +precision +gain", reported.stderr)
    assert "launcher" in compared.stdout
    assert not re.search("WRONG|not checked|crash", compared.stdout)
    assert "zentf-run: audit: " in audited.stderr and "0 failed" in audited.stderr
    wanted, found, rough = (
        float(re.findall(r"accuracy: ([\d.]+)", x.stdout)[-1]) for x in (trained, reported, lowered)
    )
    assert (found, rough) == (wanted, pytest.approx(wanted, abs=0.02))


def test_the_guides_container_command_runs_as_the_images_entrypoint():
    """Without Docker: the Dockerfile's entrypoint takes the line's arguments, as PID 1."""
    namespace = "unshare", "--pid", "--fork", "--mount-proc"
    permitted(*namespace, "true")
    build, start = (shlex.split(x) for x in commands("docs/guide.md") if x.startswith("docker"))
    image, dockerfile = build[build.index("-t") + 1], REPOSITORY / build[-1] / "Dockerfile"
    (entrypoint,) = json.loads(re.search("^ENTRYPOINT (.*)", dockerfile.read_text(), re.M)[1])
    done = run(*namespace, BIN / entrypoint, *start[start.index(image) + 1 :], cwd=REPOSITORY)
    assert "models/infer.py" in done.stdout


def test_the_example_that_a_plain_trace_gets_wrong(tmp_path):
    program = tmp_path / "example.py"
    program.write_text("import keras, tensorflow as tf\n" + blocks("docs/keras.md", "python")[0])
    done = run("zentf-run", "-v", program, env={"ZENTF_LAUNCH_PATIENCE": "0"})
    assert done.stdout.startswith("tf.Tensor([3.]")
    assert "scaled: its eager calls are traced" in done.stderr


def test_the_example_of_a_step(tmp_path):
    program = tmp_path / "example.py"
    program.write_text("import tensorflow as tf\n" + blocks("docs/steps.md", "python")[0])
    done = run("zentf-run", "-v", program, env={"ZENTF_LAUNCH_PATIENCE": "0"})
    assert done.stdout == "3000 3000\n"
    assert "step: its eager calls are traced" in done.stderr


def test_the_example_of_a_dataset(tmp_path):
    program = tmp_path / "example.py"
    program.write_text("import tensorflow as tf\n" + blocks("docs/datasets.md", "python")[0])
    done = run("zentf-run", "-v", program)
    assert done.stdout == run("zentf-run", "--off", program).stdout
    assert "maps whole batches" in done.stderr


def anchors(page):
    titles = re.findall("^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_tables_are_those_of_the_recorded_figures(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    from figures import with_tables

    for text in (page.read_text() for page in PAGES):
        assert with_tables(text) == text
