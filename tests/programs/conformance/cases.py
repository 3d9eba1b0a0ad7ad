"""For each op, functions that use it, and their operands."""

import inspect
from collections import defaultdict
from functools import partial

import numpy as np
import tensorflow as tf
from operands import V, Value, flags, index

raw, nn = tf.raw_ops, tf.nn
CASES = defaultdict(list)
M, IMAGE, ONES = V(4, 9), V(2, 6, 6, 4), [1, 1, 1, 1]


def case(ops, function, *operands):
    for op in ops.split():
        CASES[op].append((function, operands))


def by_position(op, *rest, **attrs):
    """Raw ops take only keywords."""
    function = getattr(raw, op)
    names = inspect.signature(function).parameters
    return lambda *args: function(**dict(zip(names, (*args, *rest), strict=False)), **attrs)


def each(ops, operands, *rest, **attrs):
    for op in ops.split():
        case(op, by_position(op, *rest, **attrs), *operands)


each(
    """Abs Neg Square Sign Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Atan Erf Erfc Floor
    Ceil Round IsFinite IsInf IsNan L2Loss Tanh Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus
    Softsign Softmax LogSoftmax Identity StopGradient PreventGradient ZerosLike OnesLike LogicalNot
    Shape Size Rank BiasAddGrad""",
    [M],
)
each(
    """Add AddV2 Sub Mul RealDiv DivNoNan MulNoNan FloorDiv FloorMod Pow Atan2 SquaredDifference
    Maximum Minimum Equal NotEqual Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr
    BitwiseAnd
    ReciprocalGrad SqrtGrad RsqrtGrad TanhGrad SigmoidGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad
    SeluGrad SoftmaxCrossEntropyWithLogits""",
    [M, M],
)
each("Sum Prod Mean Max Min All Any ArgMax ArgMin Cumsum", [V(9, 4)], 1)
each("Sum Mean Max", [V(4, 0)], 1)
case("Bitcast", lambda x: tf.bitcast(x, tf.int32), M)
case("Pow", lambda x: x**3.0, M)


def with_nan(x):
    """A NaN that arises as the engine runs, where no check of inputs or constants sees it."""
    return x * np.resize([1, np.inf, 1], x.shape).astype("f") * 0.0 if x.dtype == tf.float32 else x


def each_after_nan(ops, *operands):
    for op in ops.split():
        case(op, lambda x, *rest, op=op: by_position(op)(with_nan(x), *rest), *operands)


each_after_nan("Relu Relu6 Tanh Sqrt Softmax", M)
each_after_nan("Greater GreaterEqual Less LessEqual Equal NotEqual Maximum", M, M)
case("Cast", lambda x: tf.cast(with_nan(x), tf.int32), M)
case("Cast", lambda x: tf.cast(with_nan(x), tf.bool), M)
case("Const", lambda x: tf.concat([x[0], np.array([1, 0], x.dtype.as_numpy_dtype)], 0), M)
case("AddN", lambda *x: tf.add_n(x), M, M, M)
case("IdentityN", lambda *x: tf.identity_n(x), M, M)
case("ShapeN", lambda *x: tf.shape_n(x), M, V(3))
case(
    "ClipByValue",
    lambda x: by_position("ClipByValue")(x, *(tf.cast(b, x.dtype) for b in (-1, 5))),
    M,
)
for dtype in ("float32", "float64", "bfloat16", "int32", "int64", "uint8", "bool"):
    case("Cast", partial(lambda x, to: raw.Cast(x=x, DstT=to), to=dtype), M)

