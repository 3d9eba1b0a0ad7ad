"""How many threads this process may compute on."""

import os

import tensorflow as tf


def planned_threads(variable: str) -> int:
    """0 if the variable gives no number of threads."""
    planned = os.environ.get(variable, "")
    return int(planned) if planned.isdecimal() else 0


def compute_threads() -> int:
    chosen: int = tf.config.threading.get_intra_op_parallelism_threads()
    return chosen or planned_threads("TF_NUM_INTRAOP_THREADS") or os.cpu_count() or 1


def most_streams() -> int:
    """Under TensorFlow, callers with one thread each still run side by side."""
    at_once: int = tf.config.threading.get_inter_op_parallelism_threads()
    return max(compute_threads(), at_once or planned_threads("TF_NUM_INTEROP_THREADS"))
