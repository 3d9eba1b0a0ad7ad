"""Runs one workload and prints its answer. Usage: python THIS_FOLDER [--download | --phases] NAME

It runs in the corpus's environment, where zentf-launch is not installed.
"""

import contextlib
import json
import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

name = sys.argv[-1]
entry = json.loads(Path(__file__).with_name("catalog.json").read_text())[name]
if "--download" in sys.argv:
    from huggingface_hub import snapshot_download

    snapshot_download(
        entry["model"], allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"]
    )
    sys.exit()
# The network is no part of the timing.
os.environ.update({"HF_HUB_OFFLINE": "1", **entry.get("env", {})})
if entry["keras"] == 2:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
watch = import_module("phases").printed if "--phases" in sys.argv else contextlib.nullcontext
del sys.argv[1:]
with watch():
    workload = getattr(import_module(entry["field"]), name)
    answer = np.ravel(workload(entry["model"]) if "model" in entry else workload())
print("\nanswer:", *(f"{each:.6e}" if answer.dtype.kind == "f" else each for each in answer))
