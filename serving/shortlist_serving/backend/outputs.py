"""A batch's answers as each request's tensors. Only what some request asks for is built, once a batch."""

from collections.abc import Container
from functools import cached_property
from typing import Any

import numpy as np

from shortlist_core import wire
from shortlist_core.data.catalog import Catalog
from shortlist_core.request.batch import PADDING_ID, RankedBatch

_LISTS = (wire.LABELS, wire.SCORES, wire.IDS)
_ORDER = (
    *_LISTS,
    wire.EXACT,
    wire.TRUNCATED,
    wire.ERRORS,
    wire.UNKNOWN_ITEMS,
    wire.FAMILIARITY,
    wire.ESCALATED,
    wire.DETAILS,
)
"""Callers may read outputs by position, and Triton gives the requested names as a set."""


class Outputs:
    def __init__(self, batch: RankedBatch, catalog: Catalog) -> None:
        self.batch, self._catalog = batch, catalog
        self._arrays: dict[str, np.ndarray | None] = {}

    def of(self, rows: slice, asked: wire.Asked, names: Container[str]) -> dict[str, np.ndarray]:
        if asked.as_json:
            return {wire.LABELS: np.array([[wire.to_json(self._json_rows[rows])]], object)}
        # At least one column, because Triton cannot serialise an empty tensor of strings.
        width, tensors = max(self._lengths[rows]) or 1, {}
        for name in filter(names.__contains__, _ORDER):
            if name not in self._arrays:
                self._arrays[name] = self._built(name)
            if (array := self._arrays[name]) is None or (name == wire.ERRORS and not asked.row_errors):
                continue
            tensor = array[rows]
            if name in _LISTS and tensor.shape[1] > width:
                tensor = tensor[:, :width].copy()
            if name == wire.DETAILS and (tensor == "null").all():  # another request of the batch asked
                continue
            if name != wire.UNKNOWN_ITEMS or tensor.any():
                tensors[name] = tensor
        return tensors

    @cached_property
    def _json_rows(self) -> list[Any]:
        return wire.json_rows(self.batch, self._catalog.names)

    @cached_property
    def _lengths(self) -> list[int]:
        return (self.batch.ids != PADDING_ID).sum(1).tolist()

    def _built(self, name: str) -> np.ndarray | None:
        """[rows, width] for the lists and [rows, 1] for the rest, or None if the model has no such output."""
        batch, rows = self.batch, range(len(self.batch.ids))
        match name:
            case wire.LABELS:
                array = self._catalog.names_of(batch.ids)
            case wire.SCORES | wire.IDS | wire.EXACT | wire.FAMILIARITY | wire.ESCALATED:
                array = getattr(batch, name.lower())
            case wire.TRUNCATED:
                array = np.array([row in batch.truncated for row in rows])[:, None]
            case wire.UNKNOWN_ITEMS if batch.unknown_items:
                array = np.array([batch.unknown_items.get(row, 0) for row in rows])[:, None]
            case wire.DETAILS if batch.details:
                array = np.array([wire.to_json(batch.details.get(row)) for row in rows], object)[:, None]
            case wire.ERRORS:
                array = np.array([str(batch.errors.get(row, "")) for row in rows], object)[:, None]
            case _:
                return None
        return None if array is None else np.ascontiguousarray(array)
