"""Which operators have a CUDA kernel at opset 18, and for which types.

The facts are from docs/OperatorKernels.md of microsoft/onnxruntime at commit 008eeb96. Only the four types
that our graphs use are listed. An operator's type is that of its first input, and for Where of its second.
"""

from onnx_ir import DataType

BOOL, INT64, FLOAT, HALF = DataType.BOOL, DataType.INT64, DataType.FLOAT, DataType.FLOAT16

_OPERATORS = {
    (BOOL, INT64, FLOAT, HALF): (
        "Cast Concat Equal Expand Flatten Gather GatherElements GatherND Identity NonZero Reshape "
        "ScatterElements ScatterND Shape Size Slice Split Squeeze Transpose Trilu Unsqueeze"
    ),
    (INT64, FLOAT, HALF): (
        "Abs Add Clip CumSum Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Pow ReduceMax "
        "ReduceMin ReduceSum Sub Tile TopK Where"
    ),
    (FLOAT, HALF): (
        "ArgMax AveragePool BatchNormalization Ceil Conv Cos Erf Exp Floor Gemm GlobalAveragePool "
        "LayerNormalization Log LogSoftmax MatMul MaxPool Reciprocal ReduceL2 ReduceMean Relu Resize "
        "HardSigmoid Sigmoid Sin Softmax Softplus Sqrt Tanh "
        "com.microsoft.Attention com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu "
        "com.microsoft.MultiHeadAttention com.microsoft.SkipLayerNormalization"
    ),
    (BOOL, FLOAT, HALF): "Pad",
    (INT64, FLOAT): "Range",
    (INT64,): "ConstantOfShape",
    (BOOL,): "And If Not Or Xor",
}
_TYPES = {name: types for types, names in _OPERATORS.items() for name in names.split()}


def has_cuda_kernel(node):
    if node.op_type == "Constant":  # it becomes a weight when the graph loads
        return True
    typed_by = node.inputs[1 if node.op_type == "Where" else 0]
    return typed_by.dtype in _TYPES.get(f"{node.domain}.{node.op_type}".lstrip("."), ())
