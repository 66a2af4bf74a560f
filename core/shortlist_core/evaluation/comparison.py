"""Two models on the same rows: each figure's difference with a paired interval, and a gate on one of them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.errors import InputError
from shortlist_core.evaluation import metrics
from shortlist_core.evaluation.by_label import label_weights
from shortlist_core.evaluation.metrics import Interval, Ratio, Z
from shortlist_core.evaluation.outcomes import DEFAULT_THRESHOLD, Outcomes
from shortlist_core.request.checks import fraction
from shortlist_core.request.options import DEFAULT_K

LEVEL = 0.025
"""How often the gate fails a model that is as good: the 95% interval's share on one side."""
LABELS_SHOWN = 5
_MEANS = list(metrics.row_scores(np.ones(1)))
FIGURES = (
    *_MEANS,
    *(f"macro_{name}" for name in (*_MEANS, "f1")),
    *("ece", "micro_f1", "psp5", "head_recall5", "tail_recall5"),
)


class Shares(NamedTuple):
    """A figure as a weighted mean over the rows. One that is no such mean is linearised, to stand as one."""

    values: np.ndarray
    weights: np.ndarray


def shares(outcomes: Outcomes, threshold: float | None, ratios: Mapping[str, Ratio]) -> dict[str, Shares]:
    """The rows' shares of each figure of `evaluate`, and of `ratios`. `threshold` is the model's."""
    truth, weights = outcomes.truth, outcomes.truth.weights.astype(np.float64)
    scores = metrics.scores_by_row(outcomes.lists)
    found = {name: Shares(values, weights) for name, values in scores.items()}
    ratios = {"ece": _calibration_gaps(outcomes.at(DEFAULT_K)), **ratios}
    if truth.multilabel:
        kept = outcomes.scores.astype(np.float64) >= (threshold or DEFAULT_THRESHOLD)
        ratios["micro_f1"] = Ratio(2 * (kept & outcomes.hits).sum(1), kept.sum(1) + truth.sizes)
    else:
        evenly = metrics.macro_weights(truth.ids, weights)
        found |= {f"macro_{name}": Shares(values, evenly) for name, values in scores.items()}
        found["macro_f1"] = Shares(_macro_f1_values(outcomes, weights), weights)
    for name, ratio in ratios.items():
        value, scale = ratio.value(weights), metrics.mean(ratio.wholes, weights) or 1
        found[name] = Shares(value + (ratio.parts - value * ratio.wholes) / scale, weights)
    return found


def _calibration_gaps(outcomes: Outcomes) -> Ratio:
    """ECE sums each judged score's excess, with the sign of its bin's."""
    (confidence, correct, weights), rows = outcomes.calibration(), outcomes.judged_places[0]
    bins, excess = metrics.bin_numbers(confidence), confidence - correct
    signed = np.sign(np.bincount(bins, weights * excess))[bins] * excess
    return Ratio(*(np.bincount(rows, values, len(outcomes.truth)) for values in (signed, None)))


def _macro_f1_values(outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
    """A row moves the F1 of its true label, and that of its answer."""
    true, first = outcomes.truth.ids, outcomes.first_ids
    parts, wholes = metrics.f1_by_label(true, first, weights)
    costs = np.append(parts / wholes**2, 0)
    slopes = 2 * (true == first) / wholes[true] - costs[true] - costs[first]
    return np.mean(parts / wholes) + slopes * weights.sum() / len(wholes)


def paired_interval(differences: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Interval:
    """The weighted, adjusted Wald interval of the mean difference, where a group's rows are one draw.

    It adds a row that is won and one that is lost, so that a few rows that all agree prove nothing.
    """
    known = ~np.isnan(differences)
    if not known.any():
        return -1.0, 1.0
    masses, sums = (np.bincount(groups[known], values[known]) for values in (weights, weights * differences))
    unit = masses @ masses / masses.sum()  # with it the masses add up to Kish's effective count
    masses, sums = np.append(masses / unit, [1, 1]), np.append(sums / unit, [1, -1])
    centre, estimate = sums.sum() / masses.sum(), metrics.mean(differences, weights)
    half = Z * math.sqrt(((sums - centre * masses) ** 2).sum()) / masses.sum()
    return float(np.clip(centre - half, -1, estimate)), float(np.clip(centre + half, estimate, 1))


@dataclass(frozen=True)
class Gate:
    """Fails a model whose whole interval for `metric` is worse than the other's by more than `margin`."""

    metric: str
    margin: float = 0.0

    def __post_init__(self) -> None:
        fraction("--margin", self.margin)
        self.check_among(FIGURES)

    def check_among(self, names: Collection[str]) -> None:
        if self.metric not in names:
            raise InputError(
                f"--metric {self.metric!r:.40} is not a figure here; choose from {', '.join(names)}"
            )

    def losses(self, interval: Interval) -> Interval:
        """The least and the most that the model may have lost."""
        return interval if self.metric == "ece" else (-interval[1], -interval[0])

    def fails(self, interval: Interval) -> bool:
        return self.losses(interval)[0] > self.margin


def differences(ours: Mapping[str, Shares], theirs: Mapping[str, Shares], keys: np.ndarray) -> dict[str, Any]:
    """Ours minus theirs. Rows with equal `keys` have one input, so they are not independent."""
    groups, found = np.unique(keys, return_inverse=True)[1], {}
    for name, (values, weights) in ours.items():
        gaps = values - theirs[name].values
        found[name] = {
            "against": metrics.mean(*theirs[name]),
            "difference": metrics.mean(gaps, weights),
            "interval": paired_interval(gaps, weights, groups),
        }
    return found


def moved_labels(ours: Outcomes, theirs: Outcomes, metric: str) -> dict[str, Any]:
    """Those that gained and lost the most rows, in lists as long as `metric` reads."""
    k = DEFAULT_K if metric in ("ece", "micro_f1") else metrics.depth_of(metric)
    weights, rows = label_weights(ours), np.bincount(ours.truth.ids, minlength=len(ours.names))
    found, before = label_weights(ours, k), label_weights(theirs, k)

    def leading(gains: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "label": ours.names[label],
                "rows": int(rows[label]),
                "found": float(found[label] / weights[label]),
                "against": float(before[label] / weights[label]),
            }
            for label in np.argsort(-gains, kind="stable")[:LABELS_SHOWN]
            if gains[label] > 1e-9 * weights[label]
        ]

    return {"k": k, "gained": leading(found - before), "lost": leading(before - found)}
