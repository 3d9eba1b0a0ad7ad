"""What XLA may compile."""

from typing import Any

import tensorflow as tf

from ...graph.passes import checks
from ...graph.passes.checks import ValueCheck, index_check, within
from ..tables import table

OPS = table(
    (
        "float32 float64 bfloat16 int32 int64 bool uint8",
        """Const Identity IdentityN Cast Reshape Shape ShapeN Size Rank Squeeze ExpandDims
        Transpose ConcatV2 Pack StridedSlice GatherV2 ReadVariableOp""",
    ),
    (
        "float32 float64 int32 int64 bool",
        """StopGradient PreventGradient Unpack Split SplitV Slice Tile BroadcastTo Fill ZerosLike
        OnesLike Select SelectV2 Equal NotEqual GatherNd ReverseV2 AssignVariableOp ResourceGather
        TensorListReserve TensorListFromTensor TensorListGetItem TensorListSetItem TensorListStack
        EmptyTensorList TensorListPushBack TensorListPopBack""",
    ),
    (
        "float32 float64 int32 int64",
        """Abs Add AddN AddV2 Sub Mul Neg Square SquaredDifference Sign Maximum Minimum ClipByValue
        Greater GreaterEqual Less LessEqual Sum Prod Max Min ArgMax ArgMin Cumsum OneHot Pad PadV2
        MatrixBandPart StridedSliceGrad DynamicStitch TensorScatterAdd UnsortedSegmentSum
        AssignAddVariableOp AssignSubVariableOp MatrixDiagV3 MatrixSetDiagV3 MatrixDiagPartV3""",
    ),
    (
        "int32 int64",
        """FloorDiv FloorMod Range BroadcastArgs BroadcastGradientArgs InvertPermutation
        BitwiseAnd StatelessRandomGetKeyCounter""",
    ),
    (
        "float32 float64",
        """RealDiv DivNoNan MulNoNan Reciprocal ReciprocalGrad Sqrt SqrtGrad Rsqrt RsqrtGrad Pow Exp
        Expm1 Log Log1p Sin Cos Atan Atan2 Floor Ceil Round IsFinite IsInf IsNan Mean
        L2Loss Tanh TanhGrad Sigmoid SigmoidGrad Relu ReluGrad Relu6 Relu6Grad LeakyRelu
        LeakyReluGrad Elu EluGrad Selu SeluGrad Softplus Softsign Softmax LogSoftmax BiasAdd
        BiasAddGrad MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum
        SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits""",
    ),
    (
        "float32",
        """Conv2D Conv2DBackpropInput Conv2DBackpropFilter DepthwiseConv2dNative
        DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter AvgPool AvgPoolGrad
        MaxPool MaxPoolGrad Erf Erfc ResourceApplyAdam ResourceApplyGradientDescent
        Bitcast ResourceApplyKerasMomentum ResourceApplyMomentum StatelessRandomUniformV2""",
    ),
    ("bfloat16", "MatMul BatchMatMulV2 Einsum BiasAdd AddV2 Mul Relu ReluGrad"),
    ("int32", "ConcatOffset"),
    ("variant", "Identity ZerosLike AddN"),
    (
        "bool",
        """All Any LogicalAnd LogicalNot LogicalOr NoOp Assert VariableShape TensorListLength
        TensorListElementShape""",
    ),
)


def _in_list(handle: Any, index: Any) -> Any:
    return within(index, tf.raw_ops.TensorListLength(input_handle=handle))


_LIST_INDEX = index_check((0, 1), _in_list)
_DIVISOR = ValueCheck("an integer is divided by zero", (1,), lambda y: tf.reduce_all(y != 0))
_POOLED = ValueCheck("there is a NaN", (0,), lambda x: tf.reduce_all(x > -float("inf")))
ROW_LOOKUP = index_check((0, 1), lambda x, at: within(at, tf.shape(x)[0]))
CHECKS = checks.COMMON | {
    "TensorScatterAdd": checks.SCATTER,
    "SparseSoftmaxCrossEntropyWithLogits": index_check(
        (0, 1), lambda x, at: within(at, tf.shape(x)[-1])
    ),
    "UnsortedSegmentSum": index_check((1, 2), within),
    "TensorListGetItem": _LIST_INDEX,
    "TensorListSetItem": _LIST_INDEX,
    "FloorDiv": _DIVISOR,
    "FloorMod": _DIVISOR,
    **dict.fromkeys(("MaxPool", "MaxPoolGrad"), _POOLED),
    "Cast": checks.cast_check(2.0**63),
    **dict.fromkeys(("Max", "Min", "ArgMax", "ArgMin"), checks.no_nan(0)),
}
