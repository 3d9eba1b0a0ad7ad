"""An editable copy of a traced graph. The program's own graph is never changed, so nothing that
it saves holds a trace of the launcher."""

import copy
import graphlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ..compat import core
from ..process.ownership import users_line
from . import effects

# A node's name and the index of one of its outputs.
Ref = tuple[str, int]
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NEVER_INLINED = ("_noinline", "_implements")
_serial = itertools.count()


@dataclass(eq=False)
class Node:
    """One op, with the edges that lead to it."""

    # A NodeDef whose `input` is empty until the graph is written out.
    proto: Any
    inputs: list[Ref]
    controls: list[str] = field(default_factory=list)
    # The traced outputs, for their static shapes. New nodes have none.
    tensors: Sequence[Any] = ()

    def __post_init__(self) -> None:
        # Every pass reads these, and a proto is slow to read.
        self.name: str = self.proto.name
        self.op: str = self.proto.op

    @property
    def stateful(self) -> bool:
        definition = core.op_definition(self.op)
        return definition is None or bool(definition.is_stateful)

    def attr(self, name: str) -> Any:
        """Empty if absent. Indexing the map would add the key."""
        return self.proto.attr.get(name) or tf.compat.v1.AttrValue()

    def output(self, index: int) -> tuple[str, Any]:
        """How a function body spells one of the outputs, and its dtype."""
        definition = core.op_definition(self.op)
        for argument in definition.output_arg:
            if argument.type_list_attr:
                dtypes = list(self.attr(argument.type_list_attr).list.type)
            else:
                defaults = (
                    a.default_value for a in definition.attr if a.name == argument.type_attr
                )
                dtype = argument.type or self.attr(argument.type_attr).type or next(defaults).type
                dtypes = [dtype] * (
                    self.attr(argument.number_attr).i if argument.number_attr else 1
                )
            if index < len(dtypes):
                return f"{self.name}:{argument.name}:{index}", tf.as_dtype(dtypes[index])
            index -= len(dtypes)
        raise ValueError(f"{self.name} has too few outputs")

    @property
    def sources(self) -> list[str]:
        return [*(name for name, _ in self.inputs), *self.controls]

    def function_attrs(self) -> Iterator[Any]:
        for value in self.proto.attr.values():
            if value.HasField("func"):
                yield value.func
            elif value.HasField("list"):
                yield from value.list.func


