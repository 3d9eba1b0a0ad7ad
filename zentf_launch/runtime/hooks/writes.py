"""Sees every eager op that writes a variable. Traced functions report their own writes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import compat, usage, weights
from ..config import Config
from ..graph.effects import Access, access_by


def _access_by_op(definition: Any) -> Access:
    takes_handle = any(
        each.type == tf.resource.as_datatype_enum or each.type_list_attr
        for each in definition.input_arg
    )
    return access_by(definition.name) if takes_handle else Access.READ


def _watching(execute: Callable[..., Any], name_at: int) -> Callable[..., Any]:
    known: dict[Any, Access] = {}

    def watched(*args: Any) -> Any:
        access = known.get(name := args[name_at])
        if access is None:
            if type(name) is str and name.startswith("__"):  # A traced function.
                return execute(*args)
            if (definition := compat.op_definition(tf.compat.as_str(name))) is None:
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
                for each in (arg if isinstance(arg, list | tuple) else (arg,))
                if type(each) is compat.EagerTensor and each.dtype == tf.resource
            )

    return watched


def install(config: Config) -> None:
    compat.require("text_of", "op_definition")
    module = compat.pywrap_tfe
    for name, wrapper in [
        (n, _watching(getattr(module, n), at)) for n, at in compat.OP_ENTRIES.items()
    ]:
        setattr(module, name, wrapper)
    weights.trust(True)
