"""The programs in models/, as a user would start them."""

import json
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
from support import BIN, REPOSITORY, eventually, is_gone, run

MODELS = REPOSITORY / "models"


def test_the_demo_gives_plain_answers_and_reports_its_rows(tmp_path):
    def reported(*command):
        done = run("zentf-run", "-q", "--report", tmp_path / "report.json", *command)
        assert "zentf-run: warning" not in done.stderr
        rows, hints = map(
            json.loads((tmp_path / "report.json").read_text()).get, ("calls", "hints")
        )
        assert [each for each in hints if "--amp" not in each] == []
        return done.stdout, {row["name"].rpartition(".")[2]: row for row in rows}

    def losses(output):
        return list(map(float, re.findall(r"loss: ([\d.]+)", output)))

    train = MODELS / "train.py", "--epochs", "2"
    trained, rows = reported(*train, "--save", tmp_path / "m.keras")
    assert len(losses(trained)) == 2
    assert losses(trained) == pytest.approx(losses(run(sys.executable, *train).stdout), rel=0.01)
    file, line = rows["fit"]["where"].rsplit(":", 1)
    assert (rows["fit"]["kind"], rows["fit"]["count"], file) == ("fit", 1, str(train[0]))
    assert "model.fit(" in train[0].read_text().splitlines()[int(line) - 1]
    inferred, rows = reported(MODELS / "infer.py", "--model", tmp_path / "m.keras")
    assert (rows["predict"]["kind"], rows["predict"]["count"]) == ("predict", 389)
    assert rows["predict"]["speedup"] > 0
    assert re.findall(r"accuracy: ([\d.]+)", trained)[-1] in inferred


@contextmanager
def server(*launcher):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/predict"
        options = "-w", "2", "-t", "200", "-b", f"fd://{listener.fileno()}", "--chdir", MODELS
        command = *launcher, BIN / "gunicorn", *options, "serve:app"
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            listener.close()

            def ask(row):
                body, kind = json.dumps({"row": row}).encode(), {"Content-Type": "application/json"}
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return json.load(opener.open(urllib.request.Request(url, body, kind), timeout=200))

            try:
                yield process, ask
            finally:
                process.terminate()


def test_the_service_gives_plain_answers_and_term_under_load_leaves_nothing():
    rows = np.random.default_rng(0).standard_normal((6, 64)).tolist()
    with server() as (_, ask):
        wanted = [ask(row)["scores"] for row in rows]
    with server(BIN / "zentf-run") as (process, ask), ThreadPoolExecutor(4) as pool:
        found = [each["scores"] for each in pool.map(ask, rows * 20)]
        np.testing.assert_allclose(found, wanted * 20, atol=1e-5)
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask([1, 2])
        workers = psutil.Process(process.pid).children()

        def load():
            with suppress(OSError):
                while True:
                    ask(rows[0])

        for _ in range(4):
            pool.submit(load)
        process.terminate()
        assert (len(workers), process.wait(100)) == (2, 0)
        eventually(lambda: all(is_gone(each.pid) for each in workers))
