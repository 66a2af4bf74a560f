"""The base classifiers as one linear layer, so that a step trains them all with one product."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from shortlist_trainer.heads import FlatHead
from shortlist_trainer.heads.losses import Loss, Targets


def bags(groups: np.ndarray, m: int, alpha: float) -> Tensor:
    """[rows, m]: whether each classifier sees the row. They leave out the groups in turn."""
    count = groups.max() + 1
    places = (torch.randperm(count)[groups].double() + 0.5) / count
    return (places[:, None] - torch.arange(m).double() * max(1 / m, 1 - alpha)) % 1 >= 1 - alpha


class Together(FlatHead):
    """Linear heads with one trunk. Its features end with their row's `bags`."""

    def __init__(self, heads: list[FlatHead]) -> None:
        super().__init__(heads[0].trunk, sum(head.label_count for head in heads))
        self._heads = heads
        parts = {
            name: torch.cat([head.output.get_parameter(name) for head in heads])
            for name in ("weight", "bias")
        }
        self.output.load_state_dict(parts)

    def constrain(self) -> None:
        if not (self._heads[0].multilabel or self._heads[0].renormalizes):
            super().constrain()

    def losses(self, features: Tensor, targets: Targets, loss: Loss) -> Tensor:
        m, function = len(self._heads), loss.for_sets if self._heads[0].multilabel else loss.function
        assert function is not None
        logits, seen = self.logits(features[:, :-m]).view(len(features) * m, -1), features[:, -m:]
        parts: Any = (None if part is None else part.repeat_interleave(m, 0) for part in targets)
        repeated = Targets(*parts)
        return (function(logits, repeated).view_as(seen) * seen).sum(1)

    def apart(self) -> list[FlatHead]:
        m = len(self._heads)
        parts = zip(self.output.weight.chunk(m), self.output.bias.chunk(m), strict=True)
        return [type(self._heads[0]).over(self.trunk, *part) for part in parts]
