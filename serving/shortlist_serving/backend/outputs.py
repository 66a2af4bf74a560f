"""A batch's answers as each request's tensors. Only what some request asks for is built, once a batch."""

import struct
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shortlist_core import wire
from shortlist_core.request.batch import PADDING_ID, RankedBatch

Tensor = tuple[str, str, int, int, bytes]
"""Its name, its numpy type or "bytes", its rows and columns, and its content."""

_TYPES = {
    wire.LABELS: "bytes",
    wire.SCORES: "<f4",
    wire.IDS: "<i8",
    wire.EXACT: "?",
    wire.TRUNCATED: "?",
    wire.ERRORS: "bytes",
    wire.UNKNOWN_ITEMS: "<i8",
    wire.FAMILIARITY: "<f4",
    wire.ESCALATED: "?",
    wire.DETAILS: "bytes",
}
ORDER = tuple(_TYPES)
_LISTS = frozenset(ORDER[:3])
_length = struct.Struct("<I").pack


def strings(texts: Iterable[str]) -> bytes:
    """The content of a tensor of strings."""
    return b"".join([_length(len(data := text.encode(errors="backslashreplace"))) + data for text in texts])


class Outputs:
    def __init__(self, batch: RankedBatch, labels: Sequence[str]) -> None:
        self.batch, self._labels = batch, labels
        self._arrays: dict[str, np.ndarray | None] = {}

    def of(self, start: int, end: int, asked: wire.Asked, names: Sequence[str]) -> list[Tensor]:
        """For the request that has these rows."""
        if asked.as_json:
            return [(wire.LABELS, "bytes", 1, 1, strings([wire.to_json(self._json_rows[start:end])]))]
        batch, lists, rows, labels = self.batch, self._ids[start:end], range(start, end), self._labels
        # At least one column, because Triton cannot serialise an empty tensor of strings.
        width, tensors = max([len(ids) - ids.count(PADDING_ID) for ids in lists]) or 1, []
        for name in names:
            columns, data = width if name in _LISTS else 1, None
            if name == wire.LABELS:
                data = strings([labels[own] if own >= 0 else "" for ids in lists for own in ids[:width]])
            elif name == wire.ERRORS:
                data = strings(str(batch.errors.get(row, "")) for row in rows) if asked.row_errors else None
            elif name == wire.DETAILS:
                if batch.details and any(row in batch.details for row in rows):
                    data = strings(wire.to_json(batch.details.get(row)) for row in rows)
            elif (array := self._arrays[name] if name in self._arrays else self._array(name)) is not None:
                data = array[start:end, :columns].tobytes()
                if name == wire.UNKNOWN_ITEMS and not any(data):
                    continue
            if data is not None:
                tensors.append((name, _TYPES[name], end - start, columns, data))
        return tensors

    @cached_property
    def _json_rows(self) -> list[Any]:
        return wire.json_rows(self.batch, self._labels)

    @cached_property
    def _ids(self) -> list[list[int]]:
        return self.batch.ids.tolist()

    def _array(self, name: str) -> np.ndarray | None:
        """[rows, width] for the lists and [rows, 1] for the rest, or None if the batch has no such output."""
        values, rows = getattr(self.batch, name.lower()), range(len(self.batch.ids))
        if name == wire.TRUNCATED:
            values = [[row in values] for row in rows]
        elif name == wire.UNKNOWN_ITEMS:
            values = [[values.get(row, 0)] for row in rows] if values else None
        self._arrays[name] = None if values is None else np.asarray(values, _TYPES[name])
        return self._arrays[name]
