"""A model's graphs: its encoder, and that encoder followed by each form of the decoder."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from shortlist_core.format import schema
from shortlist_export.decoder.decoding import append_decoder, append_gpu_decoder
from shortlist_export.encoder.assembly import TABLE
from shortlist_export.graph.files import save_graphs
from shortlist_trainer.heads import Head


def write_graphs(
    encoder: ir.Model, head: Head, positions: np.ndarray, precision: str, folder: Path
) -> tuple[list[str], schema.Span | None]:
    """Returns the names of the files that it wrote, and where the table of embeddings lies."""
    graphs = {schema.ENCODER_GRAPH: encoder.clone()}
    for name in (schema.GRAPH, schema.FLAT_GRAPH)[: 1 + head.searches]:
        graphs[name] = decoded = encoder.clone()
        append_decoder(decoded.graph, head, positions, name == schema.FLAT_GRAPH, precision == "int8")
        if len(decoded.graph.outputs) > len(schema.GRAPH_OUTPUTS):
            graphs[schema.FAMILIAR_GRAPHS[name]] = decoded.clone()
            while len(decoded.graph.outputs) > len(schema.GRAPH_OUTPUTS):
                decoded.graph.outputs.pop()
    if precision == "fp16":
        graphs[schema.GPU_GRAPH] = decoded = encoder.clone()
        append_gpu_decoder(decoded.graph, head, positions)
    save_graphs(graphs, folder)
    table, span = graphs[schema.ENCODER_GRAPH].graph.initializers.get(TABLE), None
    if table is not None and isinstance(stored := table.const_value, ir.ExternalTensor):
        span = schema.Span(stored.offset or 0, stored.dtype.numpy().name, list(stored.shape.numpy()))
    return [*graphs, schema.GRAPH_WEIGHTS], span
