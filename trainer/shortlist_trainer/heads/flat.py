"""A head that scores every label."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from shortlist_trainer.heads.base import Head, without
from shortlist_trainer.heads.calibration import fit_temperature, summarised
from shortlist_trainer.heads.losses import NOTHING, Targets
from shortlist_trainer.heads.partial import chosen_outputs
from shortlist_trainer.heads.trunks import Trunk

RANDOM_NEGATIVES = 256
LOWEST_LOGIT = -100.0
"""The logit of an excluded label in calibration, which takes a mean of the logits."""
CALIBRATION_SCORES = 1 << 28
"""With many labels, calibration reads only enough rows to make this many scores."""


class FlatHead(Head):
    kind = "flat"

    @classmethod
    def given(cls, weights: Tensor, biases: Tensor, centre: Tensor | None = None) -> Self:
        """A linear head with the label weights that an encoder has learned."""
        head = cls(weights.shape[1], len(weights), hidden=0, dropout=0.0).eval()
        head.output.load_state_dict({"weight": weights, "bias": biases})
        if centre is not None:
            head.trunk.mean.copy_(centre)
        return head

    @classmethod
    def over(cls, trunk: Trunk, weights: Tensor, biases: Tensor) -> Self:
        head = cls(trunk, len(weights)).eval().requires_grad_(False)
        head.output.load_state_dict({"weight": weights, "bias": biases})
        return head

    @torch.no_grad()
    def start_from(self, features: Tensor, labels: Any, rows: Tensor) -> None:
        """Put each label at the mean of its `rows`, so that rare labels need no training to be found."""
        self.eval()
        self.trunk.standardise_like(features)
        self.output.bias.zero_()
        self.output.weight.mul_(1e-3)  # a label without rows keeps a random direction
        for some in rows.split(1 << 14):
            self.output.weight.index_add_(0, labels[some], self.trunk(features[some]))
        self.constrain()

    @torch.no_grad()
    def constrain(self) -> None:
        if not (self.multilabel or self.renormalizes):  # there a label's length is how sure it can be
            self.output.weight.div_(self.output.weight.norm(dim=1, keepdim=True).clamp_(min=1e-12))

    def logits(self, features: Tensor) -> Tensor:
        return self.output(self.trunk(features))

    def forward(self, features: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
        if targets.negatives is None:
            return self.logits(features), targets
        values, named = self.trunk(features), torch.cat([targets.positives, targets.negatives], 1)
        scores = [chosen_outputs(self.output, values, named), self._random_negatives(values, named)]
        return torch.cat(scores, 1), targets.in_first_columns()

    def _random_negatives(self, values: Tensor, named: Tensor) -> Tensor:
        """Scores of one random draw of labels, raised so that they stand for all that a row does not name."""
        drawn = torch.randperm(self.label_count, device=values.device)[:RANDOM_NEGATIVES]
        weights = functional.embedding(drawn, self.output.weight, sparse=values.is_cpu)
        columns = torch.full((self.label_count,), len(drawn), device=values.device)
        columns[drawn] = torch.arange(len(drawn), device=values.device)
        offsets = values.new_full((len(values), len(drawn) + 1), math.log(self.label_count / len(drawn)))
        offsets.scatter_(1, columns[named], NOTHING)
        return functional.linear(values, weights, self.output.bias[drawn]) + offsets[:, :-1]

    def log_probabilities(self, features: Tensor) -> Tensor:
        return self.logits(features).log_softmax(1)

    @property
    def calibration_rows(self) -> int:
        """How many are worth scoring against all labels."""
        return max(1_000, CALIBRATION_SCORES // self.label_count)

    @torch.no_grad()
    def fit_temperature(
        self, features: Tensor, labels: Any, excluded: Tensor | None = None
    ) -> tuple[float, float]:
        rows = self.calibration_rows
        if excluded is not None:  # a repeat would have an infinite loss
            excluded = excluded[:rows].where(excluded[:rows] != labels[:rows, None], -1)
        slices = self.sliced(features[:rows], labels[:rows], excluded)
        parts = [
            summarised(
                without(self.logits(some), ruled_out).clamp(min=LOWEST_LOGIT)
                if ruled_out is not None
                else self.logits(some),
                true,
            )
            for some, true, ruled_out in slices
        ]
        return fit_temperature(*map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def apply_temperature(self, temperature: float) -> None:
        self.output.weight.div_(temperature)
        self.output.bias.div_(temperature)
