"""How good ranked lists are. Training, `evaluate` and the benchmarks all count with this code."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.request.options import DEFAULT_K

KS = (1, 3, 5, 7, 10)
"""The lengths of the lists that figures are reported for."""
DEPTH = max(KS)
SET_DEPTH = 100
"""A label set is what passes a threshold in a list of this length."""
PROPENSITY_A, PROPENSITY_B = 0.55, 1.5
"""The usual values, of Jain, Prabhu and Varma (2016)."""
CALIBRATION_BINS = 15
Z = 1.959964
"""Intervals hold the true value 95% of the time."""

Interval = tuple[float, float]


class Bins(NamedTuple):
    """The occupied bins of the first label's score, from low to high."""

    rows: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def true_ranks(ranked: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's 1-based position of its true label, or infinity. ranked: [rows, k]; truth: [rows]."""
    hits = ranked == truth[:, None]
    return np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, np.inf)


@dataclass(frozen=True)
class Placings:
    """Where the true labels stand in ranked lists."""

    truth: LabelSets
    ranks: np.ndarray
    """The 1-based position of each of `truth.ids`, or infinity."""
    scores: np.ndarray
    """[rows, length]: of the listed labels, then 0."""

    @cached_property
    def hits(self) -> np.ndarray:
        """[rows, length]: whether the label in that place is true."""
        hits, listed = np.zeros(self.scores.shape, bool), self.ranks <= self.scores.shape[1]
        hits[self.truth.owners[listed], self.ranks[listed].astype(int) - 1] = True
        return hits

    @property
    def first_ranks(self) -> np.ndarray:
        """[rows]: of the best true label."""
        return _first(self.ranks, self.truth)

    @property
    def judged_places(self) -> tuple[np.ndarray, ...]:
        """The rows and places whose scores calibration judges: the first, or of sets five."""
        depth = DEFAULT_K if self.truth.multilabel else 1
        return np.nonzero((self.scores[:, :depth] > 0) | (np.arange(self.scores.shape[1])[:depth] == 0))

    def calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those scores, whether each is right, and its weight."""
        rows, places = self.judged_places
        return self.scores[rows, places].astype(np.float64), self.hits[rows, places], self.truth.weights[rows]


Lists = Mapping[int, Placings]
"""Placings by the k that was asked for. They may differ, as a search opens fewer nodes for a shorter list."""


def at_least(lists: Lists, k: int) -> Placings:
    return lists[min(length for length in lists if length >= k)]


def row_scores(ranks: np.ndarray, truth: LabelSets | None = None) -> dict[str, np.ndarray]:
    """Each row's score, from 0 to 1, in every figure that is a mean over rows.

    Without `truth`, a row has one rank. A row without a true label has no recall, NDCG or MRR: NaN.
    """
    truth = LabelSets.one_each(np.zeros(len(ranks), int)) if truth is None else truth
    undefined = np.where(truth.sizes > 0, 0, np.nan)
    found = {k: np.bincount(truth.owners, ranks <= k, len(truth)) for k in KS}
    first, grades = _first(ranks, truth), np.ones(len(ranks)) if truth.grades is None else truth.grades
    ideal = 1 + np.arange(len(ranks)) - truth.offsets[truth.owners]
    best_first = grades[np.lexsort((-grades, truth.owners))]

    def ndcg(k: int) -> np.ndarray:
        found_gain, most = (
            np.bincount(truth.owners, values * (places <= k) / np.log2(places + 1.0), len(truth))
            for values, places in ((grades, ranks), (best_first, ideal))
        )
        return found_gain / (most + undefined)

    return {
        **{f"top{k}": (first <= k).astype(np.float64) for k in (1, 3, 5, 7)},
        **{f"ndcg{k}": ndcg(k) for k in (3, 5, 7, 10)},
        **{f"precision{k}": found[k] / k for k in (1, 3, 5)},
        **{f"recall{k}": found[k] / (truth.sizes + undefined) for k in (5, 10)},
        "mrr": (first <= DEPTH) / first + undefined,
    }


def scores_by_row(lists: Lists) -> dict[str, np.ndarray]:
    """`row_scores`, each from the list of its own k."""
    by_length = {k: row_scores(placings.ranks, placings.truth) for k, placings in lists.items()}
    lengths = {name: depth_of(name) for name in by_length[max(lists)]}
    return {name: by_length[min(n for n in lists if n >= k)][name] for name, k in lengths.items()}


def depth_of(figure: str) -> int:
    """How many labels of a list it reads, as far as its name tells."""
    return int(re.sub(r"\D", "", figure) or DEPTH)


def _first(ranks: np.ndarray, truth: LabelSets) -> np.ndarray:
    np.minimum.at(first := np.full(len(truth), np.inf), truth.owners, ranks)
    return first


def mean(values: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean of the values that are not NaN, or 0 if all are."""
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=weights[known].astype(np.float64))) if known.any() else 0.0


