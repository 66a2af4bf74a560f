"""Cuts a caller's page from a ranked pool: boosts, at most so many labels of a kind, and the offset."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shortlist_core.request.batch import Query
from shortlist_core.request.planner import Page, Plan
from shortlist_core.request.where import AttributeIndex, Selection

MAX_SCORE = 1e30


class Listed(NamedTuple):
    """Labels by id, best first."""

    ids: np.ndarray
    scores: np.ndarray

    def __add__(self, other: "Listed") -> "Listed":  # type: ignore[override]
        return Listed(np.append(self.ids, other.ids), np.append(self.scores, other.scores))

    def take(self, places: np.ndarray | slice | list[int]) -> "Listed":
        return Listed(self.ids[places], self.scores[places])


class Pager(NamedTuple):
    """Makes one input's page."""

    plan: Plan
    attributes: AttributeIndex
    first: Listed
    """The engine's answer to the plan's query."""
    search: Callable[[Query], Listed]
    """The engine again, for the same input."""
    rerank: Callable[[Listed, Query], Listed]
    """The second stage, whose source adds labels that pass this query's filters."""

    def cut(self, page: Page) -> Listed:
        query, pool, start = self.plan.query, self.first, page.offset or 0
        end, ranked = start + self.plan.max_length, self.rerank(pool, query)
        kept, full = self._capped(boosted := _boosted(ranked, page), page, end)
        # No label outside the pool can be boosted past this. Pages must not depend on where they end.
        bound = ranked.scores[len(pool.ids) - 1] * np.prod([max(by, 1) for _, by in page.boosts])
        if page.boosts and (page.offset is not None or len(kept.ids) < end or kept.scores[-1] < bound):
            raised, lowered = ([ids for ids, by in page.boosts if (by > 1) == up] for up in (True, False))
            for wanted in map(self._mask, raised):
                pool += self._more(wanted, pool)[0]
            if lowered:
                pool += self._more(~self._mask(np.concatenate(lowered)), pool)[0]
            kept, full = self._capped(boosted := _boosted(self.rerank(pool, query), page), page, end)
        while len(kept.ids) < end and page.max_per:
            more, narrowed = self._more(~self.attributes.holding(full), boosted)
            if not len(more.ids):
                break
            ranked = _boosted(self.rerank(pool := pool + more, narrowed), page)
            ranked = ranked.take(~np.isin(ranked.ids, boosted.ids))
            boosted += Listed(ranked.ids, np.minimum(ranked.scores, kept.scores[-1]))
            kept, full = self._capped(boosted, page, end)
        return kept.take(slice(start, end))

    def _mask(self, ids: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(self.attributes.active)
        mask[ids] = True
        return mask

    def _more(self, wanted: np.ndarray, known: Listed) -> tuple[Listed, Query]:
        """The engine's best of the wanted labels that pass the filters and are not known; and its query."""
        query, (ids, scores) = self.plan.query, self.first
        passes = wanted & (self._mask(query.allow) if len(query.allow) else self.attributes.active)
        passes[query.deny] = passes[known.ids] = False
        if not passes.any():
            return known.take(slice(0)), query
        passes[ids[0]] = True  # a search normalises over what it scores, and the best label shows by how much
        selection = Selection(np.flatnonzero(passes), passes)
        query = Query(min(query.k + 1, len(selection.ids)), query.epsilon, selection.ids, selection=selection)
        found = self.search(query)
        is_best = found.ids == ids[0]
        scale = scores[0] / max(found.scores[is_best].max(initial=found.scores[0]), 1e-30)
        return Listed(found.ids, np.minimum(found.scores * scale, scores[-1])).take(~is_best), query

    def _capped(self, ranked: Listed, page: Page, most: int) -> tuple[Listed, list[tuple[str, object]]]:
        """The first labels that `max_per` lets through, and the attributes' values that are full."""
        places, counts = list[int](), Counter[tuple[str, object]]()
        for place, label in enumerate(ranked.ids.tolist()):
            values = [
                (name, value) for name in page.max_per for value in self.attributes.values_of(name, label)
            ]
            if all(counts[key] < page.max_per[key[0]] for key in values):
                counts.update(values)
                places.append(place)
                if len(places) == most:
                    break
        return ranked.take(places), [key for key, count in counts.items() if count == page.max_per[key[0]]]


def _boosted(ranked: Listed, page: Page) -> Listed:
    scores = ranked.scores.astype(np.float64)
    for ids, by in page.boosts:
        scores[ids[np.searchsorted(ids, ranked.ids).clip(max=len(ids) - 1)] == ranked.ids] *= by
    return Listed(ranked.ids, scores.clip(max=MAX_SCORE)).take(np.lexsort((ranked.ids, -scores)))
