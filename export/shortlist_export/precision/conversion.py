"""A pretrained tower's graph at a precision. Held-out rows show how large its activations get.

What they show goes into `measured`, since a later export has no rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist_core.inputs.base import Feeds, Preprocessor
from shortlist_core.runtime.onnx import Hardware
from shortlist_core.system.cpus import usable_cpus
from shortlist_export.graph.builder import FLOAT, Builder
from shortlist_export.graph.files import session_of
from shortlist_export.precision.fp16 import activations, halve
from shortlist_export.precision.int8 import Range, product_matrix, quantize
from shortlist_export.probes import probes
from shortlist_trainer.model import TrainedModel

MIN_TOKENS, ENOUGH_TOKENS = 400, 8_000
"""To measure ranges on. With fewer, new inputs would often leave them."""
JUDGED_ROWS = 24
MAX_EXTRA_ERROR = 1.2
"""Fixed scales are faster, and are taken unless their error is this many times that of a scale per token."""
PEAK_TOKENS, MAX_IMAGES = 2_000, 32
"""To measure peaks on, which fp16 then allows four times."""


def at_precision(
    graph: ir.Model, precision: str, model: TrainedModel, measured: dict[str, Any], threads: int | None
) -> ir.Model:
    if precision == "fp32":
        return graph
    if precision == "int8":
        if model.holdout:
            hardware = Hardware(threads or usable_cpus())
            ranges = _fixed_ranges(graph, model.tower.preprocessor, list(model.holdout.inputs), hardware)
            measured["ranges"] = {name: [part.tolist() for part in bounds] for name, bounds in ranges.items()}
        stored = measured.get("ranges", {}).items()
        return _quantized(graph, {name: Range(*np.array(bounds, np.float32)) for name, bounds in stored})
    measure_peaks(graph, model, measured, threads)
    halved = graph.clone()
    halve(halved.graph, measured["peaks"])
    halved.graph.sort()
    return halved


def _enough(preprocessor: Preprocessor, texts: Sequence[Any], enough: int = ENOUGH_TOKENS) -> list[Any]:
    rows, tokens = [], 0
    for value in texts:
        rows.append(preprocessor.prepare(value))
        if (tokens := tokens + len(rows[-1])) >= enough:
            break
    return rows


def measure_peaks(
    encoder: ir.Model, model: TrainedModel, measured: dict[str, Any], threads: int | None
) -> None:
    """In fp32. A CPU computes an fp16 graph in fp32 too, so its answers would show no overflow."""
    probe, preprocessor = encoder.clone(), model.tower.preprocessor
    op = Builder(probe.graph, "peaks").op
    watched = {value.name or "": value for node in list(probe.graph) for value in activations(node)}
    if watched.keys() <= measured.get("peaks", {}).keys():
        return
    inputs = model.holdout.inputs if model.holdout else probes(model, model.encoder.towers[0].preprocessor)
    rows = (
        _enough(preprocessor, inputs, PEAK_TOKENS)
        if preprocessor.free_axes
        else list(map(preprocessor.prepare, inputs[:MAX_IMAGES]))
    )
    for value in watched.values():
        probe.graph.outputs.append(peak := op.ReduceMax(op.Abs(value), keepdims=0))
        peak.dtype = FLOAT
    session = session_of(probe, Hardware(threads or usable_cpus()))
    peaks = np.max([session.run(feeds)[1:] for feeds in _batches(preprocessor, rows)], 0)
    measured["peaks"] = dict(zip(watched, peaks.tolist(), strict=True))


def _fixed_ranges(
    encoder: ir.Model, preprocessor: Preprocessor, inputs: list[Any], hardware: Hardware
) -> dict[str, Range]:
    """None, for a scale per token."""
    judged = min(JUDGED_ROWS, len(inputs) // 4)
    # Short texts are where the operators that find a token's scale take a large share of the time.
    rows = _enough(preprocessor, inputs[judged:]) if "tokens" in preprocessor.free_axes else []
    if sum(map(len, rows)) < MIN_TOKENS or not judged:
        return {}
    ranges = measure_ranges(encoder, _batches(preprocessor, rows), hardware)
    fixed, by_token = _quantized(encoder, ranges), _quantized(encoder, {})
    others = _batches(preprocessor, [preprocessor.prepare(value) for value in inputs[:judged]])
    exact, *rounded = (_features(graph, others, hardware) for graph in (encoder, fixed, by_token))
    fixed_error, token_error = (
        np.linalg.norm((output - exact) / (exact.std(0) + 1e-9)) for output in rounded
    )
    return ranges if fixed_error <= MAX_EXTRA_ERROR * token_error else {}


def measure_ranges(encoder: ir.Model, batches: list[Feeds], hardware: Hardware) -> dict[str, Range]:
    """The ranges of the activations that enter each large product, by name."""
    probe = encoder.clone()
    op = Builder(probe.graph, "ranges").op
    entering = (node.inputs[0] for node in probe.graph if product_matrix(node) is not None)
    watched = {value.name or "": value for value in entering if value is not None and value.shape}
    for value in watched.values():
        for reduce in (op.ReduceMin, op.ReduceMax):
            extreme = reduce(value, list(range(len(value.shape or ()) - 1)), keepdims=0)
            extreme.dtype = FLOAT
            probe.graph.outputs.append(extreme)
    session = session_of(probe, hardware)
    seen = list(zip(*(session.run(feeds)[1:] for feeds in batches), strict=True))
    return {
        name: Range(np.min(lows, axis=0), np.max(highs, axis=0))
        for name, lows, highs in zip(watched, seen[::2], seen[1::2], strict=True)
    }


def _quantized(encoder: ir.Model, ranges: dict[str, Range]) -> ir.Model:
    encoder = encoder.clone()
    quantize(encoder.graph, ranges)
    return encoder


def _batches(preprocessor: Preprocessor, rows: Sequence[Any]) -> list[Feeds]:
    return [preprocessor.collate([rows[i] for i in batch]) for batch in preprocessor.batches(rows)]


def _features(encoder: ir.Model, batches: list[Feeds], hardware: Hardware) -> np.ndarray:
    session = session_of(encoder, hardware)
    return np.concatenate([session.run(feeds)[0] for feeds in batches])
