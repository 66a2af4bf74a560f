"""Mixed precision for GPUs: the encoder's products in fp16, and all that sums or ranks in fp32."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import onnx_ir as ir

from shortlist_export.graph.builder import FLOAT, Builder

HALF = ir.DataType.FLOAT16
PRODUCTS = {"MatMul", "Gemm", "Conv", "MultiHeadAttention", "Attention", "SkipLayerNormalization"}
FOLLOWERS = {
    "Add",
    "Relu",
    "Gelu",
    "BiasGelu",
    "FastGelu",
    "MaxPool",
    "Reshape",
    "Transpose",
    "Split",
    "Slice",
}
"""These stay in fp16 when their inputs already are, which saves converting back and forth."""
MAX_ACTIVATION = 65_504 / 4
"""The bound on the largest activation that was seen. New inputs may go further."""
ATTENTION_MASK = 5
"""Its place among MultiHeadAttention's inputs."""


def activations(node: ir.Node) -> list[ir.Value]:
    """Those that would be in fp16 if this node were."""
    inputs = node.inputs[:ATTENTION_MASK] if node.op_type in PRODUCTS else ()
    values = (*inputs, *node.outputs) if node.op_type in PRODUCTS | FOLLOWERS else ()
    return [
        value for value in values if value is not None and value.dtype == FLOAT and value.const_value is None
    ]


def halve(graph: ir.Graph, peaks: Mapping[str, float]) -> None:
    """A node stays in fp32 if one of its `activations` has too high a peak, by name."""
    wide = {
        node for node in graph if any(peaks[value.name or ""] > MAX_ACTIVATION for value in activations(node))
    }
    build = Builder(graph, "fp16")
    computed: dict[ir.Value, ir.Value] = {}  # from a result's fp32 copy to the result

    @cache
    def in_half(value: ir.Value) -> ir.Value:
        if value.const_value is not None:
            return build.constant(value.const_value.numpy().clip(-65504, 65504).astype(np.float16))
        return computed[value] if value in computed else build.op.Cast(value, to=HALF)

    for node in list(graph):
        floats = {
            i: value for i, value in enumerate(node.inputs) if value is not None and value.dtype == FLOAT
        }
        if node in wide or not _suits_half(node, list(floats.values()), computed):
            continue
        for place, value in floats.items():
            if node.op_type == "MultiHeadAttention" and place == ATTENTION_MASK:
                value = build.op.Max(value, -1e4)  # fp32's lowest number would become infinite
            node.replace_input_with(place, in_half(value))
        for result in node.outputs:
            if result.dtype == FLOAT:
                copy = build.op.Cast(result, to=FLOAT)
                result.replace_all_uses_with(copy, replace_graph_outputs=True)
                copy.producer().replace_input_with(0, result)
                copy.shape, copy.dtype, result.type = result.shape, FLOAT, ir.TensorType(HALF)
                computed[copy] = result


def _suits_half(node: ir.Node, floats: list[ir.Value], computed: dict[ir.Value, ir.Value]) -> bool:
    if not floats:
        return False
    variable = [value for value in floats if value.const_value is None]
    if node.op_type == "Gather":
        return not variable  # a table of embeddings
    return node.op_type in PRODUCTS or (
        node.op_type in FOLLOWERS and bool(variable) and set(variable) <= set(computed)
    )
