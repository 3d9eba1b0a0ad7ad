"""Each worker sees only some of the features, so only together do they learn all three weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
x = np.random.default_rng(index).standard_normal((64, 3), dtype=np.float32)
x[:, index] = 0
y = x @ np.float32([[1], [-2], [3]])
with strategy.scope():
    weights = tf.Variable(tf.zeros((3, 1)), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.matmul(x, weights) - y))
    weights.assign_sub(
        0.3 * tf.distribute.get_replica_context().all_reduce("mean", tape.gradient(loss, weights))
    )


train = tf.function(lambda: strategy.run(step))
for _ in range(60):
    train()
port = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"][0].rpartition(":")[2]


def answers_on(address):
    """The first worker's other addresses are tried from the namespace next to its own."""
    place = [] if address == "127.0.0.1" else ["ip", "netns", "exec", "other"]
    connect = f"import socket; socket.create_connection(({address!r}, {port}), 2)"
    done = subprocess.run([*place, sys.executable, "-I", "-c", connect], capture_output=True)
    return not done.returncode


addresses = () if index else ("127.0.0.1", "10.9.1.1", "10.9.2.1")
found = {
    "weights": weights.numpy().ravel().tolist(),
    "answers on": [*filter(answers_on, addresses)],
}
Path(sys.argv[1], f"{index}.json").write_text(json.dumps(found))
# The other worker must not leave before this one has finished.
train()
