"""Builds the workload that a name or a path stands for."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import keras

from . import dense, files
from .workload import Workload


def load(
    model: str, batch: int | None = None, shapes: Sequence[Sequence[int]] = (), kind: str = ""
) -> Workload:
    keras.utils.set_random_seed(0)
    if model == "matmul":
        m, k, n = shapes[0] if shapes else (batch or 1024, 768, 768)
        return dense.matmul(m, k, n, kind)
    entry = json.loads(Path(__file__).with_name("catalog.json").read_text()).get(model)
    if entry is None:
        return files.load(model, batch or 1, shapes)
    build = getattr(import_module(f".{entry['module']}", __package__), model)
    workload: Workload = build(batch or entry["batches"][0])
    return workload