case("Reshape", lambda x: tf.reshape(x, (-1, 3)), M)
case("Squeeze ExpandDims", lambda x: tf.squeeze(tf.expand_dims(x, -1), 2), M)
case("Transpose", lambda x: tf.transpose(x, (2, 0, 1)), V(2, 3, 4))
case("ConcatV2", lambda *x: tf.concat(x, -1), M, V(4, 2))
case("Pack", lambda *x: tf.stack(x, 1), M, M)
case("Unpack", lambda x: tf.unstack(x, 4), M)
case("Split", lambda x: tf.split(x, 3, 1), M)
case("SplitV", lambda x: tf.split(x, [1, -1, 3], 1), M)
case("Slice", lambda x: tf.slice(x, (1, 2), (2, -1)), M)
case("StridedSlice", lambda x: (x[1:, ::-2], x[-1], x[..., None, 2:99], x[:, -3:-1]), M)
case("StridedSlice", lambda x, at: x[at], M, index(4))
case("StridedSliceGrad", lambda x: by_position("StridedSliceGrad")([6, 9], [1], [5], [1], x), M)
case("Tile", lambda x: tf.tile(x, (2, 1)), M)
case("BroadcastTo", lambda x: tf.broadcast_to(x, (2, 4, 9)), M)
case("Fill", lambda x: tf.fill((2, 3), x), V())
case("ReverseV2", lambda x: tf.reverse(x, [1]), M)
case("Pad", lambda x: tf.pad(x, [[1, 0], [2, 1]]), M)
case("PadV2", lambda x, c: by_position("PadV2")(x, [[1, 0], [2, 1]], c), M, V())
case("MirrorPad", lambda x: [tf.pad(x, [[1, 0], [2, 1]], m) for m in ("REFLECT", "SYMMETRIC")], M)
case("MatrixBandPart", lambda x: [tf.linalg.band_part(x, *b) for b in ((-1, 0), (1, 2))], M)
case("MatrixDiagV3", lambda x: [tf.linalg.diag(x, k=k) for k in (0, -2)], M)
case("MatrixDiagPartV3", lambda x: [tf.linalg.diag_part(x, k=k) for k in (0, 2, (-1, 1))], M)
case("MatrixSetDiagV3", tf.linalg.set_diag, M, V(4))
each("Select SelectV2", [flags(4, 9), M, M])
case("Range", lambda x: tf.range(2, tf.shape(x, x.dtype)[0] * 3, 3, x.dtype), M)
case("FloorDiv FloorMod Mul Prod", lambda x: divmod_of_size(x), M)
case("BroadcastArgs", lambda x: raw.BroadcastArgs(s0=sizes(x), s1=sizes(x)[1:]), M)
case("BroadcastGradientArgs", lambda x: raw.BroadcastGradientArgs(s0=sizes(x), s1=sizes(x)[1:]), M)
case("InvertPermutation", lambda x: (tf.math.invert_permutation(sizes(V(2, 0, 1), x.dtype)), x), M)
case("ConcatOffset", lambda x: raw.ConcatOffset(concat_dim=1, shape=[tf.shape(x)] * 2), M)
case("DynamicStitch", lambda *x: tf.dynamic_stitch([[0, 2], [1, 3]], x), V(2, 3), V(2, 3))

for dtype in ("int32", "int64"):
    case("GatherV2", lambda x, at: tf.gather(x, at, axis=-1), M, index(9, 2, 3, dtype=dtype))
case("GatherNd", tf.gather_nd, M, index(4, 3, 2))
case("TensorScatterAdd", tf.tensor_scatter_nd_add, M, index(4, 3, 1), V(3, 9))
case("UnsortedSegmentSum", lambda x, at: tf.math.unsorted_segment_sum(x, at, 3), M, index(3, 4))
case("OneHot", lambda at, on, off: tf.one_hot(at, 5, on, off), index(5, 7), V(), V())
case("OneHot", lambda at, on: tf.one_hot(at, 300, on, on - on), index(5, 7, dtype="uint8"), V())
each("SparseSoftmaxCrossEntropyWithLogits", [M, index(9, 4)])

