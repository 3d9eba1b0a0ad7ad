"""v1 Sessions run a rewritten twin of the program's graph.

A session finds feeds and fetches by name, so the program goes on using, and saving, its own graph.
"""

import threading
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import rewriter_config_pb2
from tensorflow.python.client import pywrap_tf_session, session
from tensorflow.python.framework import c_api_util, importer

from . import plugin_faults
from .emit import Registered
from .graph import Graph, Node
from .options import brief, note, options, warn_once
from .rewriting import Rewriter, summary

_TOGGLE = rewriter_config_pb2.RewriterConfig


class _Twin:
    def __init__(self, source: Any) -> None:
        self.graph, self._source = tf.Graph(), source
        self._copy = Graph()
        self._count = 0
        self.version = -1
        self.edits: list[str] = []
        self.with_plugin = options.plugin_active

    def _library(self, definition: Any, functions: list[Any]) -> None:
        seen = {tf.compat.as_str(name) for name in self.graph._functions}
        while functions:
            function = functions.pop()
            if (name := tf.compat.as_str(function.name)) in seen:
                continue
            seen.add(name)
            ours = isinstance(function, Registered)
            found = (
                function.context.get_function_def(function.name)
                if ours
                else function.cached_definition
            )
            definition.library.function.append(found)
            functions += function.callees if ours else function.children

    def _rewritten(self, operations: list[Any], rewrite: bool) -> list[Node]:
        known = set(self._copy.nodes)
        nodes = self._copy.load(self._source, operations)
        if rewrite:
            types = {op.type for op in operations}
            # New ops beside one in a v1 loop or branch would have to join its frame.
            framed = not types.isdisjoint(("Switch", "RefSwitch", "Enter", "RefEnter"))
            if framed or plugin_faults.fault_in(operations, types):
                self.with_plugin = False
            rewriter = Rewriter(with_plugin=options.plugin_active)
            rewriter.rewrite_locally(self._copy, [] if framed else nodes)
            self.edits += rewriter.done
            note("Session", summary(self.edits))
        return [node for name, node in self._copy.nodes.items() if name not in known]

    def _definition(self, nodes: list[Node]) -> tuple[Any, dict[str, Any]]:
        """The new nodes, and the twin's tensors for the older ones that they use."""
        definition = tf.compat.v1.GraphDef(versions=self._source.graph_def_versions)
        new, older = {node.name for node in nodes}, dict[str, Any]()
        for node in nodes:
            proto = definition.node.add()
            proto.CopyFrom(node.proto)
            proto.input.extend(
                [
                    *(f"{name}:{index}" for name, index in node.inputs),
                    *(f"^{name}" for name in node.controls),
                ]
            )
            older |= {
                f"{name}:{index}": self.graph.get_tensor_by_name(f"{name}:{index}")
                for name, index in node.inputs
                if name not in new
            }
            older |= {
                f"^{name}": self.graph.get_operation_by_name(name)
                for name in node.controls
                if name not in new
            }
            node.proto.ClearField("attr")
        self._library(definition, list(self._copy.functions.values()))
        return definition, older

    def _import(self, definition: Any, older: dict[str, Any]) -> None:
        scoped = c_api_util.ScopedTFImportGraphDefOptions()
        pywrap_tf_session.TF_ImportGraphDefOptionsSetValidateColocationConstraints(
            scoped.options, False
        )
        for name, target in older.items():
            if name[0] == "^":
                pywrap_tf_session.TF_ImportGraphDefOptionsRemapControlDependency(
                    scoped.options, name[1:], target._c_op
                )
            else:
                op, _, index = name.rpartition(":")
                pywrap_tf_session.TF_ImportGraphDefOptionsAddInputMapping(
                    scoped.options, op, int(index), target._as_tf_output()
                )
        with (
            c_api_util.tf_buffer(definition.SerializeToString()) as buffer,
            self.graph._c_graph.get() as c_graph,
        ):
            results = pywrap_tf_session.TF_GraphImportGraphDefWithResults(
                c_graph, buffer, scoped.options
            )
            c_api_util.ScopedTFImportGraphDefResults(results)
        importer._ProcessNewOps(self.graph)

    def catch_up(self, *, only_if_edited: bool = False) -> None:
        version, operations = self._source.version, self._source.get_operations()[self._count :]
        before = dict(self._copy.nodes)
        try:
            nodes = self._rewritten(operations, rewrite=True)
            if only_if_edited and not self.edits:
                return
            self._import(*self._definition(nodes))
        except Exception as error:
            if self.version < 0:
                raise
            warn_once(
                "rewrite", f"could not optimise a Session ({brief(error)}); new ops run unchanged"
            )
            self._copy.nodes = before
            self._import(*self._definition(self._rewritten(operations, rewrite=False)))
        self._count += len(operations)
        self.version = version


def _adopt(user: Any) -> _Twin | None:
    """Before a session's first run it has no state, so another can take its place."""
    if user._target:
        return None
    twin = _Twin(user._graph)
    # With the plugin or AMP, ops that are added later must be seen too.
    twin.catch_up(only_if_edited=not (options.plugin_active or options.amp))
    if twin.version < 0:
        return None
    config = tf.compat.v1.ConfigProto()
    config.CopyFrom(user._config)
    rewrites = config.graph_options.rewrite_options
    if options.amp == "tensorflow":
        rewrites.auto_mixed_precision_onednn_bfloat16 = _TOGGLE.ON
    if options.plugin_active and not twin.with_plugin:
        rewrites.use_plugin_optimizers = _TOGGLE.OFF
    created = pywrap_tf_session.TF_NewSessionOptions(target=user._target, config=config)
    try:
        with twin.graph._c_graph.get() as c_graph:
            replaced, user._session = (
                user._session,
                pywrap_tf_session.TF_NewSessionRef(c_graph, created),
            )
    finally:
        pywrap_tf_session.TF_DeleteSessionOptions(created)
    pywrap_tf_session.TF_CloseSession(replaced)
    pywrap_tf_session.TF_DeleteSession(replaced)
    return twin


def install() -> None:
    extend, lock = session.BaseSession._extend_graph, threading.RLock()

    def extend_twin(user: Any) -> None:
        with lock:
            if "_zentf_twin" not in vars(user):
                user._zentf_twin = None
                try:
                    user._zentf_twin = _adopt(user)
                except Exception as error:
                    warn_once(
                        "rewrite",
                        f"could not optimise a Session ({brief(error)}); it runs unchanged",
                    )
            elif (twin := user._zentf_twin) and twin.version != user._graph.version:
                twin.catch_up()
        extend(user)

    session.BaseSession._extend_graph = extend_twin
