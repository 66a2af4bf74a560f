"""BERT and its relatives, written out: the trace of one takes many seconds, and has 24 nodes a layer."""

from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from shortlist_export.graph.builder import FLOAT, INT64, Builder, empty_model, typed
from shortlist_trainer.towers.base import Tower

FAMILIES = ("BertModel", "RobertaModel", "XLMRobertaModel", "CamembertModel")


def is_plain_bert(tower: Tower) -> bool:
    backbone, settings = getattr(tower, "backbone", None), tower.settings
    if backbone is None or type(backbone).__name__ not in FAMILIES:
        return False
    config, pools_plainly = backbone.config, not (settings.layers or settings.unpooled_tokens)
    layers_are_plain = config.hidden_act == "gelu" and not getattr(config, "is_decoder", False)
    return layers_are_plain and pools_plainly and settings.pooling in (["mean"], ["cls"])


@torch.no_grad()
def bert_graph(tower: Any, fused: bool) -> ir.Model:
    """`fused` has seven nodes a layer, for a GPU. A CPU is faster without, and int8 needs bare products."""
    model, embeddings = empty_model(), tower.backbone.embeddings
    build, heads = Builder(model.graph, "bert"), tower.backbone.config.num_attention_heads
    op, contrib = build.op, build.contrib()
    ids, mask = (build.row_input(name, INT64, "tokens") for name in tower.preprocessor.feeds)
    if fused:  # as lengths, since padding is on the right, the mask lets the flash kernels run
        padding = op.Cast(op.ReduceSum(mask, [1], keepdims=0), to=ir.DataType.INT32)
    else:  # a bias [rows, 1, tokens, tokens], the only mask that WebGPU's MultiHeadAttention takes
        bias = op.Unsqueeze(op.Mul(op.Sub(op.Cast(mask, to=FLOAT), 1.0), 1e4), [1, 2])
        padding = op.Expand(bias, op.Concat([1, 1], op.Shape(mask, start=1), [1], axis=0))

    def product(values: ir.Value, weight: torch.Tensor) -> ir.Value:
        return op.MatMul(values, build.constant(weight.T.contiguous()))

    def dense(values: ir.Value, layer: nn.Linear) -> ir.Value:
        return op.Add(product(values, layer.weight), build.constant(layer.bias))

    def normalized(values: ir.Value, norm: nn.LayerNorm) -> ir.Value:
        return op.LayerNormalization(values, *map(build.constant, norm.parameters()), epsilon=norm.eps)

    def residual(values: ir.Value, skip: ir.Value, block: Any) -> ir.Value:
        if not fused:
            return normalized(op.Add(dense(values, block.dense), skip), block.LayerNorm)
        constants = map(build.constant, (*block.LayerNorm.parameters(), block.dense.bias))
        inputs = product(values, block.dense.weight), skip, *constants
        return typed(contrib.SkipLayerNormalization(*inputs, epsilon=block.LayerNorm.eps), skip)

    def attended(values: ir.Value, attention: Any) -> ir.Value:
        layers = attention.query, attention.key, attention.value
        if not fused:
            parts = (dense(values, layer) for layer in layers)
            return typed(contrib.MultiHeadAttention(*parts, None, None, padding, num_heads=heads), values)
        weight, bias = (torch.cat([getattr(layer, part) for layer in layers]) for part in ("weight", "bias"))
        packed = build.constant(weight.T.contiguous()), build.constant(bias)
        return typed(contrib.Attention(values, *packed, padding, num_heads=heads), values)

    def expanded(values: ir.Value, layer: nn.Linear) -> ir.Value:
        if fused:
            result = contrib.BiasGelu(product(values, layer.weight), build.constant(layer.bias))
        else:
            result = contrib.Gelu(dense(values, layer))
        return typed(result, values, layer.out_features)

    places = embeddings.position_embeddings
    first = 0 if places.padding_idx is None else places.padding_idx + 1  # RoBERTa's start after that id
    by_place = build.constant(places.weight[first:] + embeddings.token_type_embeddings.weight[0])
    words = op.Gather(build.constant(embeddings.word_embeddings.weight), ids)
    values = normalized(
        op.Add(words, op.Gather(by_place, op.CumSum(mask, 1, exclusive=1))), embeddings.LayerNorm
    )
    for layer in tower.backbone.encoder.layer:
        values = residual(attended(values, layer.attention.self), values, layer.attention.output)
        values = residual(expanded(values, layer.intermediate.dense), values, layer.output)
    if tower.settings.pooling == ["cls"]:
        pooled = op.Gather(values, 0, axis=1)
    else:
        weights = op.Unsqueeze(op.Cast(mask, to=FLOAT), [2])
        sums = (op.ReduceSum(part, [1], keepdims=0) for part in (op.Mul(values, weights), weights))
        pooled = op.Div(next(sums), op.Max(next(sums), 1.0))
    build.row_output(
        "pooled", build.unit(pooled) if tower.settings.normalize else pooled, FLOAT, tower.dimension
    )
    return model
