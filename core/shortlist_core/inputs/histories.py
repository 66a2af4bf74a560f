"""Histories: lists of items, oldest first, whose next item is to be ranked. The items are the labels."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.errors import InputError, shown
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import HISTORY_FEEDS, Preprocessing
from shortlist_core.inputs.base import Feeds, InputKind, Preprocessor, batches_by_length
from shortlist_core.inputs.records import as_json, from_json
from shortlist_core.limits import MAX_HISTORY_ITEMS
from shortlist_core.values.lists import written_list
from shortlist_core.values.numbers import label_name

ROWS_PER_BATCH = 64
_EXAMPLE = '["item-17", "item-4"]'


class HistoryInput(InputKind):
    name = "history"
    preprocessors: ClassVar = {"items": f"{__name__}:HistoryPreprocessor"}

    def holds(self, value: object) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value[:1])

    def claims(self, cell: Any) -> bool:
        if not isinstance(cell, str):
            return hasattr(cell, "__len__")
        try:
            return written_list(cell, MAX_HISTORY_ITEMS) is not None
        except InputError:  # too long, which is reported with its row
            return True

    def column_reader(self, folder: Path | None) -> Any:
        return checked_history

    def encode(self, value: object, dimension: int | None = None) -> bytes:
        return as_json(checked_history(value), self.name)


HISTORY = HistoryInput()


def checked_history(value: Any) -> list[str]:
    """The items' names. A whole number stands for its digits, as it does in a file."""
    if isinstance(value, str | bytes):
        listed = written_list(value, MAX_HISTORY_ITEMS) if isinstance(value, str) else None
        value = from_json(value, "history", _EXAMPLE) if listed is None else listed
    if not isinstance(value, list | tuple):
        if getattr(value, "ndim", None) != 1:
            found = type(value).__name__
            raise InputError(
                f"this model ranks histories, such as {_EXAMPLE}, but the input is of type {found}"
            )
        value = value.tolist()
    if len(value) > MAX_HISTORY_ITEMS:
        raise InputError(f"the history has {len(value):,} items; the limit is {MAX_HISTORY_ITEMS:,}")
    if set(map(type, value)) <= {str}:
        return list(value)
    return [item if type(item) is str else _item_name(item) for item in value]


def _item_name(item: object) -> str:
    name = label_name(item)
    if name is None or (isinstance(item, float | np.floating) and item % 1):
        raise InputError(f"the history holds {shown(item, 40)}, but items are strings or whole numbers")
    return str(name)


class History(NamedTuple):
    ids: np.ndarray
    """The ids of the items that the model knows, newest first."""
    unknown: int


class HistoryPreprocessor(Preprocessor):
    input = HISTORY
    feeds = HISTORY_FEEDS

    def __init__(self, settings: Preprocessing, catalog: Catalog) -> None:
        self.settings, self.catalog = settings, catalog

    def prepare(self, value: object) -> History:
        known = self.catalog.ids
        if type(value) is list and len(value) <= MAX_HISTORY_ITEMS:
            try:  # most histories hold only known names, which need no other check
                return History(np.fromiter(map(known.__getitem__, reversed(value)), np.int64, len(value)), 0)
            except (KeyError, TypeError):
                pass
        items = checked_history(value)
        ids = np.fromiter(map(known.get, reversed(items), repeat(-1)), np.int64, len(items))
        return History(ids := ids[ids >= 0], len(items) - len(ids))

    def batches(self, rows: Sequence[History]) -> Iterator[list[int]]:
        return batches_by_length([1] * len(rows), ROWS_PER_BATCH)

    def collate(self, rows: Sequence[History]) -> Feeds:
        width = self.settings.max_items
        ids = np.zeros((len(rows), width), np.int64)  # 0 pads, so a label's id stands as id + 1
        for position, row in enumerate(rows):
            ids[position, : len(row.ids)] = row.ids[:width] + 1
        return {self.feeds[0]: ids}

    def example(self) -> Any:
        return list(self.catalog.names[:1])

    @classmethod
    def load(cls, settings: Preprocessing, files: ModelFiles) -> Self:
        return cls(settings, Catalog.load(files))