def recall_at(placings: Placings, k: int) -> float:
    """With one label a row, this is top-k accuracy."""
    truth = placings.truth
    found = np.bincount(truth.owners, placings.ranks <= k, len(truth))
    return mean(found / np.where(truth.sizes > 0, truth.sizes, np.nan), truth.weights)


class Ratio(NamedTuple):
    """A figure that is one weighted sum, divided by another."""

    parts: np.ndarray
    wholes: np.ndarray

    def value(self, weights: np.ndarray) -> float:
        whole = self.wholes @ weights.astype(np.float64)
        return float(self.parts @ weights.astype(np.float64) / whole) if whole else 0.0


def by_examples(placings: Placings, has_examples: np.ndarray) -> dict[str, float]:
    """Recall at 10 of the true labels that had training rows, and of the others, where there are such."""
    truth = placings.truth
    groups = {"with": has_examples[truth.ids], "without": ~has_examples[truth.ids]}
    found, weights = (placings.ranks <= DEPTH).astype(float), truth.weights[truth.owners]
    shown = groups.items() if groups["without"].any() else ()
    return {f"recall10_{name}_examples": mean(found[own], weights[own]) for name, own in shown if own.any()}


def propensity_gains(placings: Placings, counts: np.ndarray, total: float, k: int = 5) -> Ratio:
    """What each row's list gains, and the most that it could. Each label was on `counts` of `total` rows."""
    truth, scale = placings.truth, max(0.0, math.log(total) - 1) * (PROPENSITY_B + 1) ** PROPENSITY_A
    gains = 1 + scale * (counts[truth.ids] + PROPENSITY_B) ** -PROPENSITY_A
    places = np.arange(len(gains)) - truth.offsets[truth.owners]
    best = gains[np.lexsort((-gains, truth.owners))] * (places < k)
    return Ratio(
        *(np.bincount(truth.owners, values, len(truth)) for values in (gains * (placings.ranks <= k), best))
    )


def propensity_scored_precision(placings: Placings, counts: np.ndarray, total: float, k: int = 5) -> float:
    """PSP@k, as a share of the best possible."""
    return propensity_gains(placings, counts, total, k).value(placings.truth.weights)


def f1_curve(placings: Placings) -> tuple[np.ndarray, np.ndarray]:
    """The listed scores, descending, and the micro-F1 of keeping each and all above it."""
    rows, places = np.nonzero(placings.scores)
    order = np.argsort(-placings.scores[rows, places], kind="stable")
    rows, places, truth = rows[order], places[order], placings.truth
    weights = truth.weights.astype(np.float64)
    right = (weights[rows] * placings.hits[rows, places]).cumsum()
    return placings.scores[rows, places], 2 * right / (weights[rows].cumsum() + weights @ truth.sizes)


def micro_f1(placings: Placings, threshold: float | None) -> dict[str, float]:
    """Micro-F1 of the labels that score at least `threshold`. None takes the best one, to two digits."""
    scores, values = f1_curve(placings)

    def at(lowest: float) -> float:
        kept = np.searchsorted(-scores.astype(np.float64), -lowest, side="right")
        return float(values[kept - 1]) if kept else 0.0

    if threshold is None:  # a plateau's middle holds better on new rows than its highest bump
        grid = np.arange(1, 100) / 100
        threshold = float(grid[np.convolve(list(map(at, grid)), np.bartlett(13), "same").argmax()])
    return {"micro_f1": at(threshold), "threshold": threshold}


