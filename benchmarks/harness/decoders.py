"""A head's decoders without an encoder in front: functions from the trunk's output to the top k."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist_core.format.schema import FEATURES
from shortlist_core.runtime.compiled.search import decoder
from shortlist_core.runtime.onnx import Hardware
from shortlist_export.decoder.decoding import append_decoder
from shortlist_export.graph.builder import FLOAT, INT64, Builder, empty_model
from shortlist_export.graph.files import session_of
from shortlist_trainer.heads import Head, TreeHead

Decoder = Callable[[np.ndarray, dict[str, np.ndarray]], Any]
"""From values [rows, width] and `query_feeds` to ids, scores and more."""


def compiled_decoder(head: TreeHead, int8: bool) -> Decoder:
    return decoder(head.search_tree(int8), head.settings())


def graph_decoder(head: Head, flat: bool = False, int8: bool = False) -> Decoder:
    model = _empty_model(head)
    model.graph.outputs.append(model.graph.inputs[0])
    append_decoder(model.graph, head, np.arange(head.label_count), flat, int8)
    session = session_of(model, Hardware(1))
    return lambda values, feeds: session.run({FEATURES: values, **feeds})


def bare_flat_decoder(head: Head, k: int) -> Decoder:
    """The fastest flat fp32 scoring that ONNX Runtime offers: no softmax over all labels, and no filters."""
    model = _empty_model(head)
    build = Builder(model.graph, "flat")
    scores, ids = build.op.TopK(build.linear(model.graph.inputs[0], head.output, "labels"), [k], _outputs=2)
    build.row_output("ids", ids, INT64, k)
    build.row_output("scores", scores, FLOAT, k)
    session = session_of(model, Hardware(1))
    return lambda values, feeds: session.run({FEATURES: values})


def _empty_model(head: Head) -> ir.Model:
    model = empty_model()
    Builder(model.graph, "input").row_input(FEATURES, FLOAT, head.trunk.width)
    return model
