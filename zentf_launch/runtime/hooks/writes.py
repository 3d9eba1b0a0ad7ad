"""Counts eager ops, and sees each that writes a variable. Traced functions report their own."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...bootstrap.collector import delays
from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require
from ..config import Config
from ..graph.effects import Access, access_by
from ..reporting import usage
from ..state import runtime

_RESOURCE = tf.resource.as_datatype_enum
# A prime, so that the looks do not keep in step with a loop.
_OPS_BETWEEN_LOOKS = 13


def _access_by_op(definition: Any) -> Access:
    takes_handle = any(
        each.type == _RESOURCE or each.type_list_attr for each in definition.input_arg
    )
    return access_by(definition.name) if takes_handle else Access.READ


def _watching(name_at: int, execute: Callable[..., Any]) -> Callable[..., Any]:
    known, weights, ops = dict[Any, Access](), runtime.weights, runtime.eager_ops

    def watched(*args: Any) -> Any:
        if not (number := next(ops)) % _OPS_BETWEEN_LOOKS:
            runtime.recent_op = number
            runtime.look()
            delays.consider()
        access = known.get(name := args[name_at])
        if access is None:
            if type(name) is str and name.startswith("__"):  # A traced function.
                return execute(*args)
            if (definition := core.op_definition(tf.compat.as_str(name))) is None:
                return execute(*args)
            access = known[name] = _access_by_op(definition)
        if not access:
            return execute(*args)
        try:
            reads_input = name in ("IteratorGetNext", "IteratorGetNextAsOptional")
            return usage.waiting(execute, *args) if reads_input else execute(*args)
        finally:
            (weights.written if access == Access.WRITE else weights.escaped)(
                each
                for arg in args[name_at + 1 :]
                for each in (arg if isinstance(arg, (list, tuple)) else (arg,))
                if type(each) is core.EagerTensor and core.dtype_number_of(each) == _RESOURCE
            )

    return watched


def has_unseen_writers() -> bool:
    """A dataset that was made before `enable()` may write variables at any time."""
    context = core.context.context()
    names = context.list_function_names() if core.has_run() else ()
    pending = [name for name in names if "Dataset" in tf.compat.as_str(name)]
    seen = set(pending)
    while pending:
        for node in context.get_function_def(pending.pop()).node_def:
            if access_by(node.op) == Access.WRITE:
                return True
            called = {
                x.name for value in node.attr.values() for x in (value.func, *value.list.func)
            }
            pending += called - seen - {""}
            seen |= called
    return False


def patches(config: Config) -> list[Patch]:
    require(core.text_of, core.op_definition)
    entries = core.OP_ENTRIES.items()
    return [Patch(core.pywrap_tfe, name, functools.partial(_watching, at)) for name, at in entries]
