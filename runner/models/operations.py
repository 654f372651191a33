"""Arithmetic other than multiply-accumulates. These are conventions: an exponential counts as one, like an add."""

import math

from runner.models.macs import Shapes


def _each(count: int, names: str) -> dict[str, int]:
    return dict.fromkeys(names.split(), count)


VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Dropout")
CONTAINERS = ("If", "Loop", "Scan")
_PER_OUTPUT = {
    **dict.fromkeys((*VIEWS, *CONTAINERS), 0),
    **_each(0, "Shape Size Transpose Concat Split Slice Gather GatherElements GatherND Scatter ScatterElements"),
    **_each(0, "ScatterND Pad Expand Tile ConstantOfShape Range OneHot Trilu EyeLike DepthToSpace SpaceToDepth"),
    **_each(0, "ReorderInput ReorderOutput MemcpyFromHost MemcpyToHost Compress NonZero ReverseSequence"),
    **_each(0, "SequenceAt SequenceInsert SequenceEmpty SequenceConstruct SequenceLength SequenceErase"),
    **_each(0, "SplitToSequence ConcatFromSequence QLinearConcat TensorScatter"),
    **_each(1, "Add Sub Mul Div Pow Mod Neg Abs Sign Reciprocal Sqrt Exp Log Erf Floor Ceil Round Clip Cast CastLike"),
    **_each(1, "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNaN IsInf Where CumSum"),
    **_each(1, "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not BitShift BitwiseAnd BitwiseOr BitwiseXor"),
    **_each(1, "Relu LeakyRelu PRelu Elu Selu Celu ThresholdedRelu Sigmoid HardSigmoid HardSwish Softplus Softsign"),
    **_each(1, "Mish Swish Gelu FastGelu QuickGelu Resize Upsample QLinearAdd QLinearMul QLinearSigmoid"),
    **_each(1, "QLinearLeakyRelu QLinearWhere"),
    **_each(2, "BiasGelu BatchNormalization QuantizeLinear DequantizeLinear GatherBlockQuantized"),
    **_each(3, "Softmax LogSoftmax QLinearSoftmax RotaryEmbedding LpNormalization"),
    **_each(4, "DynamicQuantizeLinear RMSNormalization SimplifiedLayerNormalization"),
    **_each(5, "SkipSimplifiedLayerNormalization"),
    **_each(7, "LayerNormalization InstanceNormalization GroupNormalization GroupNorm MeanVarianceNormalization"),
    **_each(8, "SkipLayerNormalization"),
    **_each(9, "EmbedLayerNormalization"),
}
_VARIADIC = ("Sum", "Mean", "Min", "Max")
_BIAS_POSITION = {"Conv": 2, "FusedConv": 2, "ConvTranspose": 2, "Gemm": 2, "FusedGemm": 2, "QLinearConv": 8}
_BIAS_POSITION |= {"QGemm": 6, "DynamicQuantizeMatMul": 4, "MatMulIntegerToFloat": 6, "MatMulNBits": 5}


def other_operations(call: Shapes) -> int | None:
    """For an operator without MACs; None if it has no formula."""
    op = call.op
    if _PER_OUTPUT.get(op) == 0:
        return 0
    if op.startswith(("Reduce", "ArgM", "QLinearReduce")) or ("Global" in op and op.endswith("Pool")):
        return math.prod(call.inputs[0])
    if op in _PER_OUTPUT:
        each = _PER_OUTPUT[op]
    elif op in _VARIADIC:
        each = len(call.inputs) - 1
    elif op.endswith("Pool") and "kernel_shape" in call.attributes:
        each = math.prod(call.attributes["kernel_shape"])
    elif op == "LRN":
        each = 2 * call.attributes["size"] + 3
    else:
        return None
    return each * math.prod(call.outputs[0])


def beside_macs(call: Shapes) -> int:
    """What a convolution or matrix product does to each output afterwards: bias, a fused sum, an activation."""
    summed = call.op in ("Conv", "FusedConv") and 3 in call.inputs
    steps = (_BIAS_POSITION.get(call.op) in call.inputs) + summed + ("activation" in call.attributes)
    return steps * math.prod(call.outputs.get(0, [0]))
