"""What we know of how TensorFlow's ops behave on a GPU, by name."""

from validator.savedmodel.ops import names

UNARY = names("""
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Floor Invert IsFinite
    IsInf IsNan Lgamma Log Log1p Neg Reciprocal Relu Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Square Tan Tanh
""")
BINARY = names("""
    Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual
    LeftShift Less LessEqual Maximum Minimum Mul MulNoNan NextAfter NotEqual Polygamma Pow RealDiv RightShift
    SquaredDifference Sub TruncateDiv Xdivy Xlog1py Xlogy Zeta
""")
ELEMENTWISE = UNARY | BINARY
"""Their GPU kernels may be compiled at first use. Which are, and for which dtypes, varies by release."""

LIBDEVICE_MATHS = names("""
    Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Lgamma Log Log1p LogSoftmax
    Pow Rsqrt Selu Sigmoid Sin Sinh Softmax Softplus Sqrt Tan Tanh
""")
"""XLA turns these into calls of libdevice's routines."""

SHAPES = names("Shape ShapeN Size Rank")

HOST_ARITHMETIC = names("""
    Add AddV2 ConcatV2 ExpandDims Fill FloorDiv FloorMod Identity Maximum Minimum Mul Pack Range Reshape Slice
    Squeeze StridedSlice Sub Unpack
""")
"""On int32 these are computed by the CPU, even when they are placed on a GPU."""

SIZED_BY_SHAPES = ELEMENTWISE | SHAPES | names("""
    AddN All Any ArgMax ArgMin Assert AvgPool AvgPool3D BatchMatMul BatchMatMulV2 BatchMatMulV3 BiasAdd
    Bitcast Cast CheckNumerics ClipByValue Complex ComplexAbs ConcatV2 Const Conv Conv2D Conv3D CudnnRNN
    CudnnRNNV2 CudnnRNNV3 Cumprod Cumsum DepthToSpace DepthwiseConv2dNative Einsum EnsureShape ExpandDims
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Gather GatherNd GatherV2 Identity IdentityN Imag
    LeakyRelu LogicalAnd LogicalNot LogicalOr LogSoftmax LRN MatMul MatrixBandPart Max MaxPool MaxPool3D Mean
    Min NoOp OnesLike Pack Placeholder PlaceholderWithDefault Prod ReadVariableOp Real Relu6 Reshape
    ResourceGather ReverseV2 Select SelectV2 Softmax SpaceToDepth Split Squeeze StopGradient Sum Transpose
    Unpack VarHandleOp VariableV2 XlaCallModule XlaDynamicUpdateSlice ZerosLike
    Assign AssignVariableOp HashTableV2 InitializeTableFromTextFileV2 LookupTableFindV2 LookupTableImportV2
    DisableCopyOnRead PartitionedCall RestoreV2 StatefulPartitionedCall VarIsInitializedOp
""")  # fmt: skip
"""No value in an input can make their outputs larger."""

SIZING_INPUTS = {
    "BatchToSpaceND": (1, 2),
    "BroadcastTo": (1,),
    "Conv2DBackpropInput": (0,),
    "Conv3DBackpropInputV2": (0,),
    "Fill": (0,),
    "MirrorPad": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "PadV2": (1,),
    "RandomStandardNormal": (0,),
    "RandomUniform": (0,),
    "Range": (0, 1, 2),
    "ResizeBicubic": (1,),
    "ResizeBilinear": (1,),
    "ResizeNearestNeighbor": (1,),
    "Slice": (1, 2),
    "SpaceToBatchND": (1, 2),
    "SplitV": (1,),
    "StridedSlice": (1, 2, 3),
    "Tile": (1,),
    "TopKV2": (1,),
}
"""The values in these inputs, and in no others, decide the size of the output."""
