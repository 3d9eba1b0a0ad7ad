"""What OpenVINO may run."""

from typing import Any

import tensorflow as tf

from ...graph.analysis import names
from ...graph.passes import checks
from ...graph.passes.checks import RESULT, ValueCheck
from ..tables import table

# OpenVINO holds int64 in 32 bits, and does some integer arithmetic in floats. Sums of a few
# integers within this bound are exact either way.
LARGEST_INTEGER = 2**22
# Products of floats within this bound are far from overflowing.
LARGEST_FLOAT = 1e12

OPS = table(
    (
        "float32 int32 int64 bool uint8",
        """Const Identity IdentityN StopGradient Cast Reshape Shape Squeeze ExpandDims Transpose
        ConcatV2 Pack StridedSlice GatherV2 ReadVariableOp""",
    ),
    (
        "float32 int32 int64 bool",
        """Size Rank Unpack Split SplitV Slice Tile BroadcastTo Fill ZerosLike OnesLike SelectV2
        Equal NotEqual ResourceGather ReverseV2""",
    ),
    (
        "float32 int32 int64",
        """Abs Add AddV2 Sub Mul Neg Maximum Minimum Greater GreaterEqual Less LessEqual Sum Prod
        Max Min Cumsum Pad""",
    ),
    ("int32 int64", "Range FloorDiv FloorMod"),
    (
        "float32",
        """AddN RealDiv Reciprocal Square SquaredDifference Sqrt Rsqrt Pow Exp Log Sin Cos Erf Erfc
        Floor Ceil Round Mean Tanh Sigmoid Relu Relu6 LeakyRelu Elu Selu Softmax LogSoftmax BiasAdd
        MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum Conv2D Conv3D Conv2DBackpropInput
        DepthwiseConv2dNative AvgPool MaxPool FusedBatchNormV3 ArgMax ArgMin OneHot
        MatrixBandPart SpaceToBatchND BatchToSpaceND DepthToSpace ResizeNearestNeighbor
        ResizeBilinear MirrorPad""",
    ),
    ("bool", "All Any LogicalAnd LogicalNot LogicalOr NoOp Assert VariableShape"),
)
# Integers can outgrow the bound in these, so they may work on sizes alone.
ONLY_ON_SIZES = frozenset(("Mul", "Prod", "FloorDiv", "FloorMod", "Range"))
# These ops turn a NaN into a number. With AVX-512, a comparison with one may come out true.
LOSE_NAN = names("""
    Relu Relu6 LeakyRelu Elu Selu Maximum Minimum Max Min MaxPool ArgMax ArgMin Exp Erf Erfc Sigmoid
    Tanh Softmax LogSoftmax Greater GreaterEqual Less LessEqual Equal NotEqual""")


def _is_bounded(x: Any) -> Any:
    if x.dtype.is_floating:
        return tf.reduce_sum(tf.abs(x)) < LARGEST_FLOAT
    return tf.reduce_all((x > -LARGEST_INTEGER) & (x < LARGEST_INTEGER))


BOUNDED = ValueCheck("a value is NaN, infinite or huge", (RESULT,), _is_bounded)
NO_NAN = checks.no_nan(0)
_POSITIVE = ValueCheck(BOUNDED.failure, (0,), lambda x: tf.reduce_all(x > 1e-30))
_DIVISOR = ValueCheck("a divisor is zero", (1,), lambda y: tf.reduce_all(tf.abs(y) > 0))
_INTEGER_SUM = BOUNDED._replace(applies=lambda operand, result: operand.is_integer)
# A NaN or an infinity is caught where it arises, as later ops may hide it.
CHECKS = checks.COMMON | {
    **dict.fromkeys(("RealDiv", "Reciprocal", "Pow"), BOUNDED),
    **dict.fromkeys(("Rsqrt", "Log"), _POSITIVE),
    **dict.fromkeys(("FloorDiv", "FloorMod"), _DIVISOR),
    **dict.fromkeys(("Sum", "Cumsum"), _INTEGER_SUM),
    "Sqrt": ValueCheck(BOUNDED.failure, (0,), lambda x: tf.reduce_all(x >= 0)),
    "Exp": ValueCheck(BOUNDED.failure, (0,), lambda x: tf.reduce_all(x < 27.0)),
    **dict.fromkeys(
        ("Sin", "Cos"), ValueCheck(BOUNDED.failure, (0,), lambda x: tf.reduce_all(abs(x) < 1e4))
    ),
    "Prod": BOUNDED,
    "Cast": checks.cast_check(LARGEST_INTEGER),
}
