"""From a `Graph` to an OpenVINO model, in which the weights are constants."""

import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...graph import analysis
from ...graph.editable import Graph, Ref
from ...graph.passes import checks
from ..contract import Refusal
from . import library, tails
from .ops import CHECKS, LARGEST_FLOAT, LARGEST_INTEGER, LOSE_NAN, NO_NAN
from .vetting import inputs_of


class Model(NamedTuple):
    """A converted model, with what it takes to call it."""

    model: Any
    # For each of its inputs, the position among the graph's arguments.
    takes: list[int]
    failures: list[str]
    # OpenVINO's constants point into these.
    weights: list[Any]


def _shared(tensor: Any) -> Any:
    """A tensor's memory, as the writable array that OpenVINO asks for and never writes.

    While it is held, TensorFlow gives the variable a new buffer at the next write.
    """
    interface = (view := np.asarray(memoryview(tensor))).__array_interface__
    writable = interface | {"data": (interface["data"][0], False)}
    return np.asarray(types.SimpleNamespace(view=view, __array_interface__=writable))


def _weights(graph: Graph, args: Sequence[Any]) -> dict[str, Any]:
    """Each variable becomes a plain input, whose value is returned."""
    found = {}
    for name, handle in zip(graph.args, args, strict=True):
        if name in graph.frozen:
            value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=graph.variables[name].dtype)
            found[name] = array = _shared(value)
            limit = LARGEST_FLOAT if value.dtype.is_floating else LARGEST_INTEGER
            if not (array.size and -limit < array.min() and array.max() < limit):
                raise Refusal("a weight is empty, NaN, infinite or huge")
            shape = tf.compat.v1.AttrValue(shape=value.shape.as_proto())
            graph.become(graph.nodes[name], "Placeholder", [], dtype=value.dtype, shape=shape)
            graph.nodes[name].tensors = [tf.TensorSpec.from_tensor(value)]
    for node in graph.find("ReadVariableOp", "ResourceGather", "VariableShape"):
        dtype = graph.dtype(node.inputs[0])
        if node.op == "ReadVariableOp":
            graph.become(node, "Identity", node.inputs, T=dtype)
        elif node.op == "VariableShape":
            graph.become(node, "Shape", node.inputs, T=dtype, out_type=node.tensors[0].dtype)
        else:
            inputs = [*node.inputs, graph.constant(node, 0, tf.int32)]
            types = {"Tparams": dtype, "Tindices": node.attr("Tindices"), "Taxis": tf.int32}
            graph.become(node, "GatherV2", inputs, **types)
    return found


def _conditions(graph: Graph) -> list[tuple[str, Ref]]:
    above_zero = analysis.positive(graph)

    def is_safe(name: str) -> bool:
        """A needless check is one more reader of a tensor, which keeps patterns from fusing."""
        node = graph.nodes[name]
        if node.op == "Pow":
            exponent = graph.value(node.inputs[1])
            return exponent is not None and bool(np.isin(exponent, (2, 3)).all())
        return node.op in analysis.EDGES and node.inputs[analysis.EDGES[node.op]][0] in above_zero

    nodes = [node for name, node in graph.nodes.items() if not is_safe(name)]
    tests = checks.conditions(graph, nodes, CHECKS)
    floats = (node for node in nodes if node.op == "Const" and node.tensors[0].dtype.is_floating)
    non_finite = (n.name for n in floats if not np.isfinite(graph.value((n.name, 0))).all())
    reached = graph.descendants(non_finite, lambda node: False)
    if any(node.name in reached for node in graph.find(*analysis.CONVOLUTIONS)):
        raise Refusal("a convolution takes a constant that is NaN or infinite")
    for node in nodes:
        if node.name in reached and node.op in LOSE_NAN:
            for at, ref in enumerate(node.inputs):
                if ref[0] in reached:
                    check = NO_NAN._replace(operands=(at,))
                    tests.append((check.failure, checks.condition(graph, node, check)))
    return tests


def _computed(x: Any) -> Any:
    return tf.reshape(x, tf.raw_ops.Shape(input=x))


def _kept(graph: Graph, ref: Ref) -> Ref:
    """OpenVINO drops a result that is just a constant or an input."""
    name, index = ref
    while (node := graph.nodes[name]).op in ("Identity", "IdentityN", "StopGradient"):
        name, index = node.inputs[index]
    is_given = node.op in ("Const", "Placeholder")
    return graph.expand(node, _computed, _computed, [ref]) if is_given else ref


def _graph_def(graph: Graph) -> Any:
    result = tf.compat.v1.GraphDef()
    graph.outputs = [_kept(graph, ref) for ref in graph.outputs]
    for node in graph.nodes.values():
        node.controls = []
    needed = graph.ancestors(name for name, _ in graph.outputs)
    for node in graph.nodes.values():
        if node.name in needed:
            proto = result.node.add()
            proto.CopyFrom(node.proto)
            proto.input.extend(f"{name}:{index}" for name, index in node.inputs)
    for at, ref in enumerate(graph.outputs):
        proto = result.node.add(
            name=f"zentf_result_{at}", op="Identity", input=[f"{ref[0]}:{ref[1]}"]
        )
        proto.attr["T"].type = graph.dtype(ref).as_datatype_enum
    return result


def lowered(graph: Graph, args: Sequence[Any]) -> Model:
    openvino, weights = library.module(), _weights(graph, args)
    inexact = tails.inexact_nodes(graph)
    failures = checks.add_check_results(graph, _conditions(graph))
    tails.replace(graph, inexact)
    model = library.converted(_graph_def(graph))
    parameters = {
        name.removesuffix(":0"): each
        for each in model.get_parameters()
        for name in each.output(0).get_names()
    }
    for name in weights.keys() & parameters.keys():
        constant = openvino.op.Constant(weights[name], shared_memory=weights[name].ndim > 0)
        constant.set_friendly_name(name)
        for consumer in parameters[name].output(0).get_target_inputs():
            consumer.replace_source_output(constant.output(0))
    named = {name: each for each in model.get_results() for name in each.output(0).get_names()}
    wanted = [f"zentf_result_{at}:0" for at in range(len(graph.outputs))]
    if not named.keys() >= set(wanted):
        raise Refusal("it converted to a model with other outputs")
    results = [openvino.op.Result(named[name].input_value(0)) for name in wanted]
    inputs = [name for name in inputs_of(graph) if name in parameters]
    model = openvino.Model(results, [parameters[name] for name in inputs])
    return Model(model, list(map(graph.args.index, inputs)), failures, list(weights.values()))
