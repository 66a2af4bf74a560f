"""Heads for several labels a row: a sigmoid for each label, and for each node of a tree."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shortlist_core.data.label_sets import LabelSets
from shortlist_trainer.heads.base import Labelled
from shortlist_trainer.heads.calibration import Platt, fit_platt
from shortlist_trainer.heads.flat import FlatHead
from shortlist_trainer.heads.losses import NOTHING, Loss, LossFunction, Targets
from shortlist_trainer.heads.partial import chosen_outputs
from shortlist_trainer.heads.tree import TreeHead

CALIBRATED_LABELS = 32
"""Each row's best. The many others, which no list shows, would outvote them."""
FIRST_LENGTH = 0.25


class SetHead(FlatHead):
    multilabel = True

    @torch.no_grad()
    def start_from(self, features: Tensor, labels: Any, rows: Tensor) -> None:
        """Point each label at the mean of its rows, with its share of them as the bias."""
        self.eval()
        self.trunk.standardise_like(features)
        self.output.weight.mul_(1e-3)
        truth = labels.take(rows)
        owners, ids = rows[truth.owners], torch.from_numpy(truth.ids)
        for some, label_ids in zip(owners.split(1 << 14), ids.split(1 << 14), strict=True):
            self.output.weight.index_add_(0, label_ids, self.trunk(features[some]))
        self.output.weight.copy_(FIRST_LENGTH * functional.normalize(self.output.weight))
        self.output.bias.copy_(((ids.bincount(minlength=self.label_count) + 0.5) / (len(rows) + 1)).logit())

    def forward(self, features: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
        if targets.negatives is None:
            return self.logits(features), targets
        real = targets.probabilities > 0
        positives = targets.positives.where(real, targets.negatives[:, :1])
        # The search that found the negatives knew nothing of the positives.
        wrong = ~((targets.negatives[:, :, None] == positives[:, None]) & real[:, None]).any(2)
        scores, columns = super().forward(features, targets._replace(positives=positives))
        named = torch.cat([real, wrong], 1)
        return scores.masked_fill(
            functional.pad(~named, (0, scores.shape[1] - named.shape[1])), NOTHING
        ), columns

    def losses(self, features: Tensor, targets: Targets, loss: Loss) -> Tensor:
        return cast(LossFunction, loss.for_sets)(*self(features, targets))

    def log_probabilities(self, features: Tensor) -> Tensor:
        return functional.logsigmoid(self.logits(features))

    def fit_temperature(
        self, features: Tensor, labels: Any, excluded: Tensor | None = None
    ) -> tuple[float, float]:
        platt = self._platt(features, labels)
        return 1 / platt.scale, platt.loss

    def calibrate(self, valid: Labelled) -> None:
        _fold(self._platt(valid.features, valid.labels), self.output)

    @torch.no_grad()
    def _platt(self, features: Tensor, labels: LabelSets) -> Platt:
        features = features[: self.calibration_rows]
        truth, count = labels.take(range(len(features))), min(CALIBRATED_LABELS, self.label_count)
        tops = [self.logits(some).topk(count) for some in self.slices(features)]
        logits, ids = (torch.cat(parts) for parts in zip(*tops, strict=True))
        ranks, hits = truth.ranks_in(ids.numpy()), torch.zeros_like(logits)
        listed = np.isfinite(ranks)
        hits[truth.owners[listed], ranks[listed].astype(int) - 1] = 1
        platt, missed = fit_platt(logits.flatten(), hits.flatten()), torch.from_numpy(truth.ids[~listed])
        # Or a head that lists only what is surely wrong would have no loss.
        others = (self.trunk(features[truth.owners[~listed]]) * self.output.weight[missed]).sum(1)
        loss = functional.softplus(-platt.scale * (others + self.output.bias[missed]) - platt.shift).sum()
        return platt._replace(loss=(platt.loss + loss.item()) / len(features))


class SetTreeHead(TreeHead):
    """A node gives the probability of a true label below it, given one below its parent.

    With rescoring the labels keep their flat weights, whose probabilities need no such condition.
    """

    multilabel = True

    @staticmethod
    def log_link(logits: Tensor) -> Tensor:
        return functional.logsigmoid(logits)

    def losses(self, features: Tensor, targets: Targets, loss: Loss) -> Tensor:
        """Binary cross-entropy at the children of each node above a positive. Pseudo-labels count in part."""
        total = features.new_zeros(len(features))
        for rows, logits, goals, weights in self._families(features, targets):
            losses = functional.binary_cross_entropy_with_logits(logits, goals, weights, reduction="none")
            total = total.index_add(0, rows, losses.sum(1))
        return total

    def _families(
        self, features: Tensor, targets: Targets
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Each level's rows [families], and their logits, goals and weights [families, arity]."""
        values, real = self.trunk(features), targets.probabilities > 0
        routing, owners, labels = self.routed(values), real.nonzero()[:, 0], targets.positives[real]
        probabilities, families, rows = targets.probabilities[real], owners, torch.arange(len(features))
        parents, reached = torch.zeros_like(rows), features.new_ones(len(rows))
        for level, (children, padding) in enumerate(self._children[: self._levels]):
            inputs = values if level == self.tree.depth - 1 else routing
            logits = (
                chosen_outputs(self.layer(level), inputs[rows], children[parents])
                if level
                else self.layer(0)(inputs)
            )
            nodes = torch.from_numpy(self.tree.ancestors[level])[labels]
            places = families * logits.shape[1] + nodes - children[parents[families], 0]
            below = logits.new_zeros(logits.numel()).scatter_reduce(0, places, probabilities, "amax")
            yield (
                rows,
                logits,
                below.view_as(logits) / reached[:, None],
                reached[:, None] * (padding[parents] == 0),
            )
            kept, families = places.unique(return_inverse=True)
            rows, parents, reached = (
                rows[kept // logits.shape[1]],
                children[parents].flatten()[kept],
                below[kept],
            )

    @property
    def _levels(self) -> int:
        """Those that give a probability under their parent's."""
        return self.tree.depth - self.rescore

    def fit_temperature(
        self, features: Tensor, labels: Any, excluded: Tensor | None = None
    ) -> tuple[float, float]:
        platts = self._platts(features, labels)
        return 1 / platts[0].scale, sum(platt.loss for platt in platts) / len(features)

    def calibrate(self, valid: Labelled) -> None:
        for level, platt in enumerate(self._platts(valid.features, valid.labels)):
            _fold(platt, self.layer(level))

    @torch.no_grad()
    def _platts(self, features: Tensor, labels: LabelSets) -> list[Platt]:
        families = self._families(features, Targets.plain(labels).take(torch.arange(len(features))))
        share = 1 / self._levels  # a score is the levels' product, so they share one imagined mistake
        return [
            fit_platt(logits[weights > 0], goals[weights > 0], share)
            for _, logits, goals, weights in families
        ]


@torch.no_grad()
def _fold(platt: Platt, layer: nn.Linear) -> None:
    layer.weight.mul_(platt.scale)
    layer.bias.mul_(platt.scale).add_(platt.shift)
