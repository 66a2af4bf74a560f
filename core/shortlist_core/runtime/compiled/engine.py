"""Runs machine code: the search of a label tree, and all of a model that adds up embeddings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from shortlist_core.format.compiled import Layer, SearchTree, load_arrays
from shortlist_core.format.files import ModelFiles
from shortlist_core.inputs.base import Feeds
from shortlist_core.request.batch import NO_IDS, PADDING_ID, Query, RankedBatch, query_feeds
from shortlist_core.request.where import Selection
from shortlist_core.runtime.compiled.encoders import open_encoder
from shortlist_core.runtime.compiled.search import NO_FILTER, decoder
from shortlist_core.runtime.onnx import Hardware

MAX_SCORED_DIRECTLY = 2_500
"""Labels that pass a filter. Up to here, scoring them all takes no longer than a search."""
_NO_NOTES: Any = RankedBatch(NO_IDS, NO_IDS, NO_IDS)[4:7]


class CompiledEngine:
    """Its kernels know the labels by their positions in the head."""

    def __init__(self, files: ModelFiles, hardware: Hardware) -> None:
        self.encode, head = open_encoder(files, hardware), files.manifest.head
        self._count, self._searches = head.label_count, head.kind == "tree"
        weights = load_arrays(SearchTree, files) if self._searches else load_arrays(Layer, files)
        self.labels, self._decode = getattr(weights, "labels", weights), decoder(weights, head)
        self._direct = MAX_SCORED_DIRECTLY * head.rescore if self._searches else head.label_count
        self._ids = self._positions = None
        if (ids := files.label_ids()) is not None:
            self._ids, self._positions = np.append(ids, PADDING_ID), np.full(files.manifest.label_count, -1)
            self._positions[ids] = np.arange(len(ids))
        self._selections = WeakKeyDictionary[Selection, tuple[np.ndarray, np.ndarray]]()

    def run(self, feeds: Feeds, queries: Sequence[Query]) -> RankedBatch:
        features, *extras = self.encode(feeds)
        if self._ids is None and not any(query.selection for query in queries):
            ids, scores, exact, opened = self._decode(features, query_feeds(queries))
        else:
            ids, scores, exact, opened = self._by_filter(features, queries)[:4]  # type: ignore[assignment]
        return RankedBatch(ids, scores, exact, opened if self._searches else None, *_NO_NOTES, *extras)

    def _by_filter(self, features: np.ndarray, queries: Sequence[Query]) -> RankedBatch:
        groups: dict[Selection | None, list[int]] = defaultdict(list)
        for row, query in enumerate(queries):
            is_wide = query.epsilon and len(query.allow) > self._direct
            groups[query.selection if is_wide else None].append(row)
        parts = []
        for wide, rows in groups.items():
            group_features = features if len(groups) == 1 else features[rows]
            feeds = query_feeds([self._placed(queries[row], wide) for row in rows])
            before = self._selected(wide)[1] if wide else NO_FILTER
            ids, scores, exact, opened = self._decode(group_features, feeds, before)
            parts.append(
                (rows, RankedBatch(ids if self._ids is None else self._ids[ids], scores, exact, opened))
            )
        return RankedBatch.merged(len(queries), parts, {})

    def _placed(self, query: Query, wide: Selection | None) -> Query:
        k, epsilon, allow, deny, selection = query
        if not len(allow) and not len(deny):
            return query
        allow = NO_IDS if wide else self._selected(selection)[0] if selection else self._sorted(allow)
        return Query(k, epsilon, allow, self._sorted(deny))

    def _sorted(self, ids: np.ndarray) -> np.ndarray:
        return ids if self._positions is None or not len(ids) else np.sort(self._positions[ids])

    def _selected(self, selection: Selection) -> tuple[Any, Any]:
        """Its labels, and for a search how many of them come before each label."""
        if (found := self._selections.get(selection)) is None:
            passing = self._sorted(selection.ids)
            searched = len(passing) > self._direct
            before = np.searchsorted(passing, np.arange(self._count + 1)) if searched else NO_FILTER
            found = self._selections[selection] = passing, before
        return found
