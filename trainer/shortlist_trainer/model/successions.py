"""Counts how often each item came right after another."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples
from shortlist_core.format.compiled import Successors, read_only
from shortlist_trainer.dataset.likeness import twins_of

MAX_SUCCESSORS = 64
"""Kept for each item."""


@dataclass(frozen=True)
class Successions:
    """Sorted by the first item, and then by falling count."""

    pairs: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, stored: Successors) -> Self:
        firsts = np.repeat(np.arange(len(stored.twins)), np.diff(stored.starts))
        return cls(np.stack([firsts, stored.items]), stored.counts)

    def with_events(self, events: Examples) -> Self:
        if not isinstance(events.inputs, Histories):
            return self
        pairs = np.stack([events.inputs.latest(1)[:, 0], events.targets.ids])
        return self._added_up(np.append(self.pairs, pairs, 1), np.append(self.counts, np.ones(len(events))))

    def renumbered(self, ids: np.ndarray) -> Self:
        """An item whose new id is -1 goes."""
        return self._added_up(ids[self.pairs], self.counts)

    @classmethod
    def _added_up(cls, pairs: np.ndarray, counts: np.ndarray) -> Self:
        """Of equal counts, the pair that came last is kept."""
        known, size = np.flatnonzero((pairs >= 0).all(0))[::-1], pairs.max(initial=0) + 1
        keys, ages, places = np.unique(pairs[0, known] * size + pairs[1, known], True, True)
        pairs, counts = np.stack(np.divmod(keys, size)), np.bincount(places, counts[known], len(keys))
        order = np.lexsort((ages, -counts, pairs[0]))
        kept = order[np.arange(len(keys)) - np.searchsorted(pairs[0], pairs[0]) < MAX_SUCCESSORS]
        return cls(pairs[:, kept], counts[kept])

    def arrays(self, catalog: Catalog, has_events: np.ndarray) -> Successors:
        twins, new = np.arange(len(catalog)), np.flatnonzero(catalog.active & ~has_events)
        if len(new) and len(old := np.flatnonzero(catalog.active & has_events)):
            found = twins_of(catalog, new, old)
            twins[new] = np.where(found < 0, new, old[found])
        starts = np.searchsorted(self.pairs[0], np.arange(len(catalog) + 1))
        return Successors(
            *map(read_only, (starts, self.pairs[1].astype(np.int32), self.counts.astype(np.float32), twins))
        )
