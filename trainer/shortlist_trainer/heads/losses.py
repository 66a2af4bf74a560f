"""The losses. Each maps a batch of scores and its targets to one value per row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor

from shortlist_core.data.label_sets import LabelSets

NOTHING = -1e30
"""Stands for log 0. An empty logsumexp over -inf has NaN gradients; over this it has none."""


class Targets(NamedTuple):
    """Label sets have any number of positives, which lie end to end until `take` pads a batch of them."""

    positives: Tensor  # [rows, k] columns of the scores: the true label, then the pseudo-labels
    probabilities: Tensor  # [rows, k] what the ensemble gives each of them; 0 in the padding
    negatives: Tensor | None = None  # [rows, any] hard wrong labels, for a head that samples the others
    weights: Tensor | None = None  # [rows], of the loss
    true: Tensor | None = None  # [rows, k]: for label sets, which of the positives are true
    offsets: Tensor | None = None  # [rows + 1]

    @classmethod
    def plain(cls, labels: Tensor | LabelSets, weights: Tensor | None = None) -> Self:
        if isinstance(labels, Tensor):
            return cls(labels[:, None], torch.ones(len(labels), 1, device=labels.device), None, weights)
        ids, ones = torch.from_numpy(labels.ids), torch.ones(len(labels.ids))
        return cls(ids, ones, None, weights, ones.bool(), torch.from_numpy(labels.offsets))

    def take(self, rows: Tensor) -> Self:
        negatives, weights = (None if part is None else part[rows] for part in (self.negatives, self.weights))
        if self.offsets is None or self.true is None:
            return type(self)(self.positives[rows], self.probabilities[rows], negatives, weights)
        starts, ends = self.offsets[rows, None], self.offsets[rows + 1, None]
        places = starts + torch.arange(max(1, int((ends - starts).max())))
        real = places < ends
        positives, probabilities, true = (
            part[places * real] * real for part in (self.positives, self.probabilities, self.true)
        )
        return type(self)(positives, probabilities, negatives, weights, true)

    def in_first_columns(self) -> Self:
        """These targets, for scores that start with those of the positives."""
        columns = torch.arange(self.positives.shape[1], device=self.positives.device)
        return self._replace(positives=columns.expand_as(self.positives), negatives=None)


LossFunction = Callable[[Tensor, Targets], Tensor]


@dataclass(frozen=True)
class Loss:
    name: str
    function: LossFunction
    relabels: bool
    """Whether it needs pseudo-labels, and so the first two stages."""
    for_sets: LossFunction | None = None
    """Its form for several labels a row."""


def cross_entropy(scores: Tensor, targets: Targets) -> Tensor:
    return torch.nn.functional.cross_entropy(scores, targets.positives[:, 0], reduction="none")


def tklr(scores: Tensor, targets: Targets, *, weighted: bool, rank: bool) -> Tensor:
    """log(1 + Σ_neg e^s_n · Σ_pos w_p e^−s_p + e^−s_y · Σ_pseudo e^s_p), in O(labels)."""
    positive = scores.gather(1, targets.positives)  # [rows, k]
    true, pseudo = positive[:, :1], positive[:, 1:]
    negative = scores.scatter(1, targets.positives, NOTHING).logsumexp(1, keepdim=True)  # [rows, 1]
    log_weights = targets.probabilities[:, 1:].log().clamp(min=NOTHING) if weighted else 0.0
    terms = [torch.zeros_like(true), negative - true, negative - pseudo + log_weights]
    if rank:
        terms.append(pseudo - true)
    return torch.cat(terms, 1).logsumexp(1)


def binary_cross_entropy(scores: Tensor, targets: Targets) -> Tensor:
    true = torch.where(cast(Tensor, targets.true), scores.gather(1, targets.positives), 0)
    return torch.nn.functional.softplus(scores).sum(1) - true.sum(1)


def tklr_for_sets(scores: Tensor, targets: Targets, *, weighted: bool, rank: bool) -> Tensor:
    """log(1 + Σ_neg e^s_n · Σ_pos w_p e^−s_p + Σ_true e^−s_y · Σ_pseudo e^s_p), plus binary cross-entropy.

    The first fixes only the order within a row. The second anchors the scores as probabilities.
    """

    def log_sum(values: Tensor, among: Tensor) -> Tensor:
        return values.masked_fill(~among, NOTHING).logsumexp(1)

    positive, real, true = (
        scores.gather(1, targets.positives),
        targets.probabilities > 0,
        cast(Tensor, targets.true),
    )
    negative = scores.scatter_add(1, targets.positives, NOTHING * real.to(scores.dtype)).logsumexp(1)
    log_weights = targets.probabilities.log() if weighted else 0.0
    terms = [torch.zeros_like(negative), negative + log_sum(log_weights - positive, real)]
    if rank:
        terms.append(log_sum(-positive, true) + log_sum(positive, real & ~true))
    return torch.stack(terms, 1).logsumexp(1) + binary_cross_entropy(scores, targets)


def _tklr(name: str, **form: Any) -> Loss:
    return Loss(name, partial(tklr, **form), relabels=True, for_sets=partial(tklr_for_sets, **form))


LOSSES = {
    loss.name: loss
    for loss in (
        _tklr("tklr", weighted=True, rank=True),
        _tklr("tklr-paper", weighted=False, rank=True),
        _tklr("tklr-no-rank", weighted=False, rank=False),
        Loss("ce", cross_entropy, relabels=False, for_sets=binary_cross_entropy),
    )
}
