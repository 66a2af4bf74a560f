"""Takes an engine's batch through the second stage, row by row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shortlist_core.request.batch import PADDING_ID, Query, RankedBatch
from shortlist_core.request.planner import Plan
from shortlist_core.request.where import AttributeIndex
from shortlist_core.rerank.pages import Listed, Pager

if TYPE_CHECKING:  # a model without a source need not import numba
    from shortlist_core.rerank.blending import Blender

Run = Callable[[list[Any], list[Query]], RankedBatch]
"""The first stage, from prepared rows."""


class Reranker(NamedTuple):
    blender: "Blender | None"
    attributes: AttributeIndex

    def reranked(
        self, batch: RankedBatch, values: Sequence[Any], rows: Sequence[Any], plans: Sequence[Plan], run: Run
    ) -> RankedBatch:
        lists = []
        for at, plan in enumerate(plans):
            query = plan.query
            ids, scores = batch.ids[at, : query.k], batch.scores[at, : query.k]
            if plan.page:
                search, rerank = (
                    partial(_searched, run, rows[at]),
                    partial(self._whole, values[at], rows[at], query.k),
                )
                ids, scores = Pager(plan, self.attributes, Listed(ids, scores), search, rerank).cut(plan.page)
            elif self.blender:
                length = query.k if plan.covers else plan.max_length
                ids, scores = self.blender.ranked(values[at], rows[at], ids, scores, query, length)
            lists.append((ids, scores))
        if len(lists) == 1 and not plan.page:
            return RankedBatch(ids[None], scores[None], *batch[2:])
        shape = len(lists), max(1, *(len(ids) for ids, _ in lists))
        batch = RankedBatch(np.full(shape, PADDING_ID), np.zeros(shape, np.float32), *batch[2:])
        for at, (ids, scores) in enumerate(lists):
            batch.ids[at, : len(ids)], batch.scores[at, : len(ids)] = ids, scores
        return batch

    def _whole(self, value: Any, row: Any, depth: int, pool: Listed, query: Query) -> Listed:
        if not self.blender:
            return pool
        ids, scores = pool.ids, pool.scores.astype(np.float32)
        return Listed(
            *self.blender.ranked(value, row, ids, scores, query._replace(k=depth), len(ids) + depth)
        )


def _searched(run: Run, row: Any, query: Query) -> Listed:
    batch = run([row], [query])
    return Listed(batch.ids[0, : query.k], batch.scores[0, : query.k])
