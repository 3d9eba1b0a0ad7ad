"""Loads models/serve.py with wrk, under each way of starting gunicorn. Usage: serving.py ROUNDS"""

import json
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

from zentf_launch.bench.scripts import same_text

BIN, MODELS = Path(sys.executable).parent, Path(__file__).parents[2] / "models"
WAYS = (
    "gunicorn -w 2",
    "zentf-run gunicorn -w 1",
    "zentf-run gunicorn -w 1 --threads 4",
    "zentf-run gunicorn -w 2",
    "zentf-run --instances 2 gunicorn --reuse-port",
)
BODY = json.dumps({"row": [at / 64 for at in range(64)]})
REQUEST = f"""wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '{BODY}'
"""


def measure(way: str, script: str) -> tuple[float, float, str]:
    """Requests a second and the 99th percentile in ms, over 6 s after 15 s; then an answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    words = [str(BIN / word) if (BIN / word).exists() else word for word in way.split()]
    command = [*words, "-b", address, "--chdir", str(MODELS), "serve:app"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            subprocess.run(["sleep", "3"])
            for seconds in (15, 6):
                load = ["wrk", "-t1", "-c4", f"-d{seconds}", "--latency", "-s", script]
                shown = subprocess.check_output([*load, f"http://{address}/predict"], text=True)
            client = HTTPConnection(address, timeout=60)
            client.request("POST", "/predict", BODY, {"Content-Type": "application/json"})
            answer = client.getresponse().read().decode()
            client.close()
        finally:
            server.terminate()
    ((tail, unit),) = re.findall(r"99%\s+([\d.]+)(\w+)", shown)
    if "Non-2xx" in shown:
        sys.exit(f"{way}: some requests failed")
    rate = float(re.findall(r"Requests/sec:\s+([\d.]+)", shown)[0])
    return rate, float(tail) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit], answer


with tempfile.NamedTemporaryFile("w", suffix=".lua") as lua:
    print(REQUEST, file=lua, flush=True)
    rounds = [[measure(way, lua.name) for way in WAYS] for _ in range(int(sys.argv[1]))]
for way, results in zip(WAYS, zip(*rounds, strict=True), strict=True):
    rates, tails, answers = zip(*results, strict=True)
    if not all(same_text(rounds[0][0][2], each, 2e-3) for each in answers):
        sys.exit(f"{way}: WRONG, its answers are not plain gunicorn's")
    spread = f"({min(rates):.0f}-{max(rates):.0f})"
    print(f"| `{way}` | {statistics.median(rates):.0f} {spread} | {statistics.median(tails):.0f} |")
