"""The part of a v1 graph that one `Session.run` computes, as a function that only reads."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...shared.store import digest
from . import effects
from .editable import Graph, Node

_VARIABLES = ("VarHandleOp", "VariableV2")
_V1_CONTROL_FLOW = ("Switch", "RefSwitch", "Merge", "Enter")


def _is_numeric(tensor: Any) -> bool:
    kind = tensor.dtype
    return bool(kind.is_floating or kind.is_integer or kind.is_bool) and kind == kind.base_dtype


def _reader_of(variable: Any) -> Any:
    """A tensor of the program's graph that holds its value, as no op may be added there."""
    if variable.type == "VariableV2":
        return variable.outputs[0]
    reads = (x for x in variable.outputs[0].consumers() if x.type == "ReadVariableOp")
    return next((x.outputs[0] for x in reads if not x.control_inputs), None)


def _make_argument(graph: Graph, node: Node, like: Any) -> None:
    shape = tf.compat.v1.AttrValue(shape=like.shape.as_proto())
    graph.become(node, "Placeholder", [], dtype=like.dtype, shape=shape)
    node.controls, node.tensors = [], [tf.TensorSpec(like.shape, like.dtype)]
    graph.args.append(node.name)


class Pruned:
    """The graph of one `Session.run`. It takes the feeds, then a handle for each variable."""

    def __init__(self, feeds: Sequence[Any], fetches: Sequence[Any]) -> None:
        self.feeds, self.fetches = feeds, fetches
        fed, pending = {x.op for x in feeds}, [x.op for x in fetches]
        found = dict.fromkeys(x.op for x in feeds)
        while pending:
            if (op := pending.pop()) not in found:
                found[op] = None
                pending += [*(x.op for x in op.inputs), *op.control_inputs]
        self._operations = list(found)
        self._variables = [x for x in found if x.type in _VARIABLES and x not in fed]
        self.readers = list(map(_reader_of, self._variables))
        self.ops = {x.type for x in found if x not in fed and x.type not in _VARIABLES}
        self.size = len(found)

    @property
    def only_reads(self) -> bool:
        """An `Assign` counts as stateless, but it takes a reference."""
        takes_references = (
            argument.is_ref
            for op in {x.type: x for x in self._operations}.values()
            for argument in op.op_def.input_arg
        )
        # A fed op still runs, with all before it, for another output or for a control edge.
        fed = {x.op for x in self.feeds if x.op.type != "Placeholder"}
        waits = (x for op in self._operations for x in op.control_inputs)
        if any(len(op.outputs) > 1 for op in fed) or not fed.isdisjoint(waits):
            return False
        has_callees = not self.ops.isdisjoint(effects.CONTROL_FLOW)
        has_datasets = any("Dataset" in op for op in self.ops)
        return effects.is_pure(self.ops) and not (
            has_callees or has_datasets or any(takes_references)
        )

    @property
    def is_a_function(self) -> bool:
        """Whether `graph` can stand for it, given that it only reads."""
        are_values = all(map(_is_numeric, (*self.feeds, *self.fetches)))
        are_sized = all(x is not None and x.shape.is_fully_defined() for x in self.readers)
        return are_values and are_sized and self.ops.isdisjoint((*_V1_CONTROL_FLOW, "Placeholder"))

    @property
    def is_held_by_a_dataset(self) -> bool:
        """A dataset may write a variable on a thread of its own, between two runs."""
        users = (op for each in self._variables for op in each.outputs[0].consumers())
        return any("Dataset" in op.type for op in users)

    def fingerprint(self) -> str:
        return digest(repr([(x.name, x.type, [*map(str, x.outputs)]) for x in self._operations]))

    def graph(self) -> Graph:
        graph = Graph()
        graph.name, graph.whole = "Session_run", False
        graph.load(self.fetches[0].graph, self._operations)
        for feed in self.feeds:
            _make_argument(graph, graph.nodes[feed.op.name], feed)
        for variable, reader in zip(self._variables, self.readers, strict=True):
            handle = node = graph.nodes[variable.name]
            if variable.type == "VariableV2":
                # An offer names its variables, so each copy of the graph must name them alike.
                handle = Node(tf.compat.v1.NodeDef(name=f"{node.name}/zentf_handle"), [])
                graph.nodes[handle.name], dtype = handle, reader.dtype.base_dtype
                graph.become(node, "ReadVariableOp", [(handle.name, 0)], dtype=dtype)
                node.tensors = [tf.TensorSpec(reader.shape, dtype)]
            _make_argument(graph, handle, tf.TensorSpec((), tf.resource))
        for node in graph.find("PlaceholderWithDefault"):
            graph.become(node, "Identity", node.inputs, T=node.attr("dtype"))
        # Frozen graphs from TensorFlow 1 hold the older forms, which no engine's table lists.
        for node in graph.find("FusedBatchNorm", "FusedBatchNormV2"):
            attrs = {"U": tf.float32, **node.proto.attr}
            graph.become(node, "FusedBatchNormV3", node.inputs, **attrs)
        for node in graph.nodes.values():
            node.proto.attr.pop("_class", None)
        graph.outputs = [(x.op.name, x.value_index) for x in self.fetches]
        return graph