case("BiasAdd", nn.bias_add, M, V(9))
case("MatMul", tf.matmul, M, V(9, 5))
case("MatMul", partial(tf.matmul, transpose_a=True, transpose_b=True), M, V(5, 4))
case("MatMul", tf.matmul, V(4, 0), V(0, 5))
each("BatchMatMul", [V(2, 4, 9), V(2, 5, 9)], adj_y=True)
each("BatchMatMulV2", [V(2, 1, 4, 9), V(3, 9, 5)])
case("BatchMatMulV3", lambda x, y: by_position("BatchMatMulV3")(x, y, x.dtype), V(2, 4, 9), V(9, 5))
for equation, *shapes in (
    ("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
    ("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
    ("...c,cd->...d", (2, 3, 4), (4, 5)),
):
    case("Einsum", lambda *x, e=equation: raw.Einsum(inputs=x, equation=e), *map(Value, shapes))

for how in (
    {"strides": [1, 2, 2, 1], "padding": "SAME"},
    {"strides": ONES, "padding": "VALID", "dilations": [1, 2, 2, 1]},
    {"strides": ONES, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 2, 0, 0]},
):
    each("Conv2D", [IMAGE, V(3, 3, 4, 2)], **how)
    each("DepthwiseConv2dNative", [IMAGE, V(3, 3, 4, 2)], **how)
each("Conv2D", [IMAGE, V(3, 3, 2, 4)], ONES, "SAME")
each("Conv3D", [V(1, 4, 4, 4, 2), V(3, 3, 3, 2, 2)], [1, 2, 1, 1, 1], "SAME")
for name, kernel in (("Conv2D", (3, 3, 4, 4)), ("DepthwiseConv2dNative", (3, 3, 4, 1))):
    to_input, to_filter = (
        by_position(f"{name}Backprop{part}", [1, 2, 2, 1], "SAME") for part in ("Input", "Filter")
    )
    case(f"{name}BackpropInput", partial(to_input, IMAGE.shape), V(*kernel), V(2, 3, 3, 4))
    case(
        f"{name}BackpropFilter",
        lambda x, dy, f=to_filter, k=kernel: f(x, k, dy),
        IMAGE,
        V(2, 3, 3, 4),
    )
WINDOW = ([1, 3, 3, 1], [1, 2, 2, 1], "SAME")
each("MaxPool AvgPool", [IMAGE], *WINDOW)
each("MaxPool AvgPool", [IMAGE], *WINDOW[:2], "VALID")


def gradient_of(function):
    """Along a direction that the second operand, which has the result's size or more, gives."""

    def gradient(x, direction):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, tf.reshape(direction[: y.shape.num_elements()], y.shape))

    return gradient


ODD = V(2, 7, 5, 3)
for window, strides, padding in [
    (2, 2, "VALID"),
    (2, 2, "SAME"),
    (3, 2, "SAME"),
    ((3, 2), 1, "VALID"),
    (2, 3, "SAME"),
]:
    pool = partial(nn.max_pool2d, ksize=window, strides=strides, padding=padding)
    case("MaxPool", pool, ODD)
    case("MaxPoolGrad", gradient_of(pool), ODD, V(210))
    ties = gradient_of(pool)
    case("MaxPoolGrad", lambda x, dy, ties=ties: ties(tf.sign(x), dy), ODD, V(210))
    kernel = (*np.broadcast_to(window, 2), 3, 2)
    image = np.linspace(-1, 1, 210, dtype="float32").reshape(ODD.shape)
    convolved = partial(nn.conv2d, image, strides=strides, padding=padding)
    case("Conv2DBackpropFilter", gradient_of(convolved), V(*kernel), V(210))
each("BiasAddGrad", [IMAGE])
case("AvgPoolGrad", partial(by_position("AvgPoolGrad", *WINDOW), IMAGE.shape), V(2, 3, 3, 4))
case(
    "FusedBatchNormV3",
    lambda *x: by_position("FusedBatchNormV3", is_training=False)(*x)[0],
    IMAGE,
    *[V(4)] * 4,
)
case("SpaceToBatchND", lambda x: tf.space_to_batch(x, [2, 2], [[1, 1], [0, 2]]), IMAGE)
case("BatchToSpaceND", lambda x: tf.batch_to_space(x, [2, 1], [[1, 0], [0, 2]]), IMAGE)
case("DepthToSpace", lambda x: nn.depth_to_space(x, 2), IMAGE)
for size in ((12, 12), (5, 11), (4, 9)):
    each("ResizeBilinear ResizeNearestNeighbor", [IMAGE], size, half_pixel_centers=True)


