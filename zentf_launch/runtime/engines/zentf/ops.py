"""What a function may hold if the plugin is to see it.

The plugin rewrites whole graphs, so an op can break it without having a Zen kernel: it aborts on
Conv3D. Ops such as Where are left out because their results may be empty.
"""

from ...graph.analysis import names

OPS = names("""
    Abs Add AddN AddV2 All Any ArgMax Assert AssignAddVariableOp AssignSubVariableOp
    AssignVariableOp AvgPool AvgPoolGrad BatchMatMulV2 BatchToSpaceND BiasAdd BiasAddGrad Bitcast
    BitwiseAnd BitwiseOr BroadcastArgs BroadcastGradientArgs BroadcastTo Bucketize Cast Ceil Complex
    ConcatOffset ConcatV2 Const Conv2D Conv2DBackpropFilter Conv2DBackpropInput Cos Cumsum
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput
    DivNoNan Einsum Elu EluGrad EmptyTensorList EnsureShape Equal Erf Erfc Exp ExpandDims Fill Floor
    FloorDiv FloorMod FusedBatchNormGradV3 FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual
    HSVToRGB IRFFT Identity IdentityN If Imag ImageProjectiveTransformV3 InvertPermutation IsNan
    LeakyRelu LeakyReluGrad LeftShift Less LessEqual Log Log1p LogSoftmax LogicalAnd LogicalNot
    LookupTableFindV2 MatMul MatrixBandPart MatrixInverse MatrixSolve Max MaxPool MaxPoolGrad
    Maximum Mean Min Minimum MirrorPad MirrorPadGrad Mul Neg NoOp NotEqual OneHot OnesLike Pack Pad
    PartitionedCall Placeholder Pow Prod RFFT RGBToHSV Range ReadVariableOp Real RealDiv Reciprocal
    Relu Relu6 Relu6Grad ReluGrad Reshape ResizeBilinear ResizeBilinearGrad ResourceGather ReverseV2
    RightShift Round Rsqrt RsqrtGrad ScatterNd Select SelectV2 Selu SeluGrad Shape ShapeN Sigmoid
    SigmoidGrad Sign Sin Slice Softmax SoftmaxCrossEntropyWithLogits Softplus SpaceToBatchND
    SparseSoftmaxCrossEntropyWithLogits Split SplitV Sqrt SqrtGrad Square SquaredDifference Squeeze
    StatefulPartitionedCall StatelessIf StatelessRandomGammaV3 StatelessRandomGetKeyCounter
    StatelessRandomNormalV2 StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessWhile
    StopGradient StridedSlice StridedSliceGrad Sub Sum Tan Tanh TanhGrad TensorListElementShape
    TensorListFromTensor TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack
    TensorListReserve TensorListSetItem TensorListStack Tile TopKV2 Transpose Unpack
    UnsortedSegmentSum VariableShape While ZerosLike
""")
