"""A digest of what a function computes, which is the same in every run of a program.

It leaves out names, which hold counters, and the values of weights and seeds.
"""

from typing import Any

import tensorflow as tf

from ...shared.store import digest

_NAMING = frozenset({"shared_name", "container", "token", "seed", "seed2", "_class", "metadata"})
_LARGEST_CONSTANT = 64


def _attribute(value: Any, callees: dict[str, str]) -> Any:
    if value.HasField("func") or value.list.func:
        return [callees.get(each.name) for each in (value.func, *value.list.func)]
    if value.HasField("tensor"):
        tensor = value.tensor
        # Small integers are axes and sizes.
        is_kept = (
            tensor.dtype == tf.int32.as_datatype_enum and tensor.ByteSize() <= _LARGEST_CONSTANT
        )
        if not is_kept:
            return tensor.dtype, [each.size for each in tensor.tensor_shape.dim]
    return value.SerializeToString(deterministic=True)


def fingerprint(function: Any) -> str:
    """Of an AtomicFunction, with all that it calls."""
    definition = function.cached_definition
    callees = {tf.compat.as_str(each.name): fingerprint(each) for each in function.children}
    named = (*definition.signature.input_arg, *definition.node_def)
    places = {each.name: at for at, each in enumerate(named)}

    def edge(text: str) -> tuple[int | None, str]:
        name, _, output = text.partition(":")
        return places.get(name), output

    nodes = [
        (
            node.op,
            [edge(each) for each in node.input if each[0] != "^"],
            [(x, _attribute(node.attr[x], callees)) for x in sorted(node.attr) if x not in _NAMING],
        )
        for node in definition.node_def
    ]
    results = [edge(definition.ret[each.name]) for each in definition.signature.output_arg]
    return digest(repr((nodes, results)))
