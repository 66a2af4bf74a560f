"""A record to a weighted bag of hashed features. docs/model-format.md gives the recipe."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shortlist_core.format.schema import FIELD_FEEDS, Field, Preprocessing
from shortlist_core.inputs.base import Feeds
from shortlist_core.inputs.ngrams import BUCKET_BITS, NgramPreprocessor
from shortlist_core.inputs.records import RECORD, Schema

Bag = tuple[np.ndarray, np.ndarray]
"""Ids, and their weights."""
NEIGHBOURS = {-1: 0.5, 0: 1.0, 1: 0.5}


class FieldPreprocessor(NgramPreprocessor):
    """Each field's features have that field's own length, so a long text does not drown a category."""

    input = RECORD
    feeds = FIELD_FEEDS

    def __init__(self, settings: Preprocessing, vocabulary: np.ndarray) -> None:
        super().__init__(settings, vocabulary)
        self._schema = Schema(settings.fields)

    def prepare(self, value: object) -> Any:
        bags = [(np.empty(0, np.int32), np.empty(0, np.float32))]
        for name, cell in self._schema.values(value).items():
            field = self._schema.fields[name]
            ids, weights = self._features(field, cell)
            if len(ids):
                bags.append(
                    (ids, weights * np.float32(field.weight / max(np.sqrt(weights @ weights), 1e-12)))
                )
        return tuple(map(np.concatenate, zip(*bags, strict=True)))

    def _features(self, field: Field, cell: Any) -> Bag:
        salt = zlib.crc32(field.name.encode())
        if field.type == "text":
            ids, counts = np.unique(self.ngram_ids(cell, salt), return_counts=True)
            return ids, 1 + np.log(counts, dtype=np.float32)
        if field.type == "number":
            bucket = bisect_right(field.edges, cell)
            cell = {str(bucket + step): weight for step, weight in NEIGHBOURS.items()}
        elif not isinstance(cell, Mapping):
            cell = dict.fromkeys([cell] if isinstance(cell, str) else cell, 1.0)
        hashes = np.array([zlib.crc32(key.encode(errors="replace"), salt) for key in cell], np.uint32)
        ids = self._ids[hashes * np.uint32(0x9E3779B1) >> np.uint32(32 - BUCKET_BITS)]
        return ids[ids != 0], np.fromiter(cell.values(), np.float32, len(cell))[ids != 0]

    def bag(self, row: Any) -> Bag:
        return row

    def cuts(self, value: object) -> bool:
        values, cuts = self._schema.values(value).items(), super().cuts
        return any(self._schema.fields[name].type == "text" and cuts(cell) for name, cell in values)

    def batches(self, rows: Sequence[Any]) -> Iterator[list[int]]:
        return super().batches([ids for ids, _ in rows])

    def collate(self, rows: Sequence[Any]) -> Feeds:
        feeds = super().collate([ids for ids, _ in rows])
        weights = np.zeros(feeds[self.feeds[0]].shape, np.float32)
        for position, (_, row_weights) in enumerate(rows):
            weights[position, : len(row_weights)] = row_weights
        return feeds | {self.feeds[1]: weights}
