"""The sdist, the wheel and a git URL, as a user would get and install them."""

import os
import re
import shutil
import sys
import zipfile

import pytest
from support import REPOSITORY, run

from zentf_launch import __version__

pytestmark = pytest.mark.xdist_group("release")
COMMANDS = "zentf-run", "zentf-info", "zentf-bench", "zentf-tune"
MADE_HERE = (
    ".git",
    ".venv*",
    "*.egg-info",
    "__pycache__",
    ".*_cache",
    "build",
    "dist",
    "zentf-corpus",
)


def copy_of(folder, *names):
    def ignored(parent, children):
        unnamed = {*children} - {*names} if names and parent == str(REPOSITORY) else set()
        return unnamed | shutil.ignore_patterns(*MADE_HERE)(parent, children)

    return shutil.copytree(str(REPOSITORY), folder, ignore=ignored)


def built(source, *options):
    # setuptools warns of this variable, whatever it is building.
    env = {"PYTHONDONTWRITEBYTECODE": ""}
    done = run(sys.executable, "-m", "build", "--no-isolation", *options, cwd=source, env=env)
    assert not re.search(r"^\S*warning", done.stdout + done.stderr, re.I | re.M), done.stderr
    assert "Warning:" not in done.stderr
    return source / "dist"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist."""
    return built(copy_of(tmp_path_factory.mktemp("release") / "source"))


def packaged(wheel):
    return {x for x in zipfile.ZipFile(wheel).namelist() if not x.startswith("zentf_launch-")}


def test_the_wheel_holds_every_file_of_the_package_and_no_other(dist):
    wanted = {
        f"{name}/{path.relative_to(dist.parent / folder)}"
        for folder, name in (("zentf_launch", "zentf_launch"), ("models", "zentf_launch/models"))
        for path in (dist.parent / folder).rglob("*.*")
        if path.suffix != ".pyc"
    }
    assert packaged(next(dist.glob(f"*-{__version__}-*.whl"))) == wanted


def test_the_files_that_the_dockerfile_copies_build_the_same_wheel(dist, tmp_path):
    copied = re.findall(r"^COPY (.*) \S+$", (REPOSITORY / "Dockerfile").read_text(), re.M)
    theirs = built(copy_of(tmp_path / "src", *" ".join(copied).split()), "--wheel")
    assert packaged(next(theirs.glob("*.whl"))) == packaged(next(dist.glob("*.whl")))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_the_version_that_the_changelog_begins_with(command):
    newest = re.search("^## (.*)", (REPOSITORY / "CHANGELOG.md").read_text(), re.M)[1]
    assert run(command, "--version").stdout == f"{command} {newest}\n"
    assert "--version" in run(command, "--help").stdout


@pytest.mark.full
def test_the_sdist_runs_its_demo_and_its_tests(dist, tmp_path):
    run("tar", "-xf", next(dist.glob("*.tar.gz")), "--strip-components=1", cwd=tmp_path)
    assert "accuracy: 0.9" in run(tmp_path / "scripts/demo", timeout=900).stdout
    # Every test is collected, and those that read files of the project are run.
    chosen = "-k", "test_links or test_structure or test_the_wheel or test_operators"
    assert " passed" in run(tmp_path / "scripts/test", *chosen, timeout=900).stdout


@pytest.mark.full
@pytest.mark.parametrize("source", ["clone", "wheel", "git"])
def test_an_installation_runs_the_first_example(dist, tmp_path, source):
    clone, programs = copy_of(tmp_path / "clone"), tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    line = re.search("^pip install.*", (REPOSITORY / "README.md").read_text(), re.M)[0]
    if source == "wheel":
        line = line.replace(".[", f"{next(dist.glob('*.whl'))}[", 1)
    elif source == "git":
        committed = "git init -q && git add . && git -c user.name=t -c user.email=t commit -qm t"
        run("bash", "-c", committed, cwd=clone)
        line = f'pip install "zentf-launch[cpu,examples] @ git+file://localhost{clone}"'
    env = {"PATH": f"{programs}:{os.environ['PATH']}"}
    run("bash", "-c", line, cwd=clone, env=env, timeout=900)
    shutil.rmtree(clone)
    example = programs / "zentf-run", "-v", "-m", "zentf_launch.models.tape"
    done = run(*example, cwd=tmp_path, env={"ZENTF_LAUNCH_PATIENCE": "0"})
    assert "held-out accuracy: 0.9" in done.stdout
    assert "reader: its eager calls are traced" in done.stderr
