"""The whole encoder as a graph: the towers, the head's trunk, and the familiarity."""

from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist_core.format.compiled import NgramBag
from shortlist_core.format.schema import ESCALATED, FAMILIARITY, FEATURES
from shortlist_export.graph.builder import BOOL, FLOAT, INT64, Builder, empty_model, typed
from shortlist_trainer.heads.trunks import LENGTH, JoinedTrunk, KernelTrunk, Trunk
from shortlist_trainer.model import TrainedModel
from shortlist_trainer.towers.base import Tower

TABLE = "table"
"""The name of the embeddings, which the compiled engine reads too."""


def assembled(model: TrainedModel, pretrained: ir.Model | None, bag: NgramBag | None) -> ir.Model:
    """Its outputs are what the labels' weights read, then the familiarity and the escalations, if any."""
    encoder = pretrained.clone() if pretrained else empty_model()
    graph, first, known, trunk = encoder.graph, model.encoder.towers[0], model.familiarity, model.head.trunk
    build, features, later = Builder(graph, "trunk"), list(graph.outputs), list(graph.inputs)
    graph.outputs.clear()
    graph.inputs.clear()
    op, commonness, sure = build.op, None, None
    if bag is not None:
        summed, ids = _bag_features(build, first, bag)
        features.insert(0, summed)
        if known.counts is not None:
            sums = op.ReduceSum(
                op.Gather(build.constant(known.counts.astype(np.float32)), ids), [1], keepdims=0
            )
            commonness = op.Div(op.Gather(sums, [0], axis=1), op.Add(op.Gather(sums, [1], axis=1), 1.0))
    elif not pretrained:
        features.append(build.row_input(first.preprocessor.feeds[0], FLOAT, first.dimension))
    graph.inputs.extend(later)

    if isinstance(trunk, JoinedTrunk):
        values, sure = _joined(build, trunk, features, commonness)
    else:
        values = _through(
            build, trunk, op.Concat(*features, axis=1) if features[1:] else features[0], "trunk"
        )
    build.row_output(FEATURES, values, FLOAT, trunk.width)
    if known.steps is not None:
        likeness = commonness if known.prototypes is None else _nearness(build, known, features[-1])
        likeness = likeness if sure is None else op.Where(sure, commonness, likeness)
        starts, slopes = map(build.constant, known.steps)
        steps = op.Min(op.Relu(op.Mul(op.Sub(likeness, starts), slopes)), 1.0)
        build.row_output(FAMILIARITY, op.ReduceMean(steps, [1]), FLOAT, 1)
        if sure is not None:
            build.row_output(ESCALATED, op.Not(sure), BOOL, 1)
    return encoder


def _bag_features(build: Builder, tower: Tower, bag: NgramBag) -> tuple[ir.Value, ir.Value]:
    op, preprocessor = build.op, tower.preprocessor
    width = preprocessor.free_axes[0] if preprocessor.free_axes else preprocessor.settings.max_items
    ids = build.row_input(preprocessor.feeds[0], INT64, width)
    factors = op.Gather(build.constant(bag.scales), ids)
    for name in preprocessor.feeds[1:]:
        factors = op.Mul(factors, build.row_input(name, FLOAT, width))
    if (recency := getattr(tower, "recency", None)) is not None:
        factors = op.Mul(factors, build.constant(recency))
    vectors = op.Gather(build.constant(bag.table, TABLE), ids)  # [rows, ids, dimension]
    vectors = vectors if bag.table.dtype == np.float32 else op.Cast(vectors, to=FLOAT)
    return build.unit(op.Squeeze(op.MatMul(op.Unsqueeze(factors, [1]), vectors), [1])), ids


def _through(build: Builder, trunk: Trunk, features: ir.Value, name: str) -> ir.Value:
    op = build.op
    if isinstance(trunk, KernelTrunk):
        unit = build.unit(features)
        codes = build.linear(
            op.Exp(build.linear(unit, trunk.expand, f"{name}.expand")), trunk.project, f"{name}.project"
        )
        return op.Mul(op.Concat(unit, codes, axis=1), LENGTH)
    values = op.Div(op.Sub(features, build.constant(trunk.mean)), build.constant(trunk.spread))
    if trunk.hidden:
        hidden = build.linear(values, trunk.expand, f"{name}.expand")
        correction = build.linear(
            typed(build.contrib().Gelu(hidden), hidden), trunk.project, f"{name}.project"
        )
        values = op.Add(_padded(build, values, trunk.width - trunk.dimension), correction)
    return op.Mul(build.unit(values), LENGTH)


def _joined(
    build: Builder, trunk: JoinedTrunk, features: list[ir.Value], commonness: Any
) -> tuple[ir.Value, Any]:
    """Also whether the gate is sure [rows, 1]. A graph runs both towers on every row."""
    op, first = build.op, _through(build, trunk.first, features[0], "first")
    values = op.Concat(first, _through(build, trunk.second, features[1], "second"), axis=1)
    if not (rule := trunk.rule):
        return values, None
    logits = build.linear(first, trunk.gate, "gate")
    best = op.ReduceMax(op.Sigmoid(logits) if rule.multilabel else op.Softmax(logits), [1])
    sure = op.And(op.GreaterOrEqual(best, rule.score), op.GreaterOrEqual(commonness, rule.commonness))
    alone = _padded(build, op.Mul(first, rule.boost), trunk.second.width)
    return op.Concat(op.Where(sure, alone, values), op.Cast(sure, to=FLOAT), axis=1), sure


def _padded(build: Builder, values: ir.Value, zeros: int) -> ir.Value:
    return build.op.Pad(values, [0, 0, 0, zeros]) if zeros else values


def _nearness(build: Builder, known: Any, features: ir.Value) -> ir.Value:
    op, prototypes = build.op, known.prototypes
    points = op.Div(op.Sub(features, build.constant(known.mean)), build.constant(known.spread))
    products = op.Gemm(
        points, build.constant(2 * prototypes), build.constant(-(prototypes**2).sum(1)), transB=1
    )
    squares = op.ReduceSum(op.Mul(points, points), [1])
    return op.Div(op.Sub(op.ReduceMax(products, [1]), squares), float(len(known.mean)))
