"""Cuts a graph into a prologue, one body and an epilogue, so that a few ops which an engine cannot
run do not keep the rest from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ..process.interrupts import uninterrupted
from . import effects
from .editable import Graph, Ref

Run = Callable[[Sequence[Any]], Any]
# Each is a pass over the graph, and the work is hardly ever behind more obstacles than this.
_MOST_CUTS = 12


def heaviest_body(graph: Graph, admitted: Collection[str], work: Mapping[str, float]) -> set[str]:
    """The admitted nodes with the most work that can run as one piece."""
    # A node's depth is how often a path to it leaves the admitted nodes.
    depth: dict[str, int] = {}
    free = {*graph.args, *(node.name for node in graph.find("Const") if not node.controls)}
    for node in graph.in_order():
        leaves = node.name not in admitted
        depth[node.name] = max(
            (depth[s] + (leaves and s in admitted) for s in node.sources if s not in free),
            default=0,
        )
    inside = set(admitted) - free
    outside = graph.nodes.keys() - inside - free

    def body_at(limit: int) -> set[str]:
        before = graph.ancestors(name for name in outside if depth[name] <= limit)
        return {name for name in inside - before if depth[name] <= limit}

    limits = sorted({depth[name] for name in inside if work.get(name)})
    bodies = map(body_at, {*limits[: _MOST_CUTS // 2], *limits[-_MOST_CUTS // 2 :]})
    return max(bodies, key=lambda body: sum(work.get(name, 0) for name in body), default=set())


class Part(NamedTuple):
    """One piece of a split graph."""

    graph: Graph
    # Where its arguments are, among the whole graph's arguments and all results so far.
    takes: list[int]


class Split(NamedTuple):
    """Up to three graphs that together compute what one did."""

    prologue: Part | None
    body: Part
    epilogue: Part | None
    results: list[int]
    # How many arguments the whole graph has.
    arguments: int

    def crossing_dtypes(self) -> set[Any]:
        """Of what enters or leaves the body, but for variables."""
        body = self.body.graph
        entering = ((name, 0) for name in body.args if name not in body.variables)
        return set(map(body.dtype, (*entering, *body.outputs)))


def _part(graph: Graph, names: set[str], slots: dict[Ref, int], wanted: list[Ref]) -> Part:
    """Adds its results to `slots`."""
    entering = dict.fromkeys(
        ref for name, node in graph.nodes.items() if name in names for ref in node.inputs
    )
    borrowed = {ref[0] for ref in entering if ref[0] in graph.args or ref not in slots} - names
    part = graph.subgraph(name for name in graph.nodes if name in names or name in borrowed)
    part.args, part.whole = [name for name in graph.args if name in borrowed], False
    takes = [slots[name, 0] for name in part.args]
    near, given = next(iter(part.nodes.values())), {}
    for ref in entering:
        if ref in slots and ref[0] not in part.args:
            given[ref] = part.argument(near, graph.spec(ref))
            takes.append(slots[ref])
    for node in part.nodes.values():
        node.inputs = [given.get(ref, ref) for ref in node.inputs]
        node.controls = [name for name in node.controls if name in names]
    part.outputs = [ref for ref in wanted if ref[0] in names]
    part.control_outputs = [name for name in graph.control_outputs if name in names] + [
        name for name in part.nodes if name in names and _has_effect(graph, name)
    ]
    part.variables = {name: graph.variables[name] for name in part.args if name in graph.variables}
    part.written, part.frozen = graph.written & borrowed, graph.frozen & borrowed
    slots |= {ref: at for at, ref in enumerate(part.outputs, len(slots))}
    return Part(part, takes)


def _has_effect(graph: Graph, name: str) -> bool:
    node = graph.nodes[name]
    return node.stateful and node.op not in effects.READERS


def split(graph: Graph, body: set[str]) -> Split:
    """`body` comes from `heaviest_body`. Each part gets its own copy of the constants it uses."""
    results = {name for name, _ in graph.outputs}
    constants = {node.name for node in graph.find("Const") if not node.controls}
    shared = {*graph.args, *constants}
    prologue = graph.ancestors(body) - body - shared
    epilogue = graph.nodes.keys() - prologue - body - shared
    if all(graph.nodes[name].op == "NoOp" for name in epilogue) and not constants & results:
        epilogue = set()
    epilogue |= constants & results
    stages = [prologue, body, epilogue]
    slots = {(name, 0): at for at, name in enumerate(graph.args)}
    parts: list[Part | None] = []
    for at, names in enumerate(stages):
        later = set[str]().union(*stages[at + 1 :])
        used = (ref for name, node in graph.nodes.items() if name in later for ref in node.inputs)
        wanted = list(dict.fromkeys([*used, *graph.outputs]))
        idle = all(graph.nodes[name].op == "NoOp" for name in names)
        parts.append(None if idle else _part(graph, names, slots, wanted))
    assert parts[1]
    return Split(
        parts[0], parts[1], parts[2], [slots[ref] for ref in graph.outputs], len(graph.args)
    )


def joined(cut: Split, prologue: Run | None, body: Run, epilogue: Run | None) -> Run:
    """The parts as one call. If the body declines a call with None, so does the whole."""
    parts = [(part, run) for part, run in zip(cut[:3], (prologue, body, epilogue), strict=True)]
    steps = [(part.takes, run) for part, run in parts if isinstance(part, Part) and run]

    # TensorFlow gives each result as a new tensor, and tapes tell tensors apart by that.
    results = cut.results
    repeated = [at for at, x in enumerate(results) if x < cut.arguments or x in results[:at]]

    def whole(args: Sequence[Any]) -> list[Any] | None:
        values = list(args)
        for takes, run in steps:
            if (outputs := run([values[at] for at in takes])) is None:
                return None
            values += outputs
        found = [values[at] for at in results]
        for at in repeated:
            found[at] = tf.raw_ops.Identity(input=found[at])
        return found

    graphs = [part.graph for part, _ in parts if isinstance(part, Part)]
    in_steps = sum(not effects.is_pure(graph.op_types()) for graph in graphs) > 1
    return uninterrupted(whole) if in_steps else whole


def cannot_cross(cut: Split) -> bool:
    """Handles and tensor lists mean nothing outside the runtime that made them."""
    return not cut.crossing_dtypes().isdisjoint((tf.resource, tf.variant))
