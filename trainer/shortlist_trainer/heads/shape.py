"""The shape of a label tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Tree:
    """Level 0 holds the root's children, and the last level the labels.

    Within a level, siblings are neighbours and follow their parents' order. A short branch is carried
    down by only children, whose probability is 1, so every label sits on the last level.
    """

    child_counts: list[np.ndarray]
    """The number of children of each node on the level above, level by level."""

    @classmethod
    def from_paths(cls, paths: Sequence[tuple[Any, ...]]) -> tuple[Self, np.ndarray]:
        """The tree in which label i sits under the groups paths[i], and the labels in the tree's order."""
        depth = max(1, *map(len, paths))
        order = sorted(range(len(paths)), key=paths.__getitem__)
        # starts[level, i]: the i-th label in order is the first under its ancestor on the level above.
        starts = np.ones((depth + 2, len(paths)), bool)
        for level in range(depth + 1):
            groups = [paths[label][:level] for label in order]
            starts[level, 1:] = [a != b for a, b in pairwise(groups)]
        counts = [
            np.add.reduceat(starts[level + 1].astype(np.int64), np.flatnonzero(starts[level]))
            for level in range(depth + 1)
        ]
        return cls(counts), np.array(order)

    @property
    def depth(self) -> int:
        return len(self.child_counts)

    @cached_property
    def sizes(self) -> list[int]:
        return [int(counts.sum()) for counts in self.child_counts]

    @cached_property
    def first_children(self) -> list[np.ndarray]:
        """Where each parent's children start, level by level."""
        return [counts.cumsum() - counts for counts in self.child_counts]

    @cached_property
    def parents(self) -> list[np.ndarray]:
        """Each node's parent, level by level."""
        return [np.repeat(np.arange(len(counts)), counts) for counts in self.child_counts]

    @cached_property
    def ancestors(self) -> list[np.ndarray]:
        """Each label's node on each level."""
        nodes = [np.arange(self.sizes[-1])]
        for parents in self.parents[:0:-1]:
            nodes.insert(0, parents[nodes[0]])
        return nodes

    def children(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Ids [parents, most children], padded with each parent's last child, and which of them are real."""
        counts = self.child_counts[level][:, None]
        slots = np.arange(counts.max())
        return self.first_children[level][:, None] + np.minimum(slots, counts - 1), slots < counts
