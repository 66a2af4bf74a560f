"""Scores every label of a flat head, with the arguments and results of the tree's `search`."""

import numpy as np

from shortlist_core.jit import compiled
from shortlist_core.search.intrinsics import as_operand
from shortlist_core.search.kernels import best_labels, log_softmax, score_rows
from shortlist_core.search.layout import Layer


@compiled
def score_all(
    layer: Layer,
    features: np.ndarray,
    k: np.ndarray,
    epsilon: np.ndarray,
    allow: np.ndarray,
    deny: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, None]:
    rows, everything = len(features), np.arange(len(layer.biases))
    ids, scores = np.full((rows, k.max()), -1, np.int64), np.zeros((rows, k.max()), np.float32)
    logits = np.empty(len(everything), np.float32)
    for row in range(rows):
        score_rows(layer, 0, as_operand(features[row], layer.weights), logits)
        log_softmax(logits, np.float32(0))
        allowed, denied = allow[row][allow[row] >= 0], deny[row][deny[row] >= 0]
        scored = (allowed, logits[allowed]) if len(allowed) else (everything, logits)
        labels, values = best_labels(scored, k[row, 0], denied)
        for i in range(len(labels)):
            ids[row, i], scores[row, i] = labels[i], np.exp(values[i])
    return ids, scores, np.ones((rows, 1), np.bool_), None
