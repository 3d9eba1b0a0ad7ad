"""The same workload under OpenVINO."""

import dataclasses
import sys
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .workload import ModelError, Workload


def _quantised(model: Any, peer: str, inputs: dict[str, Any]) -> Any:
    try:
        import nncf
    except ImportError:
        raise ModelError(f"the contender {peer} needs NNCF; run pip install nncf") from None
    if peer == "nncf-weights":
        return nncf.compress_weights(model)
    return nncf.quantize(model, nncf.Dataset([inputs]), subset_size=1)


def with_openvino(workload: Workload, bf16: bool = False, nncf: str | None = None) -> Workload:
    # OpenVINO falls back to a stub that sends nothing when its telemetry cannot be imported.
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    import openvino

    flat = tf.nest.flatten(workload.inputs)
    structure: list[Any] = []

    def flat_function(*inputs: Any) -> Any:
        structure[:] = [workload.function(*tf.nest.pack_sequence_as(workload.inputs, inputs))]
        return tf.nest.flatten(structure[0])

    specs = [tf.TensorSpec(x.shape, x.dtype, name=f"input_{at}") for at, x in enumerate(flat)]
    frozen = convert_variables_to_constants_v2(
        tf.function(flat_function).get_concrete_function(*specs)
    )
    names = {"input": [x.name for x in frozen.inputs], "output": [x.name for x in frozen.outputs]}
    model = openvino.convert_model(frozen.graph.as_graph_def(), **names)
    if nncf:
        given = dict(zip(names["input"], map(np.asarray, flat), strict=True))
        model = _quantised(model, nncf, given)
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()

    def infer(*inputs: Any) -> Any:
        # By name, because OpenVINO puts inputs and outputs in an order of its own.
        found = request.infer(
            dict(zip(names["input"], map(np.asarray, tf.nest.flatten(inputs)), strict=True))
        )
        results = [found[name] for name in names["output"]]
        return tf.nest.pack_sequence_as(structure[0], results) if workload.driver else results

    inputs = tf.nest.map_structure(lambda x: x.numpy(), workload.inputs)
    return dataclasses.replace(workload, function=infer, inputs=inputs)