def _mark() -> str:
    """Makes a new name unlike any in the trace, where a bare number may well repeat one."""
    return f"zentf{next(_serial)}"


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
    """The nodes of one function, with its arguments, results and the functions that it calls."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.args: list[str] = []
        self.outputs: list[Ref] = []
        self.control_outputs: list[str] = []
        # The AtomicFunctions that nodes name, and those that were inlined.
        self.functions: dict[str, Any] = {}
        self.inlined: list[Any] = []
        self.name = ""
        self.attrs: dict[str, Any] = {}
        # Whether TensorFlow's library holds the unedited graph under `name`.
        self.whole = True
        # Three sets of arguments: the variables with what they hold, the ones that the graph
        # writes, and the ones whose present value may be built in.
        self.variables: dict[str, Any] = {}
        self.written: set[str] = set()
        self.frozen: set[str] = set()
        self._aliases: dict[Ref, Ref] = {}
        self._templates: dict[Any, Any] = {}

    @classmethod
    def of_function(cls, function: Any) -> "Graph":
        """With its plain calls inlined, so that a pattern is found wherever layers divide it."""
        graph, traced = cls(), function.graph
        graph.load(traced, traced.get_operations())
        graph.name = function.cached_definition.signature.name
        graph.attrs = dict(function.cached_definition.attr)
        graph.args = [tensor.op.name for tensor in traced.inputs]
        # Taking a gradient appends the intermediate values that it needs to the same trace.
        results = traced.outputs[: len(function.cached_definition.signature.output_arg)]
        graph.outputs = [(tensor.op.name, tensor.value_index) for tensor in results]
        graph.control_outputs = [op.name for op in traced.control_outputs]
        calls = graph.find(*CALLS)
        while calls:
            brought = graph.inline([node for node in calls if graph.can_inline(node)])
            calls = [node for node in brought if node.op in CALLS]
        return graph

    def subgraph(self, names: Iterable[str]) -> "Graph":
        """A copy of these nodes that can be edited apart."""
        other = copy.copy(self)
        other.nodes = {
            name: Node(copy.copy(node.proto), [*node.inputs], [*node.controls], node.tensors)
            for name, node in ((name, self.nodes[name]) for name in names)
        }
        other.args, other.outputs = [*self.args], [*self.outputs]
        other.control_outputs, other.functions = [*self.control_outputs], dict(self.functions)
        return other

    def copy(self) -> "Graph":
        return self.subgraph(self.nodes)

    def freezing(self, names: Iterable[str]) -> "Graph":
        """A view with the same nodes, in which these variables may be built in."""
        other = copy.copy(self)
        other.frozen = set(names)
        return other

    def load(self, traced: Any, operations: Iterable[Any], prefix: str = "") -> list[Node]:
        self.functions |= {
            tf.compat.as_str(name): f for name, f in core.functions_of(traced).items()
        }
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
                node.name = node.proto.name = prefix + node.name
                # A colocation hint would name a node by its old name.
                node.proto.attr.pop("_class", None)
            self.nodes[node.name] = node
            loaded.append(node)
        return loaded

    def _splice(
        self, traced: Any, inputs: Sequence[Ref], near: Node
    ) -> tuple[list[Node], list[Ref]]:
        prefix = f"{near.name}/{_mark()}/"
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

    def can_inline(self, call: Node) -> bool:
        function = self.functions.get(call.attr("f").func.name)
        if function is None or must_compile(function) or call.attr("_XlaMustCompile").b:
            return False
        attrs = function.cached_definition.attr
        if any(name in attrs for name in _NEVER_INLINED):
            return False
        return "api_implements" not in attrs or effects.device_of(function) == b"CPU"

    def inline(self, calls: Sequence[Node]) -> list[Node]:
        """Returns the nodes that they brought in."""
        brought = [node for call in calls for node in self._inline(call)]
        self._resolve_aliases()
        return brought

    def _inline(self, call: Node) -> list[Node]:
        self.inlined.append(function := self.functions[call.attr("f").func.name])
        body, outputs = self._splice(function.graph, call.inputs, call)
        stateful = [node for node in body if node.stateful]
        for node in stateful:
            node.controls += call.controls
        self._aliases |= {(call.name, index): ref for index, ref in enumerate(outputs)}
        # Whoever waited for the call now waits for all its effects.
        self.become(call, "NoOp", [])
        call.controls += [node.name for node in stateful]
        if stateful:
            self.control_outputs.append(call.name)
        return body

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
        node = self.nodes[ref[0]]
        if not node.tensors:
            return tf.TensorSpec(None, node.output(ref[1])[1])
        tensor = node.tensors[ref[1]]
        return tf.TensorSpec(tensor.shape, tensor.dtype.base_dtype)

    def dtype(self, ref: Ref) -> Any:
        node = self.nodes[ref[0]]
        return node.tensors[ref[1]].dtype if node.tensors else node.output(ref[1])[1]

    def line_of(self, node: Node) -> str | None:
        """Where the user's program made the node."""
        frames = (
            getattr(getattr(node.tensors[0], "op", None), "traceback", ()) if node.tensors else ()
        )
        return users_line((frame.filename, frame.lineno) for frame in reversed(list(frames or ())))

    def value(self, ref: Ref) -> Any:
        """Of a constant, or None."""
        node = self.nodes[ref[0]]
        return tf.make_ndarray(node.attr("value").tensor) if node.op == "Const" else None

    def callees(self, node: Node) -> list[Any]:
        return [self.functions[attr.name] for attr in node.function_attrs()]

    def op_types(self, nodes: Iterable[Node] | None = None) -> set[str]:
        """With those in loops and branches."""
        nodes = list(self.nodes.values() if nodes is None else nodes)
        flows = (node for node in nodes if node.op in effects.CONTROL_FLOW)
        nested = effects.op_types(callee for node in flows for callee in self.callees(node))
        return nested | {node.op for node in nodes}

    def operations(self, *ops: str) -> list[Any]:
        """The traced operations of these types, with those in loops and branches."""
        flows = self.find(*effects.CONTROL_FLOW)
        callees = effects.with_callees(callee for node in flows for callee in self.callees(node))
        nested = [op for each in callees for op in each.graph.get_operations() if op.type in ops]
        return [node.tensors[0].op for node in self.find(*ops)] + nested

    def in_order(self) -> list[Node]:
        """Each node after those that it needs."""
        sources = {name: node.sources for name, node in self.nodes.items()}
        return [self.nodes[name] for name in graphlib.TopologicalSorter(sources).static_order()]

    def find(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.op in ops]

    def consumers(self, *, of_values: bool = False) -> dict[str, list[Node | None]]:
        """Every use of each node, or only those of its values. None stands for the graph's end."""
        found: dict[str, list[Node | None]] = defaultdict(list)
        for node in self.nodes.values():
            for name in [name for name, _ in node.inputs] if of_values else node.sources:
                found[name].append(node)
        effects = () if of_values else self.control_outputs
        for name in (*(name for name, _ in self.outputs), *effects):
            found[name].append(None)
        return found

    def become(self, node: Node, op: str, inputs: Sequence[Ref], **attrs: Any) -> None:
        """The node keeps its name, and so its consumers."""
        proto = tf.compat.v1.NodeDef(name=node.name, op=op, device=node.proto.device)
        for name, value in attrs.items():
            _set_attr(proto.attr[name], value)
        node.proto, node.op, node.inputs = proto, op, list(inputs)

    def add(self, near: Node, op: str, inputs: Sequence[Ref], **attrs: Any) -> Ref:
        name = f"{near.name}/{op.strip('_')}_{_mark()}"
        node = self.nodes[name] = Node(
            tf.compat.v1.NodeDef(name=name, device=near.proto.device), []
        )
        self.become(node, op, inputs, **attrs)
        return name, 0

    def constant(self, near: Node, value: Any, dtype: Any) -> Ref:
        tensor = tf.compat.v1.AttrValue(tensor=tf.make_tensor_proto(value, dtype))
        ref = self.add(near, "Const", [], dtype=dtype, value=tensor)
        self.nodes[ref[0]].tensors = [tf.TensorSpec(tensor.tensor.tensor_shape, dtype)]
        return ref

    def add_like(self, near: Node, spec: Any, op: str, inputs: Sequence[Ref], **attrs: Any) -> Ref:
        """As `add`, for a node whose shape later passes will ask for."""
        ref = self.add(near, op, inputs, **attrs)
        self.nodes[ref[0]].tensors = [spec]
        return ref

    def argument(self, near: Node, spec: Any) -> Ref:
        shape = tf.compat.v1.AttrValue(shape=spec.shape.as_proto())
        ref = self.add_like(near, spec, "Placeholder", [], dtype=spec.dtype, shape=shape)
        self.args.append(ref[0])
        return ref

    def expand(self, near: Node, key: Any, build: Callable[..., Any], inputs: Sequence[Ref]) -> Ref:
        """Adds the ops that `build` makes from `inputs`. Equal keys and shapes are traced once."""
        specs = tuple(self.spec(ref) for ref in inputs)
        if (key, specs) not in self._templates:
            traced = self._templates[key, specs] = core.FuncGraph("kernel")
            with traced.as_default():
                traced.inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
                traced.outputs = [build(*traced.inputs)]
        return self._splice(self._templates[key, specs], inputs, near)[1][0]

    def ancestors(self, names: Iterable[str]) -> set[str]:
        seen, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += self.nodes[name].sources
        return seen

    def descendants(self, names: Iterable[str], stop: Callable[[Node], bool]) -> set[str]:
        """With the nodes that their values reach, up to those for which `stop` holds."""
        readers = defaultdict(list)
        for node in self.nodes.values():
            for name, _ in node.inputs:
                readers[name].append(node)
        pending = list(found := set(names))
        while pending:
            for node in readers[pending.pop()]:
                if node.name not in found and not stop(node):
                    found.add(node.name)
                    pending.append(node.name)
        return found

    def prune(self) -> None:
        """Drops what no output or effect needs."""
        stateful = (n.name for n in self.nodes.values() if n.stateful and n.op != "ReadVariableOp")
        needed = self.ancestors(
            [*(name for name, _ in self.outputs), *self.control_outputs, *stateful, *self.args]
        )
        self.nodes = {name: node for name, node in self.nodes.items() if name in needed}
