"""Teaches a trained table a few more rows, through the finished head, by moving their rarest n-grams."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from shortlist_core.data.label_sets import LabelSets
from shortlist_trainer.heads import Head

EPOCHS, BATCH_SIZE, RIVALS = 3, 256, 10
MAX_STEP = 0.25
"""The furthest that a step moves a row's features, which have length 1."""
STIFFNESS = 1.0
"""A row whose n-grams are all common moves them little, since other rows rely on them."""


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
            sums = torch.from_numpy(counts[batch.numpy()] @ weights)
            steps = _steps(
                head, functional.normalize(sums), features[batch, width:], rivals[batch], goals[batch.numpy()]
            )
            moved = shares[batch.numpy()]
            ids, columns = np.unique(moved.indices, return_inverse=True)
            moved = csr_array((moved.data, columns, moved.indptr), (len(batch), len(ids)))
            weights[ids] += moved.T @ (steps * sums.norm(dim=1, keepdim=True)).numpy()
    features[:, :width] = functional.normalize(torch.from_numpy(counts @ weights))
    return features


@torch.enable_grad()
def _steps(head: Head, unit: Tensor, others: Tensor, rivals: Tensor, goals: csr_array) -> Tensor:
    """Polyak's step for each row, which would take its loss to zero, damped where that is small already."""
    labels = np.union1d(goals.indices, rivals)
    true, unit = torch.from_numpy(goals[:, labels].toarray()), unit.requires_grad_()
    values = head.trunk(torch.cat([functional.normalize(unit), others], 1))
    logits = functional.linear(values, head.output.weight[labels], head.output.bias[labels])
    if head.multilabel:
        near = true.scatter(1, torch.searchsorted(torch.from_numpy(labels), rivals), 1) > 0
        losses = (functional.binary_cross_entropy_with_logits(logits, true, reduction="none") * near).sum(1)
    else:
        losses = functional.kl_div(logits.log_softmax(1), true, reduction="none").sum(1)
    (gradients,), losses = torch.autograd.grad(losses.sum(), unit), losses.detach().clamp(min=0)
    lengths = gradients.norm(dim=1).clamp(min=1e-12)
    return -gradients * ((losses * -torch.expm1(-losses) / lengths).clamp(max=MAX_STEP) / lengths)[:, None]


def goals_of(truth: LabelSets, places: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """[inputs, labels]: each label's share of an input's weight. `places` are the rows' inputs."""
    shares = truth.weights / np.bincount(places, truth.weights)[places]
    return csr_array((shares[truth.owners].astype(np.float32), (places[truth.owners], truth.ids)), shape)
