"""A user's own model: a Keras file, a SavedModel or a frozen GraphDef."""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .workload import ModelError, Workload, noise

Shapes = Sequence[Sequence[int]]


def _inputs(path: str, specs: Sequence[Any], batch: int, given: Shapes) -> list[Any]:
    if given and len(given) != len(specs):
        raise ModelError(f"{path} takes {len(specs)} input(s); give --input-shape once for each")
    inputs = []
    for index, spec in enumerate(specs):
        shape, dtype = tf.TensorShape(spec.shape), tf.as_dtype(spec.dtype)
        if given and not shape.is_compatible_with(given[index]):
            raise ModelError(f"{path} takes shape {shape} for input {index}; mend --input-shape")
        if given:
            shape = tf.TensorShape(given[index])
        elif shape.rank:
            shape = tf.TensorShape([shape[0] or batch, *shape[1:]])
        if not shape.is_fully_defined():
            raise ModelError(f"{path} leaves input {index} open as {shape}; pass --input-shape")
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            raise ModelError(f"{path} takes {dtype.name} input; benchmark a script that feeds it")
        values = noise(*shape, seed=index)
        # 0 and 1 are valid for any vocabulary or mask.
        inputs.append(tf.cast(values if dtype.is_floating else values > 0, dtype))
    return inputs


def _keras(path: str) -> tuple[Any, Sequence[Any], Sequence[Any]]:
    model = keras.saving.load_model(path, compile=False)
    specs = getattr(model, "inputs", None) or [tf.TensorSpec(None)]
    nested = getattr(model, "_inputs_struct", None)

    def predict(*inputs: Any) -> Any:
        return model(
            tf.nest.pack_sequence_as(nested, inputs) if nested is not None else inputs[0],
            training=False,
        )

    return tf.function(predict), specs, model.trainable_weights


def _saved_model(path: str) -> tuple[Any, Sequence[Any], Sequence[Any]]:
    loaded = tf.saved_model.load(path)
    if not loaded.signatures:
        raise ModelError(f"{path} has no signature; export it with one")
    signature = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    specs = signature.structured_input_signature[1]

    def serve(*inputs: Any, keep_alive: Any = loaded) -> Any:
        return signature(**dict(zip(specs, inputs, strict=True)))

    return serve, list(specs.values()), signature.trainable_variables


def _graph_def(path: str) -> tuple[Any, Sequence[Any], Sequence[Any]]:
    with open(path, "rb") as file:
        definition = tf.compat.v1.GraphDef.FromString(file.read())
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    operations = imported.graph.get_operations()
    feeds = [op.outputs[0] for op in operations if op.type == "Placeholder"]
    ends = [
        op
        for op in operations
        if op.inputs and op.outputs and not any(t.consumers() for t in op.outputs)
    ]
    if not feeds or not ends:
        raise ModelError(f"{path} has no inputs or no outputs; give a frozen GraphDef")
    return imported.prune(feeds, [op.outputs[0] for op in ends]), feeds, []


def load(path: str, batch: int, shapes: Shapes) -> Workload:
    if os.path.basename(path) == "saved_model.pb":
        path = os.path.dirname(path) or "."
    reader = (
        _saved_model
        if os.path.isdir(path)
        else _graph_def
        if path.lower().endswith(".pb")
        else _keras
    )
    try:
        function, specs, weights = reader(path)
    except ModelError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(
            f"cannot load {path} ({cause}); check that plain TensorFlow loads it"
        ) from None
    inputs = _inputs(path, specs, batch, shapes)
    floats = [w for w in weights if tf.as_dtype(w.dtype).is_floating]
    return Workload(
        function, inputs, floats, int(np.shape(inputs[0])[0]) if inputs[0].shape.rank else 1
    )
