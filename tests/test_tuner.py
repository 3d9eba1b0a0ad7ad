import itertools
import json
import random
import shlex
import signal
import subprocess

import pytest
from support import BIN, eventually, run

from zentf_launch.tuner.objectives import gains_until_clear
from zentf_launch.tuner.search import Search, Trial, describe

CHOICES = {"jit": ["on", "off"], "threads": [1, 2, 4], "allocator": ["system", "jemalloc"]}
SPACE = [lambda best, name=name: [{name: value} for value in CHOICES[name]] for name in CHOICES]


class Planted:
    def __init__(self, seed, effects, noise):
        self.random, self.effects, self.noise, self.runs = random.Random(seed), effects, noise, 0

    def gain(self, settings):
        self.runs += 1
        gain = self.random.lognormvariate(0, self.noise)
        for setting in settings.items():
            gain *= self.effects.get(setting, 0.8 if self.effects else 1)
        return gain

    def trial(self, settings, best):
        return Trial(settings, "ok", self.gain(settings))

    def pairs(self, settings):
        return (self.gain(settings) for _ in itertools.count())


def winner(objective):
    search = Search(budget=1000)
    best = search.best(objective, SPACE)
    return best if best and search.confirm(objective, best).verdict == "faster" else None


@pytest.mark.parametrize("seed", range(10))
def test_it_finds_a_planted_optimum(seed):
    assert winner(
        Planted(seed, {("threads", 2): 1.4, ("threads", 1): 1.1, ("jit", "off"): 1.3}, 0.03)
    ) == {"jit": "off", "threads": 2}


def test_pure_noise_wins_no_more_often_than_the_sign_test_allows():
    assert sum(winner(Planted(seed, {}, 0.15)) is not None for seed in range(500)) <= 5


def test_a_small_lead_is_followed_to_a_large_one():
    class Interacting(Planted):
        def gain(self, settings):
            gains = {"jit=off": 1.04, "jit=off threads=1": 1.2, "default": 1}
            return gains.get(describe(settings), 0.9)

    assert winner(Interacting(0, {}, 0)) == {"jit": "off", "threads": 1}


@pytest.mark.parametrize(
    ("gains", "rounds"), [((0.5,), 2), ((0.9, 0.95), 6), ((1.2, 1.3), 6), ((0.9, 1.2), 20)]
)
def test_only_a_close_call_is_measured_for_long(gains, rounds):
    assert len(gains_until_clear(itertools.cycle(gains), best=1)) == rounds


def test_the_budget_ends_the_search():
    objective = Planted(0, {}, 0.1)
    search = Search(budget=5, clock=lambda: objective.runs)
    search.best(objective, SPACE)
    assert (objective.runs, search.cut_short) == (4, True)


SCRIPT = """
import json, os, sys, time
hook = json.loads(os.environ["ZENTF_LAUNCH_RUNTIME"])
with open("runs", "a") as file: print(hook["jit"], hook["kernels"], file=file)
if hook["jit"] == "on": sys.exit("broken")
if hook["kernels"] == "off" and os.path.exists("hang"): time.sleep(100)
print("answer", 2 if hook["kernels"] == "off" else 1)
cost = float(sys.argv[1]) if hook["jit"] == "off" else 1
print("cost", 0.1 if hook["kernels"] == "off" else cost)
"""
TUNE = ("--search", "jit,kernels", "--metric", r"cost (\S+)", "--check", r"answer (\d)")


@pytest.fixture
def script(tmp_path, own_home):
    (tmp_path / "job.py").write_text(SCRIPT)
    return tmp_path / "job.py"


@pytest.mark.parametrize("options", [["job.py", "0.5"], ["--maximize", "job.py", "2"]])
def test_the_next_launch_uses_the_winner(script, own_home, options):
    done = run("zentf-tune", *TUNE, *options, cwd=script.parent)
    assert "many times" in done.stderr.splitlines()[0]
    assert "jit=on: crash" in done.stderr
    assert "kernels=off: wrong" in done.stderr
    assert run("zentf-run", script, "0.25", cwd=script.parent).stdout == "answer 1\ncost 0.25\n"
    assert json.loads(run("zentf-run", "--json", script).stdout)["table"]["file"] == str(own_home)
    assert json.loads(run("zentf-run", "--json", "-c", "pass").stdout)["table"] is None


def test_without_a_winner_nothing_is_written(script, own_home):
    (script.parent / "hang").touch()
    done = run("zentf-tune", *TUNE, "job.py", "1", cwd=script.parent)
    assert "kernels=off: timeout" in done.stderr
    assert "nothing was stored" in done.stdout
    assert not own_home.exists()


def test_ctrl_c_keeps_the_finished_trials(script):
    (script.parent / "hang").touch()
    runs = script.parent / "runs"
    with subprocess.Popen([BIN / "zentf-tune", *TUNE, "job.py", "0.5"], cwd=script.parent) as tuner:
        eventually(lambda: runs.exists() and "off off" in runs.read_text())
        tuner.send_signal(signal.SIGINT)
        assert tuner.wait(30) == 130
    runs.unlink(), (script.parent / "hang").unlink()
    assert "Stored jit=off" in run("zentf-tune", *TUNE, "job.py", "0.5", cwd=script.parent).stdout
    assert "on auto" not in runs.read_text()


@pytest.mark.full
def test_a_real_model_and_its_shapes(own_home):
    done = run("zentf-tune", "mlp", "--batch", "2", "--shapes", "--search", "kernels")
    assert "2 product(s) with static shapes" in done.stderr
    assert "kernels=off" in done.stdout
    assert not any(word in done.stdout for word in ("crash", "wrong"))


def test_a_suite_model_in_other_letter_case_still_takes_options():
    done = run("zentf-tune", "Train-MLP", "--search", "treads", status=2)
    assert "did you mean 'threads'" in done.stderr


def test_a_suite_program_is_tuned_as_a_script():
    done = run("zentf-tune", "--metric", "loop: (.*) s", "loops", "no_such_model", "1", status=2)
    assert "the program fails with the default settings" in done.stderr


def test_a_table_that_cannot_be_written_is_refused_before_any_run(script):
    table = script / "deeper" / "table.toml"
    done = run("zentf-tune", *TUNE, "--table", table, "job.py", "0.5", cwd=script.parent, status=2)
    assert f"cannot write {table}" in done.stderr
    assert not (script.parent / "runs").exists()


def test_an_entry_that_no_longer_wins_is_pointed_out(script, own_home):
    run("zentf-tune", *TUNE, "job.py", "0.5", cwd=script.parent)
    stored = own_home.read_text()
    done = run("zentf-tune", *TUNE, "job.py", "2", cwd=script.parent)
    assert f"in {own_home} still applies" in done.stdout
    assert own_home.read_text() == stored


def test_the_printed_command_uses_the_result_even_if_another_table_goes_first(script, own_home):
    (script.parent / "zentf-table.toml").write_text("format = 1\n[[entry]]\nset = { threads = 1 }")
    done = run("zentf-tune", *TUNE, "job.py", "0.5", cwd=script.parent)
    assert "zentf-table.toml goes before it" in done.stdout
    command = shlex.split(done.stdout.rpartition("It applies to:")[2])
    assert run(*command, cwd=script.parent).stdout == "answer 1\ncost 0.5\n"
