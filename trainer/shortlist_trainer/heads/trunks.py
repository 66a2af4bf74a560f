"""Trunks: from an encoder's features to the values that the labels' weights read."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shortlist_core.format.schema import Gate, HeadSettings

DROPOUT = 0.2
"""The features' dropout; the hidden layer gets twice as much."""
LENGTH = 16.0
"""The output's length. Label weights have length 1, so logits are cosines at this scale."""
MIN_WIDTH = 128
"""A sphere of few dimensions has no room for many labels, so short vectors are widened to this."""


class Trunk(nn.Module):
    """x + MLP(x) on standardised features, at a fixed length. With `hidden` = 0 there is no MLP."""

    mean: Tensor
    spread: Tensor

    def __init__(self, dimension: int, hidden: int, dropout: float = DROPOUT) -> None:
        super().__init__()
        self.dimension, self.hidden, self.dropout = dimension, hidden, dropout
        self.width = max(dimension, MIN_WIDTH) if hidden else dimension
        self.register_buffer("mean", torch.zeros(dimension))
        self.register_buffer("spread", torch.ones(dimension))
        if hidden:
            self.expand, self.project = nn.Linear(dimension, hidden), nn.Linear(hidden, self.width)
            self.project.weight.data.mul_(0.1)  # training starts from the encoder's own geometry

    def settings(self) -> dict[str, Any]:
        """Its part of the `HeadSettings`."""
        return {"dimension": self.dimension, "hidden": self.hidden, "dropout": self.dropout}

    @torch.no_grad()
    def standardise_like(self, features: Tensor) -> None:
        spread = features.std(0, correction=0)
        self.mean.copy_(features.mean(0))
        # A feature that hardly varies in training must not be blown up at serving time.
        self.spread.copy_(spread.clamp(min=max(0.1 * spread.mean().item(), 1e-12)))

    def forward(self, features: Tensor) -> Tensor:
        values = self._dropout((features - self.mean) / self.spread, self.dropout)
        if self.hidden:
            correction = self.project(self._dropout(functional.gelu(self.expand(values)), 2 * self.dropout))
            if self.width > self.dimension:
                values = functional.pad(values, (0, self.width - self.dimension))
            values = values + correction
        return LENGTH * functional.normalize(values)

    def _dropout(self, values: Tensor, share: float) -> Tensor:
        # Several times faster than nn.Dropout on a CPU, where that takes a third of a step.
        return values * torch.rand_like(values).ge_(share).div_(1 - share) if self.training else values


class GivenValues(Trunk):
    """In place of a trunk whose output has been computed elsewhere, as by an exported encoder."""

    def forward(self, features: Tensor) -> Tensor:
        return features


class KernelTrunk(Trunk):
    """The features at length 1, then a linear map of exp(a linear map): of their kernels with some rows."""

    def __init__(self, dimension: int, anchors: int, codes: int) -> None:
        super().__init__(dimension, hidden=0, dropout=0.0)
        self.hidden, self.width = anchors, dimension + codes
        self.expand, self.project = nn.Linear(dimension, anchors), nn.Linear(anchors, codes)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"codes": self.project.out_features}

    def forward(self, features: Tensor) -> Tensor:
        unit = functional.normalize(features)
        return LENGTH * torch.cat([unit, self.project(self.expand(unit).exp())], 1)


class JoinedTrunk(Trunk):
    """A trunk for each of two towers, side by side.

    A cascade's features have one more column, the text's commonness. Where the gate is sure, the second
    tower's values are 0 and the last value is 1, whose weights turn the biases into the first tower's own.
    """

    def __init__(self, first: Trunk, second: Trunk, gate: Gate | None = None) -> None:
        nn.Module.__init__(self)
        self.first, self.second, self.rule = first, second, gate
        self.dimension, self.width = (
            first.dimension + second.dimension,
            first.width + second.width + bool(gate),
        )
        self.boost = gate.boost if gate else 1.0
        if gate:
            self.gate = nn.Linear(first.width, gate.label_count)

    def settings(self) -> dict[str, Any]:
        sizes = {"dimension": self.dimension, "split": self.first.dimension}
        return self.second.settings() | sizes | {"gate": self.rule and self.rule._asdict()}

    def forward(self, features: Tensor) -> Tensor:
        first = self.first(features[:, : self.first.dimension])
        values = torch.cat([first, self.second(features[:, self.first.dimension : self.dimension])], 1)
        if not self.rule:
            return values
        alone = functional.pad(self.boost * first, (0, self.second.width + 1))
        alone[:, -1] = 1
        return torch.where(
            self.margins(features).amin(1, keepdim=True) >= 0, alone, functional.pad(values, (0, 1))
        )

    def margins(self, features: Tensor) -> Tensor:
        """[rows, 2]: by how much the n-grams' best score and the commonness pass the gate."""
        assert self.rule
        logits = self.gate(self.first(features[:, : self.first.dimension]))
        best = (logits.sigmoid() if self.rule.multilabel else logits.softmax(1)).amax(1)
        return torch.stack([best - self.rule.score, features[:, -1] - self.rule.commonness], 1)


def built_trunk(settings: HeadSettings) -> Trunk:
    if settings.split:
        second = built_trunk(replace(settings, dimension=settings.dimension - settings.split, split=0))
        return JoinedTrunk(Trunk(settings.split, 0), second, Gate(**settings.gate) if settings.gate else None)
    if settings.codes:
        return KernelTrunk(settings.dimension, settings.hidden, settings.codes)
    return Trunk(settings.dimension, settings.hidden, settings.dropout)
