"""The true labels of many examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

Labels = Sequence[str] | Sequence[Sequence[str]]
"""Label names: one for each row, or a list for each."""


@dataclass(frozen=True)
class LabelSets:
    """A sparse matrix [examples, labels]: row i has ids[offsets[i] : offsets[i + 1]], and weights[i]."""

    offsets: np.ndarray
    ids: np.ndarray
    weights: np.ndarray
    multilabel: bool = False
    """Whether any number of labels may apply to an input. Otherwise each row has one."""
    grades: np.ndarray | None = None
    """For NDCG: how relevant each of `ids` was judged to be."""

    @classmethod
    def one_each(cls, ids: np.ndarray) -> Self:
        return cls(np.arange(len(ids) + 1), ids, np.ones(len(ids), np.float32))

    @classmethod
    def of(cls, labels: Labels, ids: Mapping[str, int]) -> Self:
        if all(isinstance(row, str) for row in labels):
            return cls.one_each(np.array([ids[str(name)] for name in labels], np.int64))
        numbers = np.array([ids[name] for row in labels for name in row], np.int64)
        return cls(np.cumsum([0, *map(len, labels)]), numbers, np.ones(len(labels), np.float32), True)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def owners(self) -> np.ndarray:
        """The row of each of `ids`."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def places(self, rows: Any) -> np.ndarray:
        """Where in `ids` these rows' labels are."""
        starts, sizes = (part[np.asarray(rows, int)] for part in (self.offsets, self.sizes))
        return np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)

    def take(self, rows: Any) -> Self:
        rows = np.asarray(rows, int)
        offsets = np.concatenate([[0], self.sizes[rows].cumsum()])
        return replace(self._entries(self.places(rows)), offsets=offsets, weights=self.weights[rows])

    def _entries(self, places: np.ndarray) -> Self:
        return replace(
            self, ids=self.ids[places], grades=None if self.grades is None else self.grades[places]
        )

    def renumbered(self, new_ids: np.ndarray) -> Self:
        return replace(self, ids=new_ids[self.ids])

    def only(self, kept: np.ndarray) -> Self:
        """With the ids that this mask keeps. No row goes."""
        return replace(self._entries(kept), offsets=np.concatenate([[0], kept.cumsum()])[self.offsets])

    def distinct(self) -> Self:
        """With each label once in its row, after two have become one."""
        if not self.multilabel or not len(self.ids):
            return self
        kept = np.zeros(len(self.ids), bool)
        kept[np.unique(self.owners * (self.ids.max() + 2) + self.ids, return_index=True)[1]] = True
        return self.only(kept)

    def counts(self, label_count: int) -> np.ndarray:
        """The weight of each label's rows."""
        return np.bincount(self.ids, self.weights[self.owners], label_count)

    def ranks_in(self, lists: np.ndarray) -> np.ndarray:
        """Each of `ids`' 1-based position in its row of lists [rows, k], or infinity."""
        found = lists[self.owners] == self.ids[:, None]
        return np.where(found.any(1), found.argmax(1) + 1, np.inf)

    def named(self, names: Sequence[str]) -> list[Any]:
        """As `Labels`."""
        listed = [names[label] for label in self.ids.tolist()]
        if not self.multilabel:
            return listed
        return [listed[start:end] for start, end in zip(self.offsets, self.offsets[1:], strict=False)]

    def single(self) -> np.ndarray:
        """Each row's id [examples], for code that knows only one label a row."""
        if self.multilabel:
            raise ValueError("this step takes one label a row")
        return self.ids
