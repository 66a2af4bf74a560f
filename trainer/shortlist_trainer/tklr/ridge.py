"""A head in closed form, for labels with few examples or none: kernel ridge beside the nearest centroid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.examples import Examples
from shortlist_core.format.schema import Figures, TrainingRecord
from shortlist_core.system.progress import silenced
from shortlist_trainer.dataset.split import judgeable_rows, split_rows
from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.base import SCORES_AT_A_TIME, Labelled
from shortlist_trainer.heads.calibration import fit_temperature
from shortlist_trainer.heads.trunks import LENGTH, JoinedTrunk, KernelTrunk, Trunk
from shortlist_trainer.plan import MAX_KERNEL_ROWS, MIN_JUDGED_ROWS, default_holdout, head_plan
from shortlist_trainer.runs.config import TrainConfig
from shortlist_trainer.tklr.stages import Part, Stages

METHOD = "ridge"
BLUR = 0.8
FRAGMENTS, FRAGMENT_REACH = 4_500, 20
GAMMA, RIDGE = 3.0, 0.3
CENTROID_WEIGHT = 1.0
NGRAM_WEIGHTS = (0.0, 0.15, 0.3)
"""The n-grams' weight beside the pretrained tower's cosine. Without examples, the middle one."""
MAX_CODES = 512
"""Up to so many labels have a value each for their ridge score. More share random ones."""
UNCALIBRATED_SCALE = 20.0


class Solved(NamedTuple):
    head: FlatHead
    figures: Figures
    """The leave-one-out figures. Without them, the scores are not calibrated."""
    judged: np.ndarray
    left_out: Tensor
    """[judged rows, labels]: the calibrated logits of each, had it not been among the rows."""
    uses_ngrams: bool


class _Trial(NamedTuple):
    rows: Tensor
    ngram_weight: float
    duals: Tensor | None
    left_out: Tensor  # [judged rows, labels]: the scores of each, had it not been among the rows


@torch.no_grad()
def solve(towers: list[Tensor], examples: Examples, optional: np.ndarray, may_drop_ngrams: bool) -> Solved:
    """`towers` are each one's features. The `optional` rows, of labels' names, are kept if they help."""
    units, truth = [functional.normalize(features) for features in towers], examples.targets
    labels, count = torch.from_numpy(truth.ids), len(examples.catalog)
    masses = torch.from_numpy(truth.weights / truth.weights.mean()).sqrt()
    candidates = judgeable_rows(examples)
    judged = torch.from_numpy(np.random.default_rng(0).permutation(candidates)[: SCORES_AT_A_TIME // count])
    kernels = len(labels) <= MAX_KERNEL_ROWS and examples.described < len(labels)

    def centroids(features: Tensor, rows: Tensor) -> Tensor:
        return torch.zeros(count, features.shape[1]).index_add_(
            0, labels[rows], (features * masses[:, None])[rows]
        )

    def trial(rows: Tensor, ngram_weight: float) -> _Trial:
        scores, duals, true = torch.zeros(len(judged), count), None, labels[judged, None]
        for features, weight in zip(units[::-1], (1, ngram_weight), strict=False):
            sums, tested = centroids(features, rows), features[judged]
            rest = functional.normalize(sums[true[:, 0]] - tested * masses[judged, None], eps=1e-4)
            cosines = (tested @ functional.normalize(sums).T).scatter_(
                1, true, (tested * rest).sum(1, keepdim=True)
            )
            scores += CENTROID_WEIGHT * weight * cosines
        if kernels:
            kernel = (GAMMA * (units[-1][rows] @ units[-1][rows].T - 1)).exp_()
            kernel.addmm_(units[0][rows], units[0][rows].T, alpha=ngram_weight).diagonal().add_(
                RIDGE / masses[rows]
            )
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            duals = torch.zeros(count, len(rows)).index_add_(0, labels[rows], inverse).T
            places = torch.searchsorted(rows, judged)
            scores += functional.one_hot(true[:, 0], count) - duals[places] / inverse.diagonal()[places, None]
        return _Trial(rows, ngram_weight, duals, scores)

    def loss(candidate: _Trial) -> float:
        return fit_temperature(UNCALIBRATED_SCALE * candidate.left_out, labels[judged])[1]

    joined, enough = len(units) > 1, len(judged) >= MIN_JUDGED_ROWS
    best = trial(torch.arange(len(labels)), NGRAM_WEIGHTS[1] * joined)
    if enough and optional.any():
        best = min(best, trial(torch.from_numpy(np.flatnonzero(~optional)), best.ngram_weight), key=loss)
    for weight in NGRAM_WEIGHTS[::-2] if enough and joined else ():
        if weight or may_drop_ngrams:
            best, before = min(best, trial(best.rows, weight), key=loss), best
            if best is not before:
                break
    weights = [CENTROID_WEIGHT * functional.normalize(centroids(features, best.rows)) for features in units]
    trunk = Trunk(units[-1].shape[1], hidden=0, dropout=0.0)
    if best.duals is not None:
        trunk, codes = _kernel_trunk(units[-1][best.rows], best.duals)
        weights[-1] = torch.cat([weights[-1], codes], 1)
    if best.ngram_weight:
        ridge = 0 if best.duals is None else best.duals.T @ units[0][best.rows]
        trunk = JoinedTrunk(Trunk(units[0].shape[1], hidden=0), trunk)
        weights = [torch.cat([best.ngram_weight * (weights[0] + ridge), weights[-1]], 1)]
    head = FlatHead.over(trunk, weights[-1] * (UNCALIBRATED_SCALE / LENGTH), torch.zeros(count))
    left_out, figures = UNCALIBRATED_SCALE * best.left_out[: None if enough else 0], {}
    if enough:
        head.apply_temperature(temperature := fit_temperature(left_out, labels[judged])[0])
        left_out /= temperature
        figures = GivenLogits(count).measure(left_out, labels[judged])
    return Solved(head, figures, judged[: len(left_out)].numpy(), left_out, bool(best.ngram_weight))


class GivenLogits(FlatHead):
    """A head for rows whose features are their logits, as those of leave-one-out are."""

    def __init__(self, label_count: int) -> None:
        super().__init__(1, label_count, hidden=0)

    def log_probabilities(self, features: Tensor) -> Tensor:
        return features.log_softmax(1)


def blends(head: FlatHead, train: Labelled, fragments: Tensor) -> tuple[Labelled, Labelled]:
    """Made-up rows to train and to tune a tree on, with labels drawn from the head's scores.

    Half are blends of two rows. The others are the features of `fragments`, which are as vague as queries.
    """

    def drawn(features: Tensor) -> Labelled:
        first, second = train.features[torch.randint(len(train.features), (2, len(features)))]
        scores, ids = head.top_k(
            features := torch.cat([features, first + BLUR * torch.rand(len(first), 1) * second]), 50
        )
        return Labelled(features, ids.gather(1, scores.multinomial(1))[:, 0])

    more, valid = map(drawn, fragments.split(2 * len(fragments) // 3))
    return Labelled(torch.cat([train.features, more.features]), torch.cat([train.labels, more.labels])), valid


def fragments_of(texts: Sequence[str], generator: np.random.Generator) -> list[str]:
    """A few words of each of some texts."""
    chosen = (texts[row].split()[:FRAGMENT_REACH] for row in generator.integers(len(texts), size=FRAGMENTS))
    return [" ".join(generator.permutation(words)[: generator.integers(1, 5)]) for words in chosen]


def record(solved: Solved, train: Labelled, rows: int, options: TrainConfig) -> TrainingRecord:
    """With the baseline that every run reports: cross-entropy, on a held-out part of the rows."""
    figures, baseline, count = {}, {}, solved.head.label_count
    if solved.figures:
        truth, options = train.truth, replace(options, loss="ce", epochs=5)
        parts = split_rows(truth, max(MIN_JUDGED_ROWS, default_holdout(len(truth))), options.seed)
        fitted, held = (Labelled.of(train.features[part], truth.take(part)) for part in parts)
        stages = Stages([Part(fitted, held, count, head_plan(options, len(parts[0]), count, False))], options)
        with silenced():
            figures, baseline = {METHOD: solved.figures}, stages.classifiers(stages.plain)[0].measure(*held)
    unused = 0, 0, 0.0, 0.0, 0.0
    return TrainingRecord(
        METHOD, options.k, 0, 1.0, options.seed, rows, *unused, figures, baseline, no_holdout=True
    )


def _kernel_trunk(anchors: Tensor, duals: Tensor) -> tuple[Trunk, Tensor]:
    """Also the labels' codes, whose product with the trunk's last values is the ridge score."""
    count = duals.shape[1]
    codes = torch.eye(count) if count <= MAX_CODES else functional.normalize(torch.randn(count, MAX_CODES))
    trunk = KernelTrunk(anchors.shape[1], len(anchors), codes.shape[1])
    trunk.expand.load_state_dict({"weight": GAMMA * anchors, "bias": torch.full((len(anchors),), -GAMMA)})
    trunk.project.load_state_dict({"weight": (duals @ codes).T, "bias": torch.zeros(codes.shape[1])})
    return trunk, codes
