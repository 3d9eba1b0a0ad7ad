"""Prints how an engine differs from TensorFlow. Usage: conformance ENGINE PART [OP...]"""

import importlib
import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__)))))

import lowered
import random_graphs
import single_ops
import sizes
import sums
import tails
import tensorflow as tf

from zentf_launch import probe
from zentf_launch.runtime import engines
from zentf_launch.runtime.config import Config
from zentf_launch.shared.engine_table import ENGINES

tf.get_logger().setLevel("ERROR")
name, part, *only = sys.argv[1:]
config = Config(
    jit="on", kernels="on", fast_bf16=probe().cpu.fast_bf16, plugin_active=name == "zentf"
)
engine = engines.load(name, config)
# TensorFlow's own kernels have no table, and are tried on all that the others list.
listed = name if name in (row.name for row in ENGINES) else "openvino"
table = importlib.import_module(f"{engines.__name__}.{listed}.ops").OPS
if part != "graphs" and only:
    table = {op: table.get(op, {"float32"}) for op in only}
parts = {"ops": single_ops, "graphs": random_graphs, "sizes": sizes, "sums": sums, "tails": tails}
check = (parts | {"lowered": lowered})[part].check
for fault in check(engine, table, only):
    print("fault:", fault, flush=True)
print("checked")
