"""Makes a transformers model export each attention layer as ONNX Runtime's one fused operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from shortlist_trainer.towers.base import Tower

IMPLEMENTATION = "shortlist_fused"


@contextmanager
def fused_attention(encoder: Tower, sample: dict[str, Tensor]) -> Iterator[None]:
    """Switch the backbone to the fused operator, if its attention is the plain scaled dot product."""
    backbone = getattr(encoder, "backbone", None)
    if backbone is None or not hasattr(backbone, "set_attn_implementation"):
        yield
        return
    import transformers

    transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
    transformers.AttentionMaskInterface.register(IMPLEMENTATION, _mask)
    before = backbone.config._attn_implementation
    with torch.no_grad():
        expected = encoder(*sample.values())
        try:
            backbone.set_attn_implementation(IMPLEMENTATION)
            plain = torch.allclose(encoder(*sample.values()), expected, atol=1e-4, rtol=1e-3)
        except (RuntimeError, ValueError, TypeError):
            plain = False
    try:
        if not plain:
            backbone.set_attn_implementation("eager")
        yield
    finally:
        backbone.set_attn_implementation(before)


def _mask(**facts: Any) -> Tensor | None:
    """Where only padding is masked, five operators do what transformers spells in over twenty."""
    from transformers.masking_utils import bidirectional_mask_function, eager_mask

    real = facts.get("attention_mask")  # [rows, tokens]
    if real is None or facts.get("mask_function") is not bidirectional_mask_function:
        return eager_mask(**facts)
    blocked = torch.where(real, 0.0, torch.finfo(torch.float32).min)
    return blocked[:, None, None].expand(-1, 1, facts["q_length"], -1)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """query, key, value: [rows, heads, tokens, size]; mask: additive, [rows, 1, tokens, tokens]."""
    rows, heads, tokens, size = query.shape
    scale = float(options.get("scaling") or size**-0.5)
    if not torch.onnx.is_in_onnx_export():
        output = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
        return output.transpose(1, 2), None
    merged = [part.transpose(1, 2).reshape(rows, tokens, heads * size) for part in (query, key, value)]
    output = torch.onnx.ops.symbolic(
        "com.microsoft::MultiHeadAttention",
        [*merged, None, None, mask],
        {"num_heads": heads, "scale": scale},
        dtype=query.dtype,
        shape=merged[0].shape,
        version=1,
    )
    return output.view(rows, tokens, heads, size), None


def drop_idle_reshapes(graph: ir.Graph) -> None:
    """The model splits the heads and `_attention` joins them again; neither step needs to run."""
    for node in list(graph):
        if node.op_type != "Reshape" or node.outputs[0].is_graph_output():
            continue
        result, source = node.outputs[0], node.inputs[0]
        while source is not None and result.shape is not None:
            if source.shape == result.shape and not result.shape.has_unknown_dim():
                result.replace_all_uses_with(source)
                break
            producer = source.producer()
            source = producer.inputs[0] if producer and producer.op_type == "Reshape" else None
