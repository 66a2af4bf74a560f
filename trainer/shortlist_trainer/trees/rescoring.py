"""Tunes a tree that rescores: how many labels its coarse pass must keep, and its temperature."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from shortlist_core.request.options import DEFAULT_K
from shortlist_trainer.heads import TreeHead
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.calibration import best_temperature
from shortlist_trainer.heads.tree import search_rows
from shortlist_trainer.plan import MIN_COARSE_LABELS

OVERSAMPLINGS = (2, 4, 8)
MAX_DROPPED_SHARE = 0.003
"""Of the probability in the top k, which a coarse pass may drop."""
JUDGED_ROWS = 2_000


@torch.no_grad()
def choose_oversampling(head: TreeHead, values: Tensor) -> None:
    """The least that keeps nearly all of the best labels in the opened nodes; 0 if none does."""
    head.oversampling = int(head.label_count >= MIN_COARSE_LABELS)
    if not head.oversampling:
        return
    tree, form = head.ranking_tree(), replace(head.settings(), rescore=True, epsilon=1 / head.tree.sizes[-2])
    whole, *coarse = (
        search_rows(tree, values[:JUDGED_ROWS], DEFAULT_K, replace(form, oversampling=times))
        for times in (head.label_count, *OVERSAMPLINGS)
    )
    dropped = (whole.scores[(whole.ids[:, :, None] != found.ids[:, None]).all(2)].sum() for found in coarse)
    allowed = MAX_DROPPED_SHARE * whole.scores.sum()
    head.oversampling = next(
        (times for times, lost in zip(OVERSAMPLINGS, dropped, strict=True) if lost <= allowed), 0
    )


@torch.no_grad()
def calibrate_rescoring(head: TreeHead, valid: Labelled) -> None:
    """Scores are normalised over the opened labels alone, which makes them too sure."""
    if head.multilabel or not head.epsilon:
        return
    values, smoothing, applied = head.trunk(valid.features), 1 / (len(valid.features) + 2), 1.0

    def loss_at(temperature: float) -> float:
        nonlocal applied
        for parameter in head.output.parameters():
            parameter.mul_(applied / temperature)
        applied, k = temperature, min(DEFAULT_K, head.label_count)
        found = search_rows(head.ranking_tree(), values, k, head.settings(), valid.excluded)
        right = (found.ids[:, 0] == valid.labels).float().clamp(smoothing, 1 - smoothing)
        return functional.binary_cross_entropy(found.scores[:, 0].clamp(1e-7, 1 - 1e-7), right).item()

    loss_at(best_temperature(loss_at, tolerance=0.03)[0])
