"""Prints how an engine differs from TensorFlow. Usage: conformance ENGINE PART [OP...]"""

import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__)))))

import random_graphs
import single_ops
import tensorflow as tf

from zentf_launch.runtime.config import Config
from zentf_launch.runtime.engines import openvino, xla

tf.get_logger().setLevel("ERROR")
ENGINES = {"xla": (xla.Xla, xla.ops.OPS), "openvino": (openvino.OpenVino, openvino.ops.OPS)}

name, part, *only = sys.argv[1:]
kind, table = ENGINES[name]
if part == "ops" and only:
    table = {op: table.get(op, {"float32"}) for op in only}
engine = kind(Config(jit="on"), "fp32")
check = {"ops": single_ops.check, "graphs": random_graphs.check}[part]
for fault in check(engine, table, only):
    print("fault:", fault, flush=True)
print("checked")
