import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from support import BIN, REPOSITORY, run

SHOW = "import json, os, sys; print(json.dumps([sys.argv, sys.path, sys.stdin.read(), __name__]))"


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin" / "python"


@pytest.mark.parametrize("program", [["show.py"], ["-m", "show"], ["-c", SHOW], ["-u", "show.py"]])
def test_the_program_sees_what_it_sees_under_python(tmp_path, program):
    (tmp_path / "show.py").write_text(SHOW)
    words = [*program, "--threads", "a b", "$(x)", "", "--", "-h"]
    ours, theirs = (
        run(command, *words, input="typed", cwd=tmp_path)
        for command in ("zentf-run", sys.executable)
    )
    assert ours.stdout == theirs.stdout
    assert len(ours.stderr.splitlines()) == 1


def test_status_signals_and_pid_are_the_programs_own():
    run("zentf-run", "-c", "raise SystemExit(7)", status=7)
    run("zentf-run", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    with subprocess.Popen(
        [BIN / "zentf-run", "-q", "sh", "-c", "echo $$"], stdout=subprocess.PIPE
    ) as process:
        assert int(process.stdout.read()) == process.pid


def test_the_terminal_is_the_programs():
    ours, theirs = pty.openpty()
    assert run("zentf-run", "-c", "import os; print(os.isatty(0))", stdin=theirs).stdout == "True\n"
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["--thread", "2", "-c", "pass"], 2, "did you mean --threads"),
        (["--threads", "0", "-c", "pass"], 2, "whole number"),
        (["--threads"], 2, "needs a value"),
        (["--cpus", "3-1", "-c", "pass"], 2, "0-3,8"),
        (["--set", "thraeds=1", "-c", "pass"], 2, "did you mean 'threads'"),
        (["--amp", "--precision", "fp32", "-c", "pass"], 2, "contradicts"),
        (["--backend", "zentf", "-c", "pass"], 2, "zentf"),
        (["--allocator", "/no/such.so", "-c", "pass"], 2, "not a shared library"),
        (["--python", "/no/python", "-c", "pass"], 2, "not an executable"),
        ([], 2, "name a program"),
        (["missing\n.py"], 127, "cannot find missing"),
        (["no-such-command"], 127, "cannot find"),
        ([REPOSITORY / "LICENSE"], 126, "not an executable"),
    ],
)
def test_a_mistake_gets_one_line(words, status, says):
    done = run("zentf-run", *words, status=status)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert says in done.stderr


def test_missing_tensorflow_is_a_warning(bare_python):
    done = run("zentf-run", "-q", "--python", bare_python, "-c", "print('ran')")
    assert (done.stdout, len(done.stderr.splitlines())) == ("ran\n", 1)
    assert "pip install tensorflow-cpu" in done.stderr


def test_the_target_is_the_active_environment_or_the_shebang(tmp_path, bare_python):
    active = {"VIRTUAL_ENV": str(bare_python.parent.parent)}
    assert (
        run("zentf-run", "-c", "import sys; print(sys.executable)", env=active).stdout
        == f"{bare_python}\n"
    )
    (tool := tmp_path / "tool").write_text(f"#!{bare_python} -E\n")
    tool.chmod(0o755)
    warnings = run("zentf-run", tool).stderr
    assert f"not installed for {bare_python}" in warnings
    assert "python -E loads no hook" in warnings


def test_precedence_of_flag_set_and_variables():
    def threads(*words, **env):
        return json.loads(run("zentf-run", "--json", *words, env=env).stdout)["instances"][0][
            "env"
        ]["OMP_NUM_THREADS"]

    variables = {"ZENTF_RUN_THREADS": "5", "ZENTF_RUN_SET": "t=6", "OMP_NUM_THREADS": "7"}
    assert threads("--threads", "3", "--set", "threads=4", **variables) == "3"
    assert threads("--set", "T=4", **variables) == "4"
    assert threads("--set", "threads=-1", **variables) == "5"
    assert threads(ZENTF_RUN_SET="t=6", OMP_NUM_THREADS="7") == "6"


def test_the_launch_path_stays_light():
    code = (
        "import sys; from zentf_launch.cli.run import main; main(['--dry-run']); "
        "print(*sys.modules, file=sys.stderr)"
    )
    loaded = set(run(sys.executable, "-c", code).stderr.split())
    assert not loaded & {
        "tensorflow",
        "numpy",
        "rich",
        "psutil",
        "cpuinfo",
        "archspec",
        "tomlkit",
        "subprocess",
        "argparse",
    }


def test_the_hook_sleeps_and_keeps_the_users_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("theirs = True")
    code = "import sys, sitecustomize; print(sitecustomize.theirs, '_zentf_launch' in sys.modules)"
    assert run("zentf-run", "-c", code, env={"PYTHONPATH": str(tmp_path)}).stdout == "True False\n"


@pytest.mark.parametrize("quiet", ["-q", "-qq"])
def test_a_tensorflow_that_does_not_fit_runs_unpatched(tmp_path, bare_python, quiet):
    (tmp_path / "tensorflow.py").write_text("answer = 42")
    done = run(
        "zentf-run",
        quiet,
        "--python",
        bare_python,
        "-c",
        "import tensorflow; print(tensorflow.answer)",
        cwd=tmp_path,
    )
    assert done.stdout == "42\n"
    assert ("does not fit this TensorFlow" in done.stderr) == (quiet == "-q")


def test_exports_are_quoted(tmp_path):
    nasty = "/a b/'$(touch hacked)'\n`x`"
    script = f'eval "$({BIN}/zentf-run --print-env)"; printf %s "$PYTHONPATH"'
    assert run("sh", "-c", script, env={"PYTHONPATH": nasty}, cwd=tmp_path).stdout.endswith(
        f"bootstrap/site:{nasty}"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("language", "zentf"), [("", "0"), ("python", "0"), ("c++", "1"), ("java", "1")]
)
def test_the_setup_script(language, zentf):
    script = (
        f"set -eu; source {BIN}/zentf_env_setup.sh {language}; "
        "sh -c 'echo child $TF_ENABLE_ZENDNN_OPTS'"
    )
    lines = run("bash", "-c", script).stdout.splitlines()
    assert f"TF_ENABLE_ZENDNN_OPTS={zentf}" in lines
    assert lines[-1] == f"child {zentf}"


def test_a_bad_word_for_the_setup_script_leaves_the_shell_alive():
    assert run("bash", "-c", f"source {BIN}/zentf_env_setup.sh cobol; echo $?").stdout == "2\n"
