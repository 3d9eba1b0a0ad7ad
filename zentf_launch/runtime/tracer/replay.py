"""Runs a graph without control flow as eager ops, so that tapes record each by itself."""

from typing import Any

import tensorflow as tf

from ..compat import core


def _run(op: Any, inputs: list[Any]) -> list[Any]:
    if op.type == "Const":
        return [tf.constant(tf.get_static_value(op.outputs[0]), op.outputs[0].dtype)]
    attrs = list[Any]()
    for attr in op.op_def.attr:
        value = op.get_attr(attr.name)
        attrs += attr.name, tf.TensorShape(value) if attr.type == "shape" else value
    context = core.context.context()
    results = core.eager_ops.execute(op.type, len(op.outputs), inputs, tuple(attrs), context)
    core.eager_ops.record_gradient(op.type, inputs, tuple(attrs), results)
    return list(results or ())


def op_by_op(graph: Any, args: list[Any]) -> list[Any]:
    values = dict(zip(map(id, graph.inputs), args, strict=True))
    for op in graph.get_operations():
        if op.type != "Placeholder":
            results = _run(op, [values[id(each)] for each in op.inputs])
            values.update(zip(map(id, op.outputs), results, strict=True))
    return [values[id(each)] for each in graph.outputs[: len(graph.structured_outputs)]]
