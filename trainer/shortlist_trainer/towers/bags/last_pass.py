"""Teaches a trained table a few more rows, through the finished head, by moving their rarest n-grams."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.label_sets import LabelSets
from shortlist_trainer.heads import Head, TreeHead
from shortlist_trainer.heads.losses import LOSSES, Targets

Losses = Callable[[Tensor], Tensor]

EPOCHS, BATCH_SIZE, RIVALS = 3, 256, 10
MAX_STEP = 0.25
"""The furthest that a step moves a row's features, which have length 1."""
STIFFNESS = 1.0
"""A row whose n-grams are all common moves them little, since other rows rely on them."""
MAX_SHARE, FEW_ROWS = 0.05, 3
"""An n-gram in more of a batch's rows than both is particular to none of them, and stays."""
SCALES = (1.0, 0.5, 0.2, 0.05, 0.0)
"""The line search over a batch's step. Rows that share n-grams add up their steps, and would overshoot."""


def learn_rows(
    table: Tensor, rows_with: np.ndarray, counts: csr_array, head: Head, features: Tensor, goals: csr_array
) -> Tensor:
    """Changes `table`, and returns `features` [rows, any] as they then are. Their first columns are its own.

    `counts` is [rows, ids], and `goals` [rows, labels] holds the true probabilities.
    """
    features, width, weights = features.clone(), table.shape[1], table.numpy()
    shares = csr_array(counts.multiply(1 / (1 + rows_with[None].astype(np.float32))))
    shares = csr_array(shares.multiply(1 / (STIFFNESS + counts.multiply(shares).sum(1))[:, None]))
    rivals = head.top_k(features, RIVALS)[1]
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(features)).split(BATCH_SIZE):
            rows = batch.numpy()
            sums = torch.from_numpy(counts[rows] @ weights)
            of_features = _losses(head, rivals[batch], goals[rows])
            losses = partial(_of_sums, of_features, features[batch, width:])
            steps = _polyak_steps(losses, functional.normalize(sums)) * sums.norm(dim=1, keepdim=True)
            ids, owners = np.unique(counts[rows].indices, return_counts=True)
            ids = ids[owners <= max(FEW_ROWS, MAX_SHARE * len(rows))]
            moves = shares[rows][:, ids].T @ steps.numpy()  # [ids, width]
            shifts = torch.from_numpy(counts[rows][:, ids] @ moves)
            weights[ids] += min(SCALES, key=lambda scale: float(losses(sums + scale * shifts).sum())) * moves
    features[:, :width] = functional.normalize(torch.from_numpy(counts @ weights))
    return features


def _of_sums(losses: Losses, others: Tensor, sums: Tensor) -> Tensor:
    return losses(torch.cat([functional.normalize(sums), others], 1))


def _losses(head: Head, rivals: Tensor, goals: csr_array) -> Losses:
    """Each row's loss by its features: over the true labels and the rivals, or along a tree's paths."""
    if isinstance(head, TreeHead) and not head.rescore:
        likely = csr_array(goals >= 0.5)
        sets = LabelSets(
            likely.indptr.astype(np.int64),
            likely.indices.astype(np.int64),
            np.ones(len(rivals), np.float32),
            True,
        )
        targets = Targets.plain(sets if head.multilabel else torch.from_numpy(goals.argmax(1)).long())
        return partial(head.losses, targets=targets.take(torch.arange(len(rivals))), loss=LOSSES["ce"])
    labels = np.union1d(goals.indices, rivals)
    true = torch.from_numpy(goals[:, labels].toarray())
    weights, biases = head.output.weight[labels], head.output.bias[labels]
    near = true.scatter(1, torch.searchsorted(torch.from_numpy(labels), rivals), 1) > 0

    def losses(features: Tensor) -> Tensor:
        logits = functional.linear(head.trunk(features), weights, biases)
        if head.multilabel:
            return (functional.binary_cross_entropy_with_logits(logits, true, reduction="none") * near).sum(1)
        return functional.kl_div(logits.log_softmax(1), true, reduction="none").sum(1)

    return losses


@torch.enable_grad()
def _polyak_steps(losses_of: Losses, unit: Tensor) -> Tensor:
    """The step that would take each row's loss to zero, damped where that is small already."""
    losses = losses_of(unit.requires_grad_())
    (gradients,), losses = torch.autograd.grad(losses.sum(), unit), losses.detach().clamp(min=0)
    lengths = gradients.norm(dim=1).clamp(min=1e-12)
    return -gradients * ((losses * -torch.expm1(-losses) / lengths).clamp(max=MAX_STEP) / lengths)[:, None]


def goals_of(truth: LabelSets, places: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """[inputs, labels]: each label's share of an input's weight. `places` are the rows' inputs."""
    shares = truth.weights / np.bincount(places, truth.weights)[places]
    return csr_array((shares[truth.owners].astype(np.float32), (places[truth.owners], truth.ids)), shape)