def sizes(x, dtype=None):
    return tf.constant(list(x.shape), dtype) if dtype else tf.shape(x, x.dtype)


def divmod_of_size(x):
    size = tf.reduce_prod(tf.shape(x, x.dtype if x.dtype.is_integer else tf.int32)) * 3
    return size // 7, size % 7, -size // 7, -size % 7


def asserted(x):
    with tf.control_dependencies([tf.group(raw.Assert(condition=x[0, 0], data=[x]), tf.no_op())]):
        return tf.identity(x)


def rows_of(x, at, row):
    rows = tf.TensorArray(x.dtype, 4, element_shape=[9]).unstack(x).write(at, row)
    fresh = tf.TensorArray(x.dtype, 4, element_shape=[9]).write(at, row)
    shape = raw.TensorListElementShape(input_handle=rows.flow, shape_type=tf.int32)
    return rows.read(3 - at), rows.stack(), fresh.stack(), shape, tf.identity(length(rows.flow))


def length(handle):
    return raw.TensorListLength(input_handle=handle)


def pushed(x):
    rows = raw.EmptyTensorList(element_shape=[9], max_num_elements=4, element_dtype=x.dtype)
    for row in (x[0], x[1]):
        rows = raw.TensorListPushBack(input_handle=rows, tensor=row)
    return raw.TensorListPopBack(input_handle=rows, element_shape=[9], element_dtype=x.dtype)[1]


case("Assert NoOp", asserted, flags(4, 9))
case(
    """TensorListFromTensor TensorListSetItem TensorListGetItem TensorListStack TensorListReserve
    TensorListLength TensorListElementShape""",
    rows_of,
    M,
    index(4),
    V(9),
)
case("EmptyTensorList TensorListPushBack TensorListPopBack", pushed, M)


def summed_lists(x):
    rows = tf.TensorArray(x.dtype, 4, element_shape=[9]).unstack(x).flow
    rows = tf.add_n([raw.Identity(input=rows), raw.ZerosLike(x=rows), rows])
    return raw.TensorListStack(input_handle=rows, element_shape=[9], element_dtype=x.dtype)


# The lists hold floats.
LIST_CASES = [(summed_lists, [M])]


def drawn(seed):
    """As whole numbers, so that every bit is compared."""
    shapes = (), (3,), (5, 7), (2, 3, 8), (4, 1, 3)
    return [tf.cast(tf.random.stateless_uniform(each, seed) * 2**23, tf.int32) for each in shapes]


case("StatelessRandomGetKeyCounter", drawn, V(2))
case("StatelessRandomUniformV2", lambda x, seed: (drawn(seed), x), M, index(1000, 2))


class Variable(Value):
    """Given to the function as a handle."""


def read(handle, dtype):
    return raw.ReadVariableOp(resource=handle, dtype=dtype)


W = Variable((4, 9))
case("ReadVariableOp", lambda v, x: (read(v, x.dtype), x), W, M)
case("VariableShape", lambda v, x: (raw.VariableShape(input=v), x), W, M)
case(
    "ResourceGather",
    lambda v, at, x: raw.ResourceGather(resource=v, indices=at, dtype=x.dtype),
    W,
    index(4, 3),
    V(),
)
each("AssignVariableOp AssignAddVariableOp AssignSubVariableOp", [W, M])
each("ResourceApplyGradientDescent", [W, V(), M])
each("ResourceApplyMomentum ResourceApplyKerasMomentum", [W, W, V(), M, V()])
case(
    "ResourceApplyAdam",
    lambda *x: by_position("ResourceApplyAdam")(*x[:3], 0.9, 0.99, 0.01, 0.9, 0.99, 1e-7, x[3]),
    *[W] * 3,
    M,
)
