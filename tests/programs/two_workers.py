"""Each worker sees only some of the features, so only together do they learn all three weights."""

import json
import sys
from pathlib import Path

import numpy as np
import psutil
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
listens = [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]
Path(sys.argv[1], f"{index}.json").write_text(
    json.dumps({"weights": weights.numpy().ravel().tolist(), "listens": listens})
)
