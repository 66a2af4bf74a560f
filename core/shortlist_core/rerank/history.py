"""The source for histories: what a user has had before, and what usually follows their last items."""

import threading
from typing import Any, ClassVar

import numpy as np

from shortlist_core.format.compiled import Successors, read_only
from shortlist_core.inputs.histories import HistoryPreprocessor
from shortlist_core.request.batch import NO_IDS
from shortlist_core.rerank.blending import Source
from shortlist_core.runtime.compiled.selection import NOTHING, best_positions, padded
from shortlist_core.system.jit import bound, compiled

EARLIER_ITEMS, DECAY = 8, 0.7
"""What followed so many items before the last counts too, each by this much less."""
COUNT, AGE, FOLLOWED, FOLLOWED_EARLIER = range(4)
POPULAR, OWN, NEXT = "popularity", "the user's own items", "what follows the last item"


class Repeats(Source):
    name = "history"
    features = (
        "seen",
        "log_count",
        "share",
        "log_age",
        "is_last",
        "is_last_but_one",
        "popularity",
        "follows",
        "follows_share",
        "follows_earlier",
        "precedes",
    )
    fixed_weights: ClassVar = {"first_stage": 1.0, "follows": 0.5, "precedes": -0.5}
    bounds, serves_new_labels, baselines = (None, None), False, (POPULAR, OWN, NEXT)

    def __init__(self, successors: Successors, histories: HistoryPreprocessor, counts: np.ndarray) -> None:
        """`counts` are each item's events."""
        self.arrays, self._histories, self._scratch = successors, histories, threading.local()
        self._active = active = histories.catalog.active
        self._popular = np.flatnonzero(active)[np.argsort(-counts[active], kind="stable")]
        popularity = np.log1p(counts / (np.mean(counts[active]) or 1), dtype=np.float32)[successors.twins]
        self._find = bound(_found, successors, read_only(popularity), read_only(active))

    def abstains(self, value: Any, row: Any) -> bool:
        """An empty history gets the popular items."""
        return not len((row or self._histories.prepare(value)).ids)

    def find(
        self, value: Any, row: Any, listed: np.ndarray, passes: np.ndarray, deny: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if (facts := getattr(self._scratch, "facts", None)) is None:
            facts = self._scratch.facts = np.zeros((len(self._active), 4), np.float32)
        return self._find((row or self._histories.prepare(value)).ids, facts, listed, passes, deny, most)

    def baseline(self, title: str, value: Any, k: int) -> np.ndarray:
        """Popular items fill up a short list. Unless the model repeats, none of the history's own do."""
        history, (starts, items, *_) = self._histories.prepare(value).ids, self.arrays
        distinct, ages, counts = np.unique(history, return_index=True, return_counts=True)
        listed = distinct[np.lexsort((ages, -counts))] if title == OWN else NO_IDS
        if title == NEXT and len(history):
            listed = items[starts[history[0]] : starts[history[0] + 1]]
        listed = np.append(listed[self._active[listed]], self._popular[: k + len(distinct)])
        if title != OWN and not self._histories.settings.repeats:
            listed = listed[~np.isin(listed, distinct)]
        return listed[np.sort(np.unique(listed, return_index=True)[1])][:k]


@compiled
def _found(
    successors: Successors,
    popularity: np.ndarray,
    active: np.ndarray,
    history: np.ndarray,
    facts: np.ndarray,
    listed: np.ndarray,
    passes: np.ndarray,
    deny: np.ndarray,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    """`history` is newest first. `facts` [items, 4] is all 0, before and after."""
    starts, items, counts, twins = successors
    room = len(history)
    for item in history[: 1 + EARLIER_ITEMS]:
        room += starts[twins[item] + 1] - starts[twins[item]]
    touched, size, last_total = np.empty(room + 1, np.int64), 0, np.float32(1)
    for age in range(len(history)):
        item = np.uint64(history[age])
        if not facts[item, COUNT]:
            touched[size], facts[item, AGE], size = item, age, size + 1
        facts[item, COUNT] += 1
    for age in range(min(len(history), 1 + EARLIER_ITEMS)):
        first, end, total = starts[twins[history[age]]], starts[twins[history[age]] + 1], np.float32(2)
        for at in range(first, end):
            total += counts[at]
        last_total, weight = last_total if age else total, np.float32(DECAY**age) / total
        for at in range(first, end):
            item = np.uint64(items[at])
            touched[size] = item
            size += not (facts[item, COUNT] or facts[item, FOLLOWED] or facts[item, FOLLOWED_EARLIER])
            facts[item, FOLLOWED_EARLIER if age else FOLLOWED] += counts[at] * (weight if age else 1)

    # The candidates. A negative age marks those that are listed or denied.
    for marked in (listed, deny):
        for item in marked:
            facts[item, AGE] = -1 - abs(facts[item, AGE] + (facts[item, AGE] < 0))
    values = padded(size)
    for i in range(size):
        own = facts[touched[i]]
        is_free = own[AGE] >= 0 and active[touched[i]] and (not len(passes) or passes[touched[i]])
        again = own[COUNT] / len(history) + (own[COUNT] > 0) / (4 + own[AGE] ** 2)
        values[i] = again + own[FOLLOWED] / last_total + own[FOLLOWED_EARLIER] / 4 if is_free else NOTHING
    for marked in (listed, deny):
        for item in marked:
            facts[item, AGE] = abs(facts[item, AGE] + (facts[item, AGE] < 0))
    best, last = best_positions(values, most), np.int32(twins[history[0]] if len(history) else -1)
    pool = np.empty(len(listed) + len(best), np.int64)
    features = np.zeros((len(pool), 12), np.float32)
    for i in range(len(pool)):
        pool[i] = item = listed[i] if i < len(listed) else touched[best[i - len(listed)]]
        row, count, age, twin = features[i], facts[item, COUNT], facts[item, AGE], facts[twins[item]]
        if count:
            row[1], row[2], row[3], row[4] = 1, np.log(count), count / len(history), np.log(1 + age)
            row[5], row[6] = age == 0, age == 1
        row[7] = popularity[item]
        if twin[FOLLOWED]:
            row[8], row[9] = np.log(1 + twin[FOLLOWED]), np.sqrt(twin[FOLLOWED] / last_total)
        row[10] = np.sqrt(twin[FOLLOWED_EARLIER])
        before = np.float32(0)
        for at in range(starts[twins[item]], starts[twins[item] + 1]):
            before += counts[np.uint64(at)] * (items[np.uint64(at)] == last)
        row[11] = np.log(1 + before) if before else 0
    for item in touched[:size]:
        facts[item, COUNT] = facts[item, AGE] = facts[item, FOLLOWED] = facts[item, FOLLOWED_EARLIER] = 0
    return pool, features
