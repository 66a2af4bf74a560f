"""Histories as spans of one array, so that every prefix of an event log is an example without a copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.limits import MAX_HISTORY_ITEMS

MAX_SIMULTANEOUS_SHARE = 0.1


@dataclass(frozen=True)
class Histories(Sequence[list[str]]):
    """History i is the catalog's items[starts[i] : ends[i]]."""

    catalog: Catalog
    items: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of_lists(cls, lists: Sequence[list[str]], catalog: Catalog) -> Self:
        offsets = np.cumsum([0, *map(len, lists)])
        return cls(
            catalog, catalog.ids_of(item for items in lists for item in items), offsets[:-1], offsets[1:]
        )

    @classmethod
    def of_events(cls, users: np.ndarray, baskets: np.ndarray, items: np.ndarray, catalog: Catalog) -> Self:
        """What came before each event's basket, of events that are sorted by user and then by time."""
        ends = np.maximum.accumulate(np.arange(len(users)) * (np.diff(baskets, prepend=-1) != 0))
        return cls(catalog, items, np.maximum(np.searchsorted(users, users), ends - MAX_HISTORY_ITEMS), ends)

    def renumbered(self, ids: np.ndarray, catalog: Catalog) -> Self:
        """Item i becomes ids[i], or is left out where that is -1."""
        items = ids[self.items]
        before = np.concatenate([[0], np.cumsum(items >= 0)])
        return type(self)(catalog, items[items >= 0], before[self.starts], before[self.ends])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Any:
        if not isinstance(rows, int | np.integer):
            return replace(self, starts=self.starts[rows], ends=self.ends[rows])
        return self.catalog.names_of(self.items[self.starts[rows] : self.ends[rows]]).tolist()

    def latest(self, width: int) -> np.ndarray:
        """[rows, width]: ids, newest first, padded with -1."""
        places = self.ends[:, None] - np.arange(1, width + 1)
        known = places >= self.starts[:, None]
        ids = np.full(places.shape, -1)
        ids[known] = self.items[places[known]]
        return ids


def event_order(
    users: np.ndarray, times: np.ndarray | None, items: np.ndarray, baskets: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The events by user, time and basket; the first event of each one's basket; and the copies left out.

    Equal times keep the order of the file, and a basket has its first time.
    """
    keys, firsts = [users] if times is None else [times, users], np.arange(len(users))
    if baskets:
        order, numbers = np.lexsort(keys), np.unique(baskets, return_inverse=True)[1] * len(users) + users
        _, places, inverse = np.unique(numbers[order], return_index=True, return_inverse=True)
        firsts[order] = order[places][inverse]
        keys = [firsts, *(key[firsts] for key in keys)]
    order, copies = np.lexsort(keys), _copies(keys, items) if len(keys) > 1 else firsts[:0]
    return order[~np.isin(order, copies)], firsts, copies


def _copies(keys: list[np.ndarray], items: np.ndarray) -> np.ndarray:
    """The events that were recorded twice. Under times as coarse as a day, they are true repeats."""
    order = np.lexsort([items, *keys])
    at_once = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)
    copies = order[1:][at_once & (items[order[1:]] == items[order[:-1]])]
    is_coarse = len(keys) == 2 and at_once.sum() - len(copies) > MAX_SIMULTANEOUS_SHARE * len(items)
    return copies[:0] if is_coarse and 2 * len(copies) < len(items) else copies
