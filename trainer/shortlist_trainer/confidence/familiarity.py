"""Familiarity: the share of held-out inputs that look less like the training data than an input does."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from shortlist_trainer.heads import Head
from shortlist_trainer.heads.trunks import JoinedTrunk
from shortlist_trainer.towers.base import Encoder, Tower

PROTOTYPES = 256
MIN_MEMBERS = 3
"""A prototype of fewer rows would give them away."""
SAMPLE_ROWS = 10_000
ROUNDS = 4
STEPS = 100
MIN_ROWS = 10
"""Held out, to measure on."""
TIES = 1e-4
"""Relatively. An input that ties with held-out ones is as familiar as the best of them."""


class Familiarity(NamedTuple):
    """An input's likeness is its commonness by `counts`, or minus its distance to the nearest prototype.

    A cascade has both: what the n-grams answer is more familiar than all that they pass on.
    """

    counts: np.ndarray | None = None  # [ids, 2], as `Lexicon.counts`
    mean: np.ndarray | None = None  # [dimension]
    spread: np.ndarray | None = None  # [dimension]
    prototypes: np.ndarray | None = None  # [prototypes, dimension], standardised
    steps: np.ndarray | None = None  # [2, steps], as `Lexicon.steps`

    @classmethod
    def around(cls, features: Tensor) -> Self:
        """With prototypes of the training rows' features, by k-means."""
        sample = features[
            torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:SAMPLE_ROWS]
        ]
        mean, spread = sample.mean(0), sample.std(0, correction=0)
        spread = spread.clamp(min=max(0.1 * spread.mean().item(), 1e-12))
        points = (sample - mean) / spread
        centres = points[: min(PROTOTYPES, 1 + len(points) // (MIN_MEMBERS + 1))]
        for _ in range(ROUNDS):
            nearest = torch.cdist(points, centres).argmin(1)
            sizes = nearest.bincount(minlength=len(centres))[:, None]
            centres = (torch.zeros_like(centres).index_add_(0, nearest, points) / sizes).where(
                sizes > 0, centres
            )
        shared = sizes[:, 0] >= min(MIN_MEMBERS, int(sizes.max()))
        return cls(None, mean.numpy(), spread.numpy(), centres[shared].numpy())

    def commonness(self, tower: Tower, inputs: Sequence[Any]) -> np.ndarray:
        assert self.counts is not None
        bags = (tower.ids(tower.preprocessor.prepare(value)) for value in inputs)
        sums = np.array([self.counts[ids].sum(0) for ids in bags]).reshape(-1, 2)
        return (sums[:, 0] / (1 + sums[:, 1])).astype(np.float32)

    def features(self, encoder: Encoder, head: Head, embedded: Tensor, inputs: Sequence[Any]) -> Tensor:
        """What `head` reads: for a cascade, the commonness too."""
        if not getattr(head.trunk, "rule", None):
            return embedded
        return torch.cat([embedded, torch.from_numpy(self.commonness(encoder.towers[0], inputs))[:, None]], 1)

    def padded(self, tower: Tower) -> Self:
        """A copy for a table that has gained ids, which are not common."""
        if self.counts is None:
            return self
        rows = len(tower.get_parameter("table.weight"))
        return self._replace(counts=np.pad(self.counts, [(0, rows - len(self.counts)), (0, 0)]))

    def nearness(self, features: Tensor) -> np.ndarray:
        """Minus the mean square by which a feature differs from that of the nearest prototype."""
        parts: Any = self.mean, self.spread, self.prototypes
        mean, spread, prototypes = map(torch.tensor, parts)
        return -(torch.cdist((features - mean) / spread, prototypes).amin(1) ** 2 / len(mean)).numpy()

    def calibrated(self, likeness: np.ndarray) -> Self:
        """A copy calibrated on the likeness of held-out inputs, if there are enough."""
        if len(likeness) < MIN_ROWS:
            return self
        edges = np.quantile(likeness.astype(np.float64), np.linspace(0, 1, min(STEPS, len(likeness)) + 1))
        slack = TIES * np.maximum(np.abs(edges[1:]), 1)
        widths = np.maximum(np.diff(edges), slack)
        return self._replace(steps=np.array([edges[1:] - slack - widths, 1 / widths], np.float32))


@torch.no_grad()
def measured(
    encoder: Encoder, head: Head, known: Familiarity, train: Tensor, held: Tensor, inputs: Sequence[Any]
) -> Familiarity:
    """`known` has the counts, if any. `train` and `held` are features, and `inputs` those of the latter."""
    first, last = encoder.towers[0], encoder.towers[-1]
    if last.learns:
        return known.calibrated(known.commonness(first, inputs))
    dense, gate = (
        slice(encoder.dimension - last.dimension, encoder.dimension),
        getattr(head.trunk, "rule", None),
    )
    found = Familiarity.around(train[:, dense])._replace(counts=known.counts if gate else None)
    likeness = found.nearness(held[:, dense])
    if gate:
        sure = (cast(JoinedTrunk, head.trunk).margins(held).amin(1) >= 0).numpy()
        likeness = np.where(sure, held[:, -1].numpy(), likeness)
    return found.calibrated(likeness)
