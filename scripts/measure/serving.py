"""Loads models/serve.py with wrk, under each way of starting gunicorn.

Usage: serving.py ROUNDS [heavy]. With `heavy` it serves a convolutional model of several ms.
"""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

import psutil

from zentf_launch.bench.scripts import same_text

BIN, MODELS = Path(sys.executable).parent, Path(__file__).parents[2] / "models"
IS_HEAVY = "heavy" in sys.argv[2:]
WAYS = (
    "gunicorn -w 2",
    "zentf-run gunicorn -w 2",
    "zentf-run --repeatable gunicorn -w 2",
    "zentf-run gunicorn -w 1 --threads 8",
    *(() if IS_HEAVY else ("zentf-run gunicorn -w 1",)),
)
# The same service on NumPy alone shows what gunicorn's threads cost by themselves.
CONTROLS = () if IS_HEAVY else ("gunicorn -w 1 --threads 8", "gunicorn -w 1")
ON_NUMPY = """
import numpy as np
from flask import Flask, request
app, rng = Flask(__name__), np.random.default_rng(0)
weights = [rng.standard_normal(x, "f") for x in ((64, 256), (256, 256), (256, 10))]
@app.post("/predict")
def predict():
    x = np.array(request.get_json()["row"], "f")
    for each in weights:
        x = np.tanh(x @ each)
    return {"label": int(x.argmax()), "scores": x.tolist()}
"""
SAVES_A_MODEL = """
import keras, sys
from keras import layers
keras.utils.set_random_seed(0)
picture = layers.Dense(32 * 32 * 8), layers.Reshape((32, 32, 8))
body = [layers.Conv2D(96, 3, padding="same", activation="relu") for _ in range(5)]
head = layers.GlobalAveragePooling2D(), layers.Dense(10, "softmax")
keras.Sequential([keras.Input((64,)), *picture, *body, *head]).save(sys.argv[1])
"""
BODY = json.dumps({"row": [at / 64 for at in range(64)]})
REQUEST = f"""wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '{BODY}'
"""


def measure(way: str, script: str, folder: Path = MODELS) -> tuple[float, float, float, str]:
    """Requests a second and the 99th percentile in ms, over 5 s after 10 s; MiB; and an answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    words = [str(BIN / word) if (BIN / word).exists() else word for word in way.split()]
    command = [*words, "-b", address, "--chdir", str(folder), "serve:app"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            subprocess.run(["sleep", "3"])
            for seconds in (10 if folder is MODELS else 1, 5):
                load = ["wrk", "-t1", "-c8", f"-d{seconds}", "--latency", "-s", script]
                shown = subprocess.check_output([*load, f"http://{address}/predict"], text=True)
            client = HTTPConnection(address, timeout=60)
            client.request("POST", "/predict", BODY, {"Content-Type": "application/json"})
            answer = client.getresponse().read().decode()
            client.close()
            family = psutil.Process(server.pid).children(recursive=True)
            memory = sum(each.memory_full_info().pss for each in family) / 2**20
        finally:
            server.terminate()
    ((tail, unit),) = re.findall(r"99%\s+([\d.]+)(\w+)", shown)
    if "Non-2xx" in shown:
        sys.exit(f"{way}: some requests failed")
    rate = float(re.findall(r"Requests/sec:\s+([\d.]+)", shown)[0])
    return rate, float(tail) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit], memory, answer


with tempfile.TemporaryDirectory() as folder:
    (lua := Path(folder, "request.lua")).write_text(REQUEST)
    os.environ["ZENTF_RUN_CACHE"] = "off"
    if IS_HEAVY:
        os.environ["MODEL"] = f"{folder}/heavy.keras"
        subprocess.run([sys.executable, "-c", SAVES_A_MODEL, os.environ["MODEL"]], check=True)
    rounds = [[measure(way, str(lua)) for way in WAYS] for _ in range(int(sys.argv[1]))]
    Path(folder, "serve.py").write_text(ON_NUMPY)
    for way in CONTROLS:
        found = sorted(round(measure(way, str(lua), Path(folder))[0]) for _ in rounds)
        print(f"On NumPy alone, `{way}`: {found} requests a second")
for way, results in zip(WAYS, zip(*rounds, strict=True), strict=True):
    rates, tails, memory, answers = zip(*results, strict=True)
    if not all(same_text(rounds[0][0][-1], each, 2e-3) for each in answers):
        sys.exit(f"{way}: WRONG, its answers are not plain gunicorn's")
    rate, tail, size = (f"{statistics.median(each):.0f}" for each in (rates, tails, memory))
    print(f"| `{way}` | {rate} ({min(rates):.0f}-{max(rates):.0f}) | {tail} | {size} |")
