"""What zentf 2.21.0.0 gets wrong, rejects or crashes on. Such work goes to TensorFlow's kernels.

tests/programs/plugin_corners.py holds a case of each.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from ...graph.editable import CALLS
from .ops import OPS

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_POOLS = ("MaxPool", "AvgPool")
REWRITTEN = frozenset({*CONVOLUTIONS, *_POOLS, "Softmax", "MatMul", "BatchMatMul", "BatchMatMulV2"})
# The first gives wrong answers with no error; the others fail.
_BADLY_FUSED = {"LeakyRelu", "Elu", "Tanh"}
INSPECTED = REWRITTEN | _BADLY_FUSED | {"Pad"}
_MAY_BE_SUMS = ("Add", "AddV2", "AddN", "Identity", "Placeholder", *CALLS)


def fault(op: str, shapes: Sequence[Any], attr: Callable[[str], Any]) -> str | None:
    """`shapes` are the inputs' TensorShapes."""
    if op not in REWRITTEN:
        return None
    if any(shape.rank and 0 in shape for shape in shapes):
        return f"{op} of an empty tensor"
    if op == "Softmax" and (shapes[0].rank or 6) > 5:
        return "Softmax of more than five dimensions"
    if op == "Conv2D":
        channels = [shape.with_rank(4)[axis] for shape, axis in zip(shapes, (3, 2), strict=True)]
        if None in channels or channels[0] != channels[1]:
            return "a grouped convolution"
    if op in _POOLS:
        window = attr("ksize")
        if attr("padding") in ("EXPLICIT", b"EXPLICIT") or window[0] != 1 or window[3] != 1:
            return f"{op} with explicit padding or across channels"
    return None


def _pads_batch_or_channels(pad: Any) -> bool:
    amounts = tf.get_static_value(pad.inputs[1])
    return amounts is not None and len(amounts) == 4 and bool(amounts[::3].any())


def fault_in(operations: Iterable[Any], types: set[str]) -> str | None:
    """The first fault among traced operations. `types` are their op types."""
    convolves = not types.isdisjoint(CONVOLUTIONS)
    if convolves and (activations := types & _BADLY_FUSED):
        return f"it fails on a convolution fused with {min(activations)}"
    if unproven := types - OPS:
        return f"{min(unproven)} has not been proven with it"
    for op in operations:
        if op.type == "Pad" and convolves and _pads_batch_or_channels(op):
            return "it fails on a convolution fused with padding of its channels"
        if op.type in _BADLY_FUSED and "BiasAdd" in types and op.inputs[0].op.type in _MAY_BE_SUMS:
            return f"it fails on a product fused with a sum and {op.type}"
        if op.type in REWRITTEN and (
            found := fault(op.type, [x.shape for x in op.inputs], op.get_attr)
        ):
            return f"it fails on {found}"
    return None
