"""`Ranker` against the same model in PyTorch with transformers: from raw text, on one thread."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import typer

from benchmarks.harness.models import sample, trained
from benchmarks.harness.publishing import publish_table
from benchmarks.harness.timing import batches_of, mean_time, speed_ratio, time_in_turns
from benchmarks.rivals.pytorch_model import PyTorchModel
from shortlist import Ranker
from shortlist_core.format.manifest import Manifest
from shortlist_core.format.schema import GRAPH
from shortlist_core.runtime.onnx import Hardware
from shortlist_export.encoder.tracing import IR_VERSION, OPSET
from shortlist_export.graph.builder import FLOAT, Builder
from shortlist_export.graph.files import session_of
from shortlist_export.precision.int8 import ZERO
from shortlist_trainer.plan import TEXT_ENCODER

TEXTS = 256
TIMED_TEXTS = {1: 128, 32: 256}


def products_alone(folder: Path, tokens: dict[str, int]) -> Callable[[Sequence[str]], object]:
    """The graph's int8 matrix products and nothing else, for as many tokens: the floor of its time."""
    graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="products")
    build, inputs = Builder(graph, "products"), dict[int, ir.Value]()
    for number, node in enumerate(ir.load(folder / GRAPH).graph):
        if node.op_type == "MatMulIntegerToFloat":
            weights, step, scales = (value.const_value.numpy().copy() for value in node.inputs[1:4])  # type: ignore[union-attr]
            if (width := len(weights)) not in inputs:
                inputs[width] = build.row_input(f"values{width}", ir.DataType.UINT8, width)
            product = build.contrib().MatMulIntegerToFloat(
                inputs[width], *map(build.constant, (weights, step, scales, ZERO))
            )
            build.row_output(f"product{number}", product, FLOAT, weights.shape[1])
    session = session_of(ir.Model(graph, ir_version=IR_VERSION), Hardware(1))
    values = {f"values{width}": np.full((sum(tokens.values()), width), 130, np.uint8) for width in inputs}

    def run(texts: Sequence[str]) -> object:
        count = sum(tokens[text] for text in texts)
        return session.run({name: array[:count] for name, array in values.items()})

    return run


def main(data: Path) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    rows = []
    for name in ("banking77", "onet_titles"):
        folder, texts = (
            trained(data, name, "--encoder", TEXT_ENCODER)[0],
            sample(data, name, TEXTS).inputs,
        )
        pytorch, ranker = PyTorchModel(folder), Ranker.load(folder, threads=1)
        tokens = {text: len(pytorch.tokenizer(text).input_ids) for text in texts}
        alone, precision = (
            [ranker.rank(text).scores for text in texts],
            Manifest.read(folder).export.precision,
        )
        for size, count in TIMED_TEXTS.items():
            rivals: dict[str, Callable[[Any], object]] = {
                "pytorch": pytorch.rank_many,
                "ranker": ranker.rank_many,
            }
            if has_floor := size == 1 and precision == "int8":
                rivals["floor"] = products_alone(folder, tokens)
            seconds = time_in_turns(rivals, batches_of(texts[:count], size))
            batched = [
                ranking.scores for batch in batches_of(texts, size) for ranking in ranker.rank_many(batch)
            ]
            rows.append(
                {
                    "Data set": f"{name}, {precision}",
                    "Mean tokens": f"{np.mean([tokens[text] for text in texts[:count]]):.0f}",
                    "Batch": size,
                    "PyTorch, ms": f"{1e3 * mean_time(seconds['pytorch']):.1f}",
                    "`Ranker`, ms": f"{1e3 * mean_time(seconds['ranker']):.1f}",
                    "Speed-up": speed_ratio(seconds["pytorch"], seconds["ranker"]),
                    "With only the products": speed_ratio(seconds["pytorch"], seconds["floor"])
                    if has_floor
                    else "",
                    "Widest gap to a row alone": f"{np.abs(np.subtract(batched, alone)).max():.0e}"
                    * (size > 1),
                }
            )
    publish_table("encoder-speed", rows)


if __name__ == "__main__":
    typer.run(main)
