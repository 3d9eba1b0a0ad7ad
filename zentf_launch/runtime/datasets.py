"""Keeps zentf away from the batched products in tf.data functions.

A dataset runs its functions inside TensorFlow, where no other copy can be chosen. So the runtime's
definition is replaced. What gets saved comes from the cached one, which stays as it was traced.
"""

import copy
import functools
from typing import Any

from tensorflow.python.data.ops import structured_function

from .effects import with_callees
from .options import brief, note, warn_once

_repaired: set[bytes] = set()


def _repair(function: Any) -> None:
    if function.name in _repaired or all(
        node.op != "BatchMatMulV2" for node in function.cached_definition.node_def
    ):
        return
    definition = copy.deepcopy(function.cached_definition)
    for node in definition.node_def:
        if node.op == "BatchMatMulV2":
            node.op, dtype = "BatchMatMulV3", node.attr["T"].type
            del node.attr["T"]
            for name in ("Ta", "Tb", "Tout"):
                node.attr[name].type = dtype
    function._bound_context.remove_function(function.name)
    function._bound_context.add_function_def(definition)
    _repaired.add(function.name)
    note("tf.data", "rerouted BatchMatMulV2 by broadcast repair")


def install() -> None:
    wrapper = structured_function.StructuredFunctionWrapper
    original = wrapper.__init__

    @functools.wraps(original)
    def trace_and_repair(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        try:
            if traced := getattr(self.function, "_inference_function", None):
                for function in with_callees(traced):
                    _repair(function)
        except Exception as error:
            warn_once("rewrite", f"could not repair a tf.data function ({brief(error)})")

    wrapper.__init__ = trace_and_repair
