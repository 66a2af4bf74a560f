"""Appends a head's scoring, the filters and the top-k to an encoder's graph."""

from typing import cast

import numpy as np
import onnx_ir as ir

from shortlist_export.decoder.selection import (
    Answer,
    Request,
    best_of_all,
    only_allowed,
    widest,
    without_denied,
)
from shortlist_export.decoder.tree_search import TreeGraph
from shortlist_export.graph.builder import BOOL, FLOAT, INT64, Builder
from shortlist_trainer.heads import Head, TreeHead
from shortlist_trainer.heads.losses import NOTHING

ANSWER_TYPES = [INT64, FLOAT, BOOL]
MAX_FLAT_ON_GPU = 500_000
BEAM = 128


def append_decoder(
    graph: ir.Graph, head: Head, positions: np.ndarray, flat: bool = False, int8: bool = False
) -> None:
    """`positions` are the labels' in the head, by id.

    With `flat`, a tree too scores every label. With `int8`, its search has int8 weights.
    """
    build, (features, *extras) = Builder(graph, "decoder"), _taken_outputs(graph)
    request = Request.declare(build, features, positions)
    width = widest(build, request.k, [head.label_count])
    if isinstance(head, TreeHead) and not flat:
        answer = _search_or_score(build, head, request, width, int8)
    else:
        answer = _score_all(build, head, request, width)
    answer.declare(build, request.k, positions)
    graph.outputs.extend(extras)


def append_gpu_decoder(graph: ir.Graph, head: Head, positions: np.ndarray) -> None:
    """No shape depends on a value, and nothing branches, so that the host never waits for the device."""
    build, (features, *extras) = Builder(graph, "decoder", branchless=True), _taken_outputs(graph)
    request = Request.declare(build, features, positions, on_gpu=True)
    width = build.op.Shape(request.epsilon, start=1)
    if beam := beam_width(head):
        answer = TreeGraph(build, cast(TreeHead, head), request).beam(beam, width)
    else:
        answer = _score_all(build, head, request, width, half=True)
    answer.declare(build, request.k, positions)
    graph.outputs.extend(extras)


def beam_width(head: Head) -> int | None:
    if isinstance(head, TreeHead) and head.label_count > MAX_FLAT_ON_GPU:
        return min(BEAM, head.tree.sizes[-2])
    return None


def _taken_outputs(graph: ir.Graph) -> list[ir.Value]:
    outputs = list(graph.outputs)
    graph.outputs.clear()
    return outputs


def _score_all(build: Builder, head: Head, request: Request, width: ir.Value, half: bool = False) -> Answer:
    if isinstance(head, TreeHead) and not head.rescore:
        return best_of_all(build, TreeGraph(build, head, request).all_probabilities(), request, width)
    if half:
        op, weights = build.op, build.constant(head.output.weight.half())
        products = op.Gemm(op.Cast(request.features, to=ir.DataType.FLOAT16), weights, transB=1)
        logits = op.Add(op.Cast(products, to=FLOAT), build.constant(head.output.bias))
    else:
        logits = build.linear(request.features, head.output, "labels")
    if head.multilabel:  # ONNX Runtime's own Sigmoid rounds small probabilities, and so loses their order
        return best_of_all(
            build, build.op.Reciprocal(build.op.Add(build.op.Exp(build.op.Neg(logits)), 1.0)), request, width
        )
    if head.renormalizes:
        logits = without_denied(build, logits, request, NOTHING)
    if isinstance(head, TreeHead):  # rescoring normalises over the labels that a search would score
        (logits,) = build.choose(
            request.has_allow,
            lambda: [only_allowed(build, logits, request, NOTHING)],
            lambda: [logits],
            [FLOAT],
        )
    return best_of_all(build, build.op.Softmax(logits), request, width)


def _search_or_score(build: Builder, head: TreeHead, request: Request, width: ir.Value, int8: bool) -> Answer:
    """Rows with an allow list, and under rescoring those with ε = 0, have every label scored."""
    op = build.op
    scored = request.has_allow
    if head.rescore:
        scored = op.Or(scored, op.LessOrEqual(request.epsilon, 0.0))
    # They go through the search as well, at its narrowest, so that its shapes keep all rows.
    searched = request._replace(epsilon=op.Where(scored, 1.0, request.epsilon))
    found = TreeGraph(build, head, searched, int8).search(width)

    def merged() -> list[ir.Value]:
        op = build.op
        rows = op.Reshape(op.NonZero(op.Reshape(scored, [-1])), [-1])
        answer = _score_all(build, head, Request(*(op.Gather(part, rows) for part in request)), width)
        places = op.Unsqueeze(rows, [1])
        return [
            op.ScatterND(found.ids, places, answer.ids),
            op.ScatterND(found.scores, places, answer.scores),
            op.Or(found.exact, scored),
        ]

    return Answer(*build.choose(scored, merged, lambda: found, ANSWER_TYPES))
