"""A table of n-grams whose columns are the labels: a linear SVM on TF-IDF, solved in its dual."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.system.jit import compiled
from shortlist_core.system.progress import progress_bar
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.sets import SetHead
from shortlist_trainer.towers.base import Learned

FOLDS = 4
IDS_AT_A_TIME = 1_024
EPOCHS = 6
COSTS = (3.0, 1.0, 0.3, 0.1)
"""The candidates for the SVM's C. Noisy labels need a low one, and the first fold chooses."""
BIAS_VARIANCE = 0.3
LEAST_VARIANCE = 0.5
"""The prior variance of an n-gram that says nothing of a label, beside the log ratios of those that do."""
LENGTH_SCALE = 4.0
"""Above the scores, so that they keep their size when the features are normalised."""


def learn_margins(counts: csr_array, truth: LabelSets, originals: np.ndarray, table: Tensor) -> Learned:
    """Fill `table` [ids, labels + 1]. Each row gets its features by a table that did not train on its input.

    A table is right on all of its own rows, so a head could learn nothing about its mistakes from them.
    """
    rows, labels = counts.shape[0], table.shape[1] - 1
    order, first = torch.randperm(rows).numpy(), np.append(truth.ids, 0)[truth.offsets[:-1]]
    folds = np.empty(rows, np.int64)
    folds[order[first[order].argsort(kind="stable")]] = np.arange(rows) % FOLDS  # each label is spread evenly
    folds = folds[originals]
    folds = np.unique(folds, return_inverse=True)[1]  # the first is never empty
    features, fresh = torch.empty(rows, labels + 1), table.numpy()
    head = (SetHead if truth.multilabel else FlatHead).given(
        torch.eye(labels, labels + 1), torch.zeros(labels)
    )

    def embedded(chosen: np.ndarray) -> Tensor:
        return functional.normalize(torch.from_numpy(counts[chosen] @ fresh))

    with progress_bar("Learning n-gram weights, by margins", FOLDS + 1) as advance:
        held, problem = (
            np.flatnonzero(folds == 0),
            _Problem(counts, truth, np.flatnonzero(folds != 0), labels),
        )
        cost, lowest = COSTS[0], math.inf
        for tried in COSTS:
            problem.solve(tried, fresh)
            judged = Labelled.of(embedded(held), truth.take(held))
            if (loss := head.fit_temperature(*judged)[1]) >= lowest:
                break
            cost, lowest, features[held] = tried, loss, judged.features
        for fold in range(1, FOLDS + 1):  # the last holds out nothing
            advance(1)
            _Problem(counts, truth, np.flatnonzero(folds != fold), labels).solve(cost, fresh)
            held = np.flatnonzero(folds == fold)
            features[held] = embedded(held)
    # No fold can learn a label from its only row, whose features would teach a router to pass it by.
    alone = np.flatnonzero((np.diff(truth.offsets) == 1) & (truth.counts(labels)[first] == 1))
    features[alone] = embedded(alone)
    if truth.multilabel:
        head.calibrate(Labelled(features, truth))
    return Learned(features, head)


class _Problem:
    """The SVM on some of the rows."""

    def __init__(self, counts: csr_array, truth: LabelSets, rows: np.ndarray, labels: int) -> None:
        self.counts, self.truth = counts[rows], truth.take(rows)
        self.variance, self.lengths = _variance(self.counts, self.truth, labels + 1)

    def solve(self, cost: float, table: np.ndarray) -> None:
        """A text's rows add up to each label's score times its TF-IDF length, and last to that length."""
        counts, truth, table[:] = self.counts, self.truth, 0
        order = np.concatenate([torch.randperm(len(truth)).numpy() for _ in range(EPOCHS)])
        ridges = 0.5 / cost * truth.weights.mean() / truth.weights
        arrays = counts.indptr, counts.indices, counts.data, truth.offsets, truth.ids
        biases = _descend(*arrays, ridges, self.lengths, self.variance, order, table)
        scores, length = table[:, :-1], table[:, -1:]
        # Most scores are then 0, so that normalising the features hardly depends on them.
        scores += length * (biases[:-1] + truth.multilabel)
        if not truth.multilabel:
            scores -= scores.mean(1, keepdims=True)
        length *= LENGTH_SCALE


def _variance(counts: csr_array, truth: LabelSets, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The prior variance of each weight [ids, columns], and each text's TF-IDF length.

    It is idf², times how much more or less often the n-gram stands with that label than with the others.
    """
    rows, size = counts.shape
    present, squares = counts.astype(bool).astype(np.float32), counts.power(2)
    indicators = csr_array((np.ones(len(truth.ids), np.float32), truth.ids, truth.offsets), (rows, columns))
    variance, texts = (indicators.T @ present).T.toarray("C"), present.sum(0)[:, None]
    shares = (variance.sum(0) + 1) / (texts.sum() + columns)
    squared_idf = (np.log((1 + rows) / (1 + texts)) + 1) ** 2
    squared_lengths = squares @ squared_idf[:, 0] + 1e-12
    for start in range(0, size, IDS_AT_A_TIME):
        block, total, factor = (
            part[start : start + IDS_AT_A_TIME] for part in (variance, texts, squared_idf)
        )
        ratios = (1 + block / shares) / (1 + (total - block) / np.maximum(1 - shares, 1e-6))
        block[:] = factor * (np.abs(np.log(ratios)) + LEAST_VARIANCE)
    variance[:, -1:] = np.sqrt(texts)  # common n-grams tell the length of new texts too
    variance *= rows / (
        (1 / squared_lengths) @ squares @ variance + 1e-12
    )  # the mean text has length 1 for each
    return variance, np.sqrt(squared_lengths)


@compiled
def _descend(
    starts: np.ndarray,
    ids: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    ridges: np.ndarray,
    lengths: np.ndarray,
    variance: np.ndarray,
    orders: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Dual coordinate descent on each label's squared hinge loss, and on the last column's squared error."""
    columns = table.shape[1]
    duals, biases = np.zeros((len(ridges), columns), np.float32), np.zeros(columns, np.float32)
    scores, signs = np.empty(columns, np.float32), np.ones(columns, np.float32)
    for row in orders:
        ngrams, values = (
            ids[starts[row] : starts[row + 1]],
            counts[starts[row] : starts[row + 1]] / lengths[row],
        )
        scores[:], signs[:-1], ridge = biases, -1, ridges[row]
        signs[labels[offsets[row] : offsets[row + 1]]] = 1
        for place, ngram in enumerate(ngrams):
            value, weights = values[place], table[ngram]
            for column in range(columns):
                scores[column] += value * weights[column]
        for column in range(columns):
            is_label, dual, sign = column < columns - 1, duals[row, column], signs[column]
            slope = sign * scores[column] - 1 + ridge * dual
            if is_label and dual == 0 and slope >= 0:
                continue  # as for most labels of most rows
            bias_variance = BIAS_VARIANCE * is_label
            curvature = np.float32(ridge + bias_variance)
            for place, ngram in enumerate(ngrams):
                curvature += values[place] * values[place] * variance[ngram, column]
            change = max(-dual, -slope / curvature) if is_label else -slope / curvature
            duals[row, column] += change
            step = np.float32(sign * change)
            biases[column] += step * bias_variance
            for place, ngram in enumerate(ngrams):
                table[ngram, column] += step * values[place] * variance[ngram, column]
    return biases
