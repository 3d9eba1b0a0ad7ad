"""Keeps the trace of a large model of library layers in the store, so a later run need not make it.

The key is all that the recorded eager call read. A stored graph is verified against that call and
audited, as any trace is. It holds no weights, and nothing that came from the call's arguments.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.store import Stored, digest
from ..assumptions.exclusions import exclusions
from ..assumptions.sizes import Sizes
from ..compat import core
from ..graph import effects
from ..process.interrupts import contained
from ..selection import keys, policy
from ..state import runtime
from .call import Call
from .python.record import Record
from .python.untraced import untraced
from .stored_keys import Reads

_KIND = "graphs"
# A literal of another type may be input data, and would be built into the graph.
_ARGUMENTS = tf.Tensor | np.ndarray | bool | None


class StoredGraph:
    """The entry for one recorded call and pattern of sizes. Make it before the call is traced."""

    def __init__(self, call: Call, record: Record, sizes: Sizes, form_of_results: Any) -> None:
        reads, kind = Reads(record), type(call.owner)
        self._variables = list(record.variables)
        self._subject = digest(f"{kind.__module__}.{kind.__qualname__}")
        given = call.method.__qualname__, call.kind[1:], sizes, form_of_results
        self._parts = {
            "model": reads.values,
            "arguments": digest(repr(given)),
            "source of a package": reads.files,
            **keys.context(),
        }
        stored = runtime.store.get(_KIND, self._subject, self._parts)
        # What an earlier run stored, and what this run has traced.
        self._found: dict[str, Any] = (stored and stored.value) or {}
        self._traced: dict[str, Any] | None = None
        self.is_replayed = False
        # Who looked at an open size when the stored graph was traced.
        self.doubts: list[str] = []

    def replay(self, placeholders: Sequence[Any]) -> list[Any] | None:
        """Adds the stored ops to the graph that is being traced, and returns their results."""
        found, self._found = self._found, {}
        # An import that fails adds no op, so the call's Python can still run in this graph.
        with contained():
            if found:
                doubts = list(map(str, found["doubts"]))
                outputs = untraced(self._imported)(found, placeholders)
                self.doubts, self.is_replayed = doubts, True
                return outputs
        return None

    def _imported(self, found: dict[str, Any], placeholders: Sequence[Any]) -> list[Any]:
        graph = core.default_graph()
        definition = tf.compat.v1.GraphDef.FromString(base64.b64decode(found["graph"]))
        inputs = {name: placeholders[at] for name, at in found["arguments"].items()}
        for name, at in found["variables"].items():
            graph.watch_variable(variable := self._variables[at])
            inputs[name] = graph.capture(variable.handle)
        return list(tf.import_graph_def(definition, inputs, found["results"], name=""))

    def note(self, graph: Any, placeholders: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Of a graph whose Python has just run."""
        if not self.is_replayed:
            with contained():
                self._note(graph, placeholders, outputs)

    def _note(self, graph: Any, placeholders: Sequence[Any], outputs: Sequence[Any]) -> None:
        """A graph that writes, calls functions or captures other tensors is left out."""
        places = {id(each.handle): at for at, each in enumerate(self._variables)}
        captures = [(inner.name, places.get(id(outer))) for outer, inner in graph.captures]
        ops = graph.get_operations()
        is_plain = not any(effects.may_write(op) or core.has_own_gradient(op) for op in ops)
        if core.functions_of(graph) or not is_plain or None in dict(captures).values():
            return
        definition = graph.as_graph_def()
        arguments = [(each.name, at) for at, each in enumerate(placeholders)]
        given = {name.partition(":")[0] for name, _ in (*arguments, *captures)}
        nodes = [each for each in definition.node if each.name not in given]
        for node in nodes:
            # An op may be tied to the device of a node that is left out.
            node.attr.pop("_class", None)
        used = {f"{name}:0" for node in nodes for name in node.input if name in given}
        rest = tf.compat.v1.GraphDef(node=nodes, versions=definition.versions)
        self._traced = {
            "graph": base64.b64encode(rest.SerializeToString()).decode(),
            "arguments": {name: at for name, at in arguments if name in used},
            "variables": {name: at for name, at in captures if name in used},
            "results": [each.name for each in outputs],
        }

    def save(self, doubts: Iterable[str]) -> None:
        """Once the trace has been verified."""
        traced, self._traced = self._traced, None
        if traced:
            entry = Stored(self._parts, traced | {"doubts": sorted(doubts)})
            runtime.store.put(_KIND, self._subject, entry)

    def forget(self) -> None:
        runtime.store.put(_KIND, self._subject, Stored(self._parts, None))


def entry_for(call: Call, record: Record, sizes: Sizes, form_of_results: Any) -> StoredGraph | None:
    """None for a call that is not to be stored, as one is whose reads cannot be described."""
    config = runtime.config
    is_plain = not (record.has_users_code or record.has_tape or call.variables or exclusions.any)
    pays = policy.is_worth_storing_a_graph(len(record.guards.reads), config.patience)
    if is_plain and pays and form_of_results and call.tensors and runtime.store.may_hold_code():
        with contained():
            if all(isinstance(x, _ARGUMENTS) for x in tf.nest.flatten((call.args, call.kwargs))):
                return StoredGraph(call, record, sizes, form_of_results)
    return None
