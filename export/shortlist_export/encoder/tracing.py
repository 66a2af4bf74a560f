"""Traces a pretrained tower into a graph whose one output is its features."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.rewriter import RewriteRule, RewriteRuleSet
from onnxscript.rewriter.ort_fusions.gelu import gelu_rules

from shortlist_core.errors import ModelError
from shortlist_export.encoder.attention import drop_idle_reshapes, fused_attention
from shortlist_export.graph.builder import IR_VERSION, OPSET, ROWS
from shortlist_trainer.towers.base import Tower


def trace_tower(tower: Tower) -> ir.Model:
    # Three rows, because tracing takes a dimension of 0 or 1 for a constant.
    sample = tower.eval().tensors([tower.preprocessor.prepare(tower.preprocessor.example())] * 3)
    try:
        with _quiet(), fused_attention(tower, sample), torch.no_grad():
            program = torch.onnx.export(
                tower,
                tuple(sample.values()),
                input_names=list(sample),
                output_names=["pooled"],
                dynamic_shapes=[dict(enumerate((ROWS, *tower.preprocessor.free_axes))) for _ in sample],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ModelError(
            f"the encoder {tower.settings.name!r} cannot be exported to ONNX: {cause}"
        ) from error
    assert program is not None
    model = program.model
    model.ir_version = IR_VERSION
    drop_idle_reshapes(model.graph)
    fuse_gelu(model)
    RemoveUnusedNodesPass()(model)
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals; the parity check is what tells right from wrong."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def fuse_gelu(model: ir.Model) -> None:
    RewriteRuleSet([RewriteRule(_spelled_out, _fused), *gelu_rules.rules]).apply_to_model(model)


def _spelled_out(op: Any, x: ir.Value) -> ir.Value:
    return op.Mul(x, op.Mul(0.5, op.Add(op.Erf(op.Div(x, math.sqrt(2))), 1.0)))


def _fused(op: Any, x: ir.Value) -> ir.Value:
    return op.Gelu(x, _domain="com.microsoft")
