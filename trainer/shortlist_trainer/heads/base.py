"""What all heads share: the trunk that stands before the labels' weights, and the interface."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from shortlist_core.data.label_sets import LabelSets
from shortlist_core.evaluation.metrics import Placings, list_lengths, summarize
from shortlist_core.format.schema import HeadSettings
from shortlist_core.limits import MAX_K
from shortlist_trainer.heads.losses import NOTHING, Loss, Targets
from shortlist_trainer.heads.trunks import DROPOUT, GivenValues, Trunk, built_trunk

SCORES_AT_A_TIME = 1 << 24
"""Scoring goes in slices of rows, so that nothing of size rows × labels is ever held."""


class Labelled(NamedTuple):
    features: Tensor  # [rows, dimension]
    labels: Any  # [rows]; or for several a row, `LabelSets`
    excluded: Tensor | None = None  # [rows, any]: what each row's history holds, padded with -1

    @classmethod
    def of(cls, features: Tensor, truth: LabelSets, excluded: Tensor | None = None) -> Self:
        return cls(features, truth if truth.multilabel else torch.from_numpy(truth.ids), excluded)

    @property
    def truth(self) -> LabelSets:
        return self.labels if isinstance(self.labels, LabelSets) else LabelSets.one_each(self.labels.numpy())

    def first(self, rows: int) -> Self:
        features, excluded = self.features[:rows], None if self.excluded is None else self.excluded[:rows]
        return self.of(features, self.truth.take(range(len(features))), excluded)

    def renumbered(self, new_ids: np.ndarray) -> Self:
        padded = torch.from_numpy(np.append(new_ids, -1))
        return self.of(
            self.features,
            self.truth.renumbered(new_ids),
            None if self.excluded is None else padded[self.excluded],
        )


def without(scores: Tensor, excluded: Tensor | None) -> Tensor:
    """scores [rows, labels], with nothing left for each row's excluded labels."""
    if excluded is None:
        return scores
    return scores.scatter_add(1, excluded.clamp(min=0), NOTHING * (excluded >= 0).to(scores.dtype))


class Head(nn.Module, ABC):
    """Scores the labels. Unless it `searches`, its scores are the softmax of `output` over `trunk`."""

    kind: ClassVar[str]
    searches: ClassVar[bool] = False
    max_list_length: ClassVar[int] = MAX_K
    """Under `coverage`."""
    multilabel: ClassVar[bool] = False
    renormalizes = False
    """Whether its softmax leaves out the labels that a row excludes."""

    def __init__(
        self, reads: int | Trunk, label_count: int, hidden: int = 512, dropout: float = DROPOUT
    ) -> None:
        """`reads` is a trunk, or the dimension of a new one."""
        super().__init__()
        self.label_count = label_count
        self.trunk = reads if isinstance(reads, Trunk) else Trunk(reads, hidden, dropout)
        self.output = nn.Linear(self.trunk.width, label_count)

    @classmethod
    def build(cls, settings: HeadSettings) -> Self:
        head = cls(built_trunk(settings), settings.label_count)
        head.renormalizes = bool(settings.renormalizes)
        return head

    def settings(self) -> HeadSettings:
        shape = HeadSettings(self.kind, label_count=self.label_count, **self.trunk.settings())
        form: dict[str, Any] = {
            "multilabel": self.multilabel or None,
            "renormalizes": self.renormalizes or None,
        }
        return replace(shape, **form)

    def on_values(self) -> Self:
        """This head, sharing its weights, for rows that have been through the trunk."""
        twin = copy.copy(self)
        twin._modules = self._modules | {"trunk": GivenValues(self.trunk.width, hidden=0)}
        return twin

    @abstractmethod
    def forward(self, features: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
        """Scores [rows, columns] for a loss, and the targets as columns of those scores."""

    @abstractmethod
    def log_probabilities(self, features: Tensor) -> Tensor:
        """[rows, labels]"""

    @abstractmethod
    def fit_temperature(
        self, features: Tensor, labels: Any, excluded: Tensor | None = None
    ) -> tuple[float, float]:
        """The temperature that suits these rows best, and their log loss at it."""

    @abstractmethod
    def apply_temperature(self, temperature: float) -> None:
        """Fold a temperature into the weights."""

    def calibrate(self, valid: Labelled) -> None:
        self.apply_temperature(self.fit_temperature(*valid)[0])

    def flat_temperature(self, valid: Labelled) -> float | None:
        """What calibrates scoring every label, for a head whose own temperature suits only its search."""
        return None

    def losses(self, features: Tensor, targets: Targets, loss: Loss) -> Tensor:
        """[rows], before their weights."""
        return loss.function(*self(features, targets))

    def constrain(self) -> None:
        """Called after each training step, to put the weights back within their bounds."""

    def slices(self, features: Tensor) -> tuple[Tensor, ...]:
        return features.split(max(1, SCORES_AT_A_TIME // self.label_count))

    def sliced(self, *parts: Tensor | None) -> Iterator[tuple[Any, ...]]:
        """The same rows of each part. The first is there."""
        return zip(*(repeat(None) if part is None else self.slices(part) for part in parts), strict=False)

    @torch.no_grad()
    def top_k(self, features: Tensor, k: int, excluded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Probabilities and label ids, each [rows, k]."""
        tops = []
        for rows, ruled_out in self.sliced(features, excluded):
            scores = self.log_probabilities(rows)
            tops.append(
                (scores if ruled_out is None else without(scores, ruled_out).log_softmax(1)).topk(
                    min(k, self.label_count)
                )
            )
        return torch.cat([top.values for top in tops]).exp(), torch.cat([top.indices for top in tops])

    def placings(self, rows: Labelled, k: int) -> Placings:
        scores, ids = self.top_k(rows.features, k, rows.excluded)
        listed = ids if rows.excluded is None else ids.where(scores > 0, -1)
        return Placings(rows.truth, rows.truth.ranks_in(listed.numpy()), scores.numpy())

    def measure(self, features: Tensor, labels: Any, excluded: Tensor | None = None) -> dict[str, float]:
        rows = Labelled(features, labels, excluded)
        return summarize({k: self.placings(rows, k) for k in list_lengths(self.searches, self.multilabel)})


class Grown(NamedTuple):
    """A head that was made from a flat one. Its label i is label order[i] of that one."""

    head: Head
    order: np.ndarray

    @classmethod
    def unchanged(cls, flat: Head) -> Self:
        return cls(flat, np.arange(flat.label_count))

    @property
    def new_ids(self) -> np.ndarray:
        return np.argsort(self.order)
