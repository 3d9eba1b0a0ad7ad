"""A graph that stands in for eager ops owes their answers, so no optimiser may use algebra on it.

Grappler would turn `x / 41` into a product, which `floor` then puts into another bucket, and
`log(softmax(x))` into a function that never gives -inf. Such a graph is known by a mark in its
name, which its gradients, parts and rewritten copies inherit.
"""

from typing import Any

from ..compat import core
from ..state import runtime
from .effects import CONTROL_FLOW

MARK, _NAMING = "zentfeager_", "zentfnaming_"
# A bias may still be added within the kernel of these, as that changes nothing but the rounding.
_TAKE_A_BIAS = frozenset({"MatMul", "Conv2D", "Conv3D", "DepthwiseConv2dNative"})
_COMPUTE_NOTHING = frozenset({"Const", "Placeholder", "Identity", "ReadVariableOp", "NoOp"})


def is_marked(name: str) -> bool:
    return MARK in name


def ask_for_named_errors(graph: Any) -> None:
    """Of a graph that is being traced, whose caller must know which of its ops has failed."""
    graph.name = graph.name.replace(MARK, MARK + _NAMING)


def may_run_inline(name: str, ops: set[str]) -> bool:
    """On the calling thread, as eager ops do. That executor's errors name no op."""
    return MARK in name and _NAMING not in name and CONTROL_FLOW.isdisjoint(ops)


def forbid_algebra(options: Any) -> None:
    """`options` are Grappler's. The runtime still folds constants, by running their kernels."""
    options.arithmetic_optimization = options.constant_folding = core.RewriterConfig.OFF
    # Without algebra a second round finds nothing. The memory pass serves GPUs, and logs warnings.
    options.meta_optimizer_iterations = core.RewriterConfig.ONE
    options.memory_optimization = core.RewriterConfig.NO_MEM_OPT


def forbid_fusion(graph: Any) -> None:
    """Of a graph that is being traced. A ReLU that is fused into a matmul loses a NaN, for one."""
    for op in (each for each in graph.get_operations() if each.type not in _COMPUTE_NOTHING):
        may_take_one = op.type in _TAKE_A_BIAS and not runtime.config.repeatable
        takers = op.outputs[0].consumers() if may_take_one else ()
        if [each.type for each in takers] != ["BiasAdd"]:
            core.keep_unfused(op)
