"""A loop hands values to its gradient's loop in lists, even those that never change.

XLA would copy such weights on each turn, and cannot take shapes that are not constants.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ...graph import effects
from ...graph.analysis import SHAPE_READERS
from ...graph.editable import Graph, Node, Ref
from ...graph.emit import Registered


class _Handover(NamedTuple):
    """A list that one loop fills for its gradient's loop."""

    giver: Node
    # Makes the elements, in the giver's body.
    maker: Node
    # Outside the giver, the variable that the maker reads, if the giver writes none.
    handle: Ref | None
    taker: Node
    # The list's position among the taker's inputs.
    at: int

    @property
    def body(self) -> str:
        return str(self.taker.attr("body").func.name)


def _origin(graph: Graph, ref: Ref) -> tuple[Node, int]:
    node = graph.nodes[ref[0]]
    return _origin(graph, node.inputs[0]) if node.op == "Identity" else (node, ref[1])


def _handovers(graph: Graph) -> Iterator[_Handover]:
    loops = graph.find(*effects.LOOPS)
    bodies = {x: Graph.of_function(graph.functions[x.attr("body").func.name]) for x in loops}
    for taker in loops:
        for at, ref in enumerate(taker.inputs):
            giver, index = _origin(graph, ref)
            if (body := bodies.get(giver)) is None:
                continue
            push = _origin(body, body.outputs[index])[0]
            starts_empty = _origin(graph, giver.inputs[index])[0].op == "EmptyTensorList"
            if push.op == "TensorListPushBack" and starts_empty:
                maker, handle = _origin(body, push.inputs[1])[0], None
                if maker.op == "ReadVariableOp" and effects.is_pure(body.op_types()):
                    handle = dict(zip(body.args, giver.inputs, strict=True)).get(maker.inputs[0][0])
                yield _Handover(giver, maker, handle, taker, at)


def _shapes(graph: Graph, handovers: list[_Handover], args: Sequence[Any]) -> list[Any]:
    """A build is for one set of shapes, so one run in TensorFlow shows them for good."""
    probe = graph.copy()
    probe.outputs, probe.control_outputs = [], []
    for each in handovers:
        inputs = [each.taker.inputs[each.at], probe.constant(each.taker, -1, tf.int32)]
        dtype = each.maker.tensors[0].dtype
        pop = probe.add(each.taker, "TensorListPopBack", inputs, element_dtype=dtype)
        probe.outputs.append((pop[0], 1))
    needed = probe.ancestors([*probe.args, *(name for name, _ in probe.outputs)])
    return Registered(probe.subgraph(needed), bypass_plugin=True)(args)


def _list_of_one(value: Any) -> Any:
    return tf.raw_ops.TensorListFromTensor(tensor=value[None], element_shape=tf.shape(value))


def _read_once(graph: Graph, handover: _Handover, handle: Ref) -> None:
    giver, spec = handover.giver, handover.maker.tensors[0]
    read = graph.add_like(giver, spec, "ReadVariableOp", [handle], dtype=spec.dtype)
    graph.nodes[read[0]].controls = [*giver.controls]
    giver.controls.append(read[0])
    handover.taker.inputs[handover.at] = graph.expand(giver, _list_of_one, _list_of_one, [read])


class Invariants:
    """Edits the graph, and may write the variables in `args`. `apply` must follow on each body."""

    def __init__(self, graph: Graph, args: Sequence[Any]) -> None:
        # By a body's name and its list's place: the shape, or None for a list of one weight.
        self._known: dict[str, dict[int, Any]] = defaultdict(dict)
        handovers = list(_handovers(graph))
        if shapes := [each for each in handovers if each.maker.op in SHAPE_READERS]:
            for each, value in zip(shapes, _shapes(graph, shapes, args), strict=True):
                self._known[each.body][each.at] = value
        for each in handovers:
            if each.handle:
                _read_once(graph, each, each.handle)
                self._known[each.body][each.at] = None

    def apply(self, body: Graph) -> bool:
        known = {body.args[at]: value for at, value in self._known[body.name].items()}
        replaced: dict[Ref, Ref] = {}
        for pop in body.find("TensorListPopBack"):
            if (items := pop.inputs[0])[0] not in known:
                continue
            if (shape := known[items[0]]) is not None:
                replaced[pop.name, 1] = body.constant(pop, shape.numpy(), shape.dtype)
                continue
            inputs = [items, body.constant(pop, 0, tf.int32), pop.inputs[1]]
            spec = pop.tensors[1]
            first = body.add_like(pop, spec, "TensorListGetItem", inputs, element_dtype=spec.dtype)
            replaced |= {(pop.name, 0): items, (pop.name, 1): first}
        if replaced:
            for node in body.nodes.values():
                node.inputs = [replaced.get(ref, ref) for ref in node.inputs]
            body.outputs = [replaced.get(ref, ref) for ref in body.outputs]
            body.prune()
        return bool(replaced)
