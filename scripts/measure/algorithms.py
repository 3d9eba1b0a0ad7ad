"""Compares ZenDNN's matmul algorithms, on the plugin alone, with plain TensorFlow.

Usage: algorithms.py ALGORITHM...
"""

import sys

from zentf_launch import Request
from zentf_launch.bench.cases import Case
from zentf_launch.bench.pairing import Method, measure_models
from zentf_launch.cli.arguments import make_testbed

testbed = make_testbed(
    Request(backend="zentf", kernels="off", jit="off", engine="tensorflow", no_table=True), True
)
for case in (Case("mlp", 1), Case("mlp", 256), Case("dlrm", 512), Case("train_mlp", 16)):
    contenders = [testbed.contender("plain", case.command)]
    contenders += [testbed.contender(algo, case.command, algo=algo) for algo in sys.argv[1:]]
    (results,) = measure_models(
        [case], contenders, testbed.stack.python, Method(), lambda step: None
    )
    for row in (result.row(results[0]) for result in results[1:]):
        figure = (
            "{:.2f} ({:.2f}-{:.2f})".format(row["ratio"], *row["interval"]) if row["ratio"] else ""
        )
        print(case.model, case.variant, f"algorithm {row['contender']}:", row["status"], figure)
