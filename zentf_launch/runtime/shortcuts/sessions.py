"""v1 Sessions run a rewritten copy of the program's graph.

A session finds feeds and fetches by name, so the program goes on using, and saving, its own graph.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core, v1
from ..compat.lookup import require
from ..config import Config
from ..engines.zentf import faults
from ..events import brief, log
from ..graph.editable import Graph, Node
from ..graph.rewriting import Rewriter, summary
from ..process.interrupts import contained, raise_if_interrupt
from ..reporting import usage

c_api, c_api_util = v1.c_api, v1.c_api_util
_WITHOUT_AN_ENGINE = "in a v1 Session, only hot runs that write nothing get an engine"


class _RewrittenGraph:
    """The copy that one session runs, which follows the program's graph as that grows."""

    def __init__(self, source: Any, config: Config) -> None:
        self._config = config
        self.graph, self._source = tf.Graph(), source
        self._copy = Graph()
        self._count = 0
        self.version = -1
        self.edits: list[str] = []
        # A session cannot drop the plugin later, so ops that it gets wrong must not come later.
        self.with_plugin = config.plugin_active and source.finalized

    def _library(self, definition: Any, functions: list[Any]) -> None:
        seen = {tf.compat.as_str(name) for name in core.functions_of(self.graph)}
        while functions:
            function = functions.pop()
            if (name := tf.compat.as_str(function.name)) in seen:
                continue
            seen.add(name)
            definition.library.function.append(function.cached_definition)
            functions += function.children

    def _rewritten(self, operations: list[Any], rewrite: bool) -> list[Node]:
        known = set(self._copy.nodes)
        nodes = self._copy.load(self._source, operations)
        if rewrite:
            types = {op.type for op in operations}
            # New ops beside one in a v1 loop or branch would have to join its frame.
            framed = not types.isdisjoint(("Switch", "RefSwitch", "Enter", "RefEnter"))
            # Only a session that has not started can still be made without the plugin.
            if self.version < 0 and (framed or faults.fault_in(operations, types)):
                self.with_plugin = False
            rewriter = Rewriter(
                self._config, with_plugin=self.with_plugin, bf16=bool(self._config.amp)
            )
            rewriter.rewrite_locally(self._copy, [] if framed else nodes)
            self.edits += rewriter.done
            log.add("rewritten", "Session", summary(self.edits))
        return [node for name, node in self._copy.nodes.items() if name not in known]

    def _definition(self, nodes: list[Node]) -> tuple[Any, dict[str, Any]]:
        """The new nodes, and the copy's tensors for the older ones that they use."""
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
        c_api.TF_ImportGraphDefOptionsSetValidateColocationConstraints(scoped.options, False)
        for name, target in older.items():
            if name[0] == "^":
                c_api.TF_ImportGraphDefOptionsRemapControlDependency(
                    scoped.options, name[1:], v1.c_op_of(target)
                )
            else:
                op, _, index = name.rpartition(":")
                c_api.TF_ImportGraphDefOptionsAddInputMapping(
                    scoped.options, op, int(index), v1.output_maker_of(target)()
                )
        with (
            c_api_util.tf_buffer(definition.SerializeToString()) as buffer,
            v1.c_graph_of(self.graph).get() as c_graph,
        ):
            results = c_api.TF_GraphImportGraphDefWithResults(c_graph, buffer, scoped.options)
            c_api_util.ScopedTFImportGraphDefResults(results)
        v1.process_new_ops(self.graph)

    def catch_up(self, *, only_if_edited: bool = False) -> None:
        version, operations = self._source.version, self._source.get_operations()[self._count :]
        before = dict(self._copy.nodes)
        try:
            nodes = self._rewritten(operations, rewrite=True)
            if only_if_edited and not self.edits:
                return
            self._import(*self._definition(nodes))
        except Exception as error:
            raise_if_interrupt(error)
            if self.version < 0:
                raise
            log.add("failed", "Session", f"new ops run unchanged, after {brief(error)}")
            self._copy.nodes = before
            self._import(*self._definition(self._rewritten(operations, rewrite=False)))
        self._count += len(operations)
        self.version = version


def _adopt(user: Any, config: Config) -> _RewrittenGraph | None:
    """Before a session's first run it has no state, so another can take its place."""
    if v1.target_of(user):
        return None
    rewritten = _RewrittenGraph(user.graph, config)
    # With AMP, ops that are added later must be seen too.
    rewritten.catch_up(only_if_edited=not (rewritten.with_plugin or config.amp))
    if rewritten.version < 0:
        return None
    new_options = c_api.TF_NewSessionOptions
    new_options = new_options.__wrapped__ if rewritten.with_plugin else new_options
    created = new_options(target=v1.target_of(user), config=v1.session_config_of(user))
    try:
        with v1.c_graph_of(rewritten.graph).get() as c_graph:
            replaced = getattr(user, v1.SESSION_HANDLE)
            setattr(user, v1.SESSION_HANDLE, c_api.TF_NewSessionRef(c_graph, created))
    finally:
        c_api.TF_DeleteSessionOptions(created)
    c_api.TF_CloseSession(replaced)
    c_api.TF_DeleteSession(replaced)
    return rewritten


def _extending(config: Config, extend: Callable[[Any], None]) -> Callable[[Any], None]:
    lock = threading.RLock()

    def extend_copy(session: "weakref.ref[Any]", rewritten: _RewrittenGraph) -> None:
        user: Any = session()
        with lock:
            if rewritten.version != user.graph.version:
                rewritten.catch_up()
        extend(user)

    @functools.wraps(extend)
    def extend_first(user: Any) -> None:
        with lock:
            if "zentf_is_seen" not in vars(user):
                user.zentf_is_seen = True
                with contained("Session", "runs unchanged"):
                    if rewritten := _adopt(user, config):
                        # On the session itself, which runs the copy even after `disable()`.
                        own = functools.partial(extend_copy, weakref.ref(user), rewritten)
                        setattr(user, v1.SESSION_EXTEND, own)
        extend(user)

    return extend_first


def _without_plugin(new_options: Callable[..., Any]) -> Callable[..., Any]:
    """Every session starts so. Only a copy that has been searched for its faults gets it."""

    @functools.wraps(new_options)
    def options(target: Any = None, config: Any = None) -> Any:
        proto = tf.compat.v1.ConfigProto()
        if config is not None:
            proto.CopyFrom(config)
        proto.graph_options.rewrite_options.use_plugin_optimizers = core.RewriterConfig.OFF
        return new_options(target=target, config=proto)

    return options


def _counting(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def counted_run(*args: Any, **kwargs: Any) -> Any:
        site = usage.site("session", "Session.run")
        site.reason = "" if site.standings else _WITHOUT_AN_ENGINE
        return site.run(functools.partial(run, *args, **kwargs))

    return counted_run


def patches(config: Config) -> list[Patch]:
    require(v1.c_graph_of, v1.c_op_of, v1.output_maker_of, v1.target_of, v1.session_config_of)
    return [
        Patch(v1.BaseSession, v1.SESSION_EXTEND, functools.partial(_extending, config)),
        Patch(v1.BaseSession, "run", _counting),
        *[Patch(c_api, "TF_NewSessionOptions", _without_plugin)] * config.plugin_active,
    ]
