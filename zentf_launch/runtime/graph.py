"""An editable copy of a traced graph. The program's own graph is never changed, so nothing that
it saves holds a trace of the launcher."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import node_def_pb2
from tensorflow.python.framework import op_def_registry

# A node's name and the index of one of its outputs.
Ref = tuple[str, int]
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NEVER_INLINED = ("_noinline", "api_implements", "_implements")
_serial = itertools.count()


@dataclass(eq=False)
class Node:
    # A NodeDef whose `input` is empty until the graph is written out.
    proto: Any
    inputs: list[Ref]
    controls: list[str] = field(default_factory=list)
    # The traced outputs, for their static shapes. New nodes have none.
    tensors: Sequence[Any] = ()

    @property
    def name(self) -> str:
        return str(self.proto.name)

    @property
    def op(self) -> str:
        return str(self.proto.op)

    @property
    def stateful(self) -> bool:
        definition = op_def_registry.get(self.op)
        return definition is None or bool(definition.is_stateful)

    def attr(self, name: str) -> Any:
        """Empty if absent. Indexing the map would add the key."""
        return self.proto.attr.get(name) or tf.compat.v1.AttrValue()

    def function_attrs(self) -> Iterator[Any]:
        for value in self.proto.attr.values():
            if value.HasField("func"):
                yield value.func
            elif value.HasField("list"):
                yield from value.list.func


def _set_attr(slot: Any, value: Any) -> None:
    if isinstance(value, tf.compat.v1.AttrValue):
        slot.CopyFrom(value)
    elif isinstance(value, tf.DType):
        slot.type = value.as_datatype_enum
    elif isinstance(value, str):
        slot.s = value.encode()
    elif isinstance(value, list):
        slot.list.s.extend(each.encode() for each in value)
    else:
        setattr(slot, {bool: "b", int: "i", float: "f"}[type(value)], value)


def must_compile(function: Any) -> bool | None:
    """The jit_compile that the function was made with."""
    attr = function.cached_definition.attr.get("_XlaMustCompile")
    return None if attr is None else bool(attr.b)


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.args: list[str] = []
        self.outputs: list[Ref] = []
        self.control_outputs: list[str] = []
        # The AtomicFunctions that nodes name, and those that were inlined.
        self.functions: dict[str, Any] = {}
        self.inlined: list[Any] = []
        self._aliases: dict[Ref, Ref] = {}
        self._templates: dict[Any, Any] = {}

    @classmethod
    def of_function(cls, function: Any) -> "Graph":
        """With its plain calls inlined, so that a pattern is found wherever layers divide it."""
        graph, traced = cls(), function.graph
        graph.load(traced, traced.get_operations())
        graph.args = [tensor.op.name for tensor in traced.inputs]
        # Taking a gradient appends the intermediate values that it needs to the same trace.
        results = traced.outputs[: len(function.cached_definition.signature.output_arg)]
        graph.outputs = [(tensor.op.name, tensor.value_index) for tensor in results]
        graph.control_outputs = [op.name for op in traced.control_outputs]
        pending = [node for node in graph.nodes.values() if node.op in CALLS]
        while pending:
            pending += graph._inline(pending.pop())
        graph._resolve_aliases()
        return graph

    def load(self, traced: Any, operations: Iterable[Any], prefix: str = "") -> list[Node]:
        self.functions |= {tf.compat.as_str(name): f for name, f in traced._functions.items()}
        loaded = []
        for operation in operations:
            node = Node(operation.node_def, [], [], operation.outputs)
            for text in node.proto.input:
                if text[0] == "^":
                    node.controls.append(prefix + text[1:])
                else:
                    name, _, index = text.partition(":")
                    node.inputs.append((prefix + name, int(index or 0)))
            del node.proto.input[:]
            if prefix:
                node.proto.name = prefix + node.name
                # A colocation hint would name a node by its old name.
                node.proto.attr.pop("_class", None)
            self.nodes[node.name] = node
            loaded.append(node)
        return loaded

    def _splice(
        self, traced: Any, inputs: Sequence[Ref], near: Node
    ) -> tuple[list[Node], list[Ref]]:
        prefix = f"{near.name}/{next(_serial)}/"
        placeholders = {
            tensor.op.name: ref for tensor, ref in zip(traced.inputs, inputs, strict=True)
        }
        body = self.load(
            traced, (op for op in traced.get_operations() if op.name not in placeholders), prefix
        )
        given = {prefix + name: ref for name, ref in placeholders.items()}
        for node in body:
            node.inputs = [given.get(ref[0], ref) for ref in node.inputs]
            node.controls = [given[name][0] if name in given else name for name in node.controls]
            node.proto.device = node.proto.device or near.proto.device
        outputs = [(prefix + tensor.op.name, tensor.value_index) for tensor in traced.outputs]
        return body, [given.get(ref[0], ref) for ref in outputs]

    def _inline(self, call: Node) -> list[Node]:
        """Returns the calls that this one brought in."""
        function = self.functions.get(call.attr("f").func.name)
        if function is None or must_compile(function) or call.attr("_XlaMustCompile").b:
            return []
        if any(name in function.cached_definition.attr for name in _NEVER_INLINED):
            return []
        self.inlined.append(function)
        body, outputs = self._splice(function.graph, call.inputs, call)
        effects = [node for node in body if node.stateful]
        for node in effects:
            node.controls += call.controls
        self._aliases |= {(call.name, index): ref for index, ref in enumerate(outputs)}
        # Whoever waited for the call now waits for all its effects.
        self.become(call, "NoOp", [])
        call.controls += [node.name for node in effects]
        if effects:
            self.control_outputs.append(call.name)
        return [node for node in body if node.op in CALLS]

    def _resolve_aliases(self) -> None:
        def resolved(ref: Ref) -> Ref:
            while ref in self._aliases:
                ref = self._aliases[ref]
            return ref

        for node in self.nodes.values() if self._aliases else ():
            node.inputs = list(map(resolved, node.inputs))
        self.outputs = list(map(resolved, self.outputs))
        self._aliases.clear()

    def spec(self, ref: Ref) -> Any:
        tensor = self.nodes[ref[0]].tensors[ref[1]]
        return tf.TensorSpec(tensor.shape, tensor.dtype.base_dtype)

    def find(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.proto.op in ops]

    def consumers(self) -> dict[str, list[Node | None]]:
        """Every use of each node. None stands for an output of the graph."""
        found: dict[str, list[Node | None]] = defaultdict(list)
        for node in self.nodes.values():
            for name in (*(name for name, _ in node.inputs), *node.controls):
                found[name].append(node)
        for name in (*(name for name, _ in self.outputs), *self.control_outputs):
            found[name].append(None)
        return found

    def become(self, node: Node, op: str, inputs: Sequence[Ref], **attrs: Any) -> None:
        """The node keeps its name, and so its consumers."""
        proto = node_def_pb2.NodeDef(name=node.name, op=op, device=node.proto.device)
        for name, value in attrs.items():
            _set_attr(proto.attr[name], value)
        node.proto, node.inputs = proto, list(inputs)

    def add(self, near: Node, op: str, inputs: Sequence[Ref], **attrs: Any) -> Ref:
        name = f"{near.name}/{op.strip('_')}_{next(_serial)}"
        node = self.nodes[name] = Node(
            node_def_pb2.NodeDef(name=name, device=near.proto.device), []
        )
        self.become(node, op, inputs, **attrs)
        return name, 0

    def constant(self, near: Node, value: Any, dtype: Any) -> Ref:
        tensor = tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto(value, dtype))
        return self.add(near, "Const", [], dtype=dtype, value=tensor)

    def expand(self, near: Node, key: Any, build: Callable[..., Any], inputs: Sequence[Ref]) -> Ref:
        """Adds the ops that `build` makes from `inputs`. Equal keys and shapes are traced once."""
        specs = tuple(self.spec(ref) for ref in inputs)
        if (key, specs) not in self._templates:
            traced = self._templates[key, specs] = tf.__internal__.FuncGraph("kernel")
            with traced.as_default():
                traced.inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
                traced.outputs = [build(*traced.inputs)]
        return self._splice(self._templates[key, specs], inputs, near)[1][0]

    def ancestors(self, names: Iterable[str]) -> set[str]:
        seen, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += [
                    *(source for source, _ in self.nodes[name].inputs),
                    *self.nodes[name].controls,
                ]
        return seen

    def prune(self) -> None:
        """Drops what no output or effect needs."""
        effects = (n.name for n in self.nodes.values() if n.stateful and n.op != "ReadVariableOp")
        needed = self.ancestors(
            [*(name for name, _ in self.outputs), *self.control_outputs, *effects, *self.args]
        )
        self.nodes = {name: node for name, node in self.nodes.items() if name in needed}