def top_k_accuracy(ranks: np.ndarray, k: int) -> float:
    return float(np.mean(ranks <= k))


def reliability(confidence: np.ndarray, correct: np.ndarray, weights: np.ndarray | float = 1.0) -> Bins:
    bins = bin_numbers(confidence)
    rows, *sums = (np.bincount(bins, weights * part) for part in (np.ones(len(bins)), confidence, correct))
    return Bins(rows, sums[0] / rows, sums[1] / rows)


def calibration_error(
    confidence: np.ndarray, correct: np.ndarray, weights: np.ndarray | float = 1.0
) -> float:
    """The mean gap between a score and how often its label is right, over equal-width bins."""
    bins = reliability(confidence, correct, weights)
    return float(np.average(np.abs(bins.confidence - bins.accuracy), weights=bins.rows))


def summarize(lists: Lists, threshold: float | None = None) -> dict[str, float]:
    usual = at_least(lists, DEFAULT_K)
    figures = {
        "rows": len(usual.truth),
        **{name: mean(values, usual.truth.weights) for name, values in scores_by_row(lists).items()},
        "ece": calibration_error(*usual.calibration()),
    }
    return figures | (micro_f1(lists[max(lists)], threshold) if usual.truth.multilabel else {})


def list_lengths(searches: bool, multilabel: bool) -> list[int]:
    """The k that `summarize` needs lists for."""
    lengths = [*KS, *[SET_DEPTH] * multilabel]
    return lengths if searches else lengths[-1:]


def macro_weights(truth: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Weights for the rows under which every label counts the same. truth: [rows] of label numbers."""
    return (1 if weights is None else weights) / np.bincount(truth, weights)[truth]


def macro_f1(truth: np.ndarray, first: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.mean(np.divide(*f1_by_label(truth, first, weights))))


def f1_by_label(truth: np.ndarray, first: np.ndarray, weights: np.ndarray | None = None) -> Ratio:
    """The first answers' F1 for each of the true labels, which are numbered from 0 with no gap."""
    rows = np.bincount(truth, weights)
    right = np.bincount(truth, (truth == first) * (1 if weights is None else weights))
    return Ratio(2 * right, rows + np.bincount(first, weights, len(rows))[: len(rows)])


def mean_interval(scores: np.ndarray, weights: np.ndarray | None = None) -> Interval:
    """Wilson's interval for a mean of values from 0 to 1, with Kish's effective count under weights."""
    known = ~np.isnan(scores)
    if not known.any():
        return 0.0, 1.0
    scores, weights = scores[known], np.ones(known.sum()) if weights is None else weights[known].astype(float)
    centre = mean(scores, weights)
    return wilson(centre, mean((scores - centre) ** 2, weights), weights.sum() ** 2 / (weights**2).sum())


def wilson(mean: float, variance: float, rows: float) -> Interval:
    """Unlike mean ± error, it stays honest when the rows are few, or all right."""
    shift = Z**2 / (2 * rows)
    centre, half = mean + shift, math.sqrt(Z**2 * variance / rows + shift**2)
    low, high = (centre - half) / (1 + 2 * shift), (centre + half) / (1 + 2 * shift)
    return float(np.clip(low, 0, mean)), float(np.clip(high, mean, 1))


def calibration_interval(
    confidence: np.ndarray, correct: np.ndarray, weights: np.ndarray | float = 1.0
) -> Interval:
    """Noise alone opens a gap in every bin, so the lower end also allows for the most that it adds."""
    bins = bin_numbers(confidence)
    shares = weights / np.sum(weights * np.ones(len(bins)))
    variances = np.bincount(bins, (shares * (confidence - correct)) ** 2)  # of each bin's term
    error, bias = Z * math.sqrt(variances.sum()), math.sqrt(2 / math.pi) * float(np.sqrt(variances).sum())
    estimate = calibration_error(confidence, correct, weights)
    return max(0.0, estimate - bias - error), min(1.0, estimate + error)


def bin_numbers(confidence: np.ndarray) -> np.ndarray:
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    return np.unique(bins, return_inverse=True)[1]
