"""Vectors whose values have names: the rows of a data frame, matched to the columns that a model read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.errors import InputError

Names = tuple[str, ...]


class NamedRow(NamedTuple):
    names: Names | None
    values: Any


def column_names(inputs: Any) -> Names | None:
    """The column names of a data frame or an Arrow table, unless they are pandas's default numbers."""
    return _names(getattr(inputs, "column_names", getattr(inputs, "columns", ())))


def named(value: Any) -> NamedRow:
    if type(value) is NamedRow:
        return value
    is_series = hasattr(value, "iloc") and value.ndim == 1
    return NamedRow(_names(value.index.tolist()) if is_series else None, value)


def frame_rows(frame: Any, keep_names: bool) -> list[Any]:
    # Whole numbers beside fractions would become floats, and long ids lose their last digits.
    mixed = keep_names and hasattr(frame, "iloc") and len(set(frame.dtypes)) > 1
    rows, names = np.asarray(frame.astype(object) if mixed else frame), column_names(frame)
    return [NamedRow(names, row) for row in rows] if names and keep_names else list(rows)


def holds_numbers(frame: Any) -> bool:
    """Whether its rows are vectors, and not records."""
    cells = np.asarray(frame)
    return cells.dtype.kind in "fiub" or all(isinstance(cell, Real | np.bool_) for cell in cells.flat)


class ColumnOrder:
    """The columns that a model was trained on."""

    def __init__(self, expected: Sequence[str]) -> None:
        self._expected = tuple(expected)
        self._last: tuple[Names, np.ndarray | None] = self._expected, None

    def arranged(self, value: Any) -> Any:
        """A row with names in the model's order, and any other as it is."""
        names, values = named(value)
        if names is None:
            return values
        known, order = self._last  # rows come in runs with the same names
        if names is not known:
            order = order if names == known else self._order(names)
            self._last = names, order
        return values if order is None else np.asarray(values)[order]

    def _order(self, names: Names) -> np.ndarray | None:
        if names == self._expected:
            return None
        places, expected = {name: place for place, name in enumerate(names)}, set(self._expected)
        faults = {
            "missing": [name for name in self._expected if name not in places],
            "extra": [name for name in places if name not in expected],
            "repeated": [name for name, count in Counter(names + self._expected).items() if count > 2],
        }
        if found := [f"{fault}: {_listed(columns)}" for fault, columns in faults.items() if columns]:
            raise InputError(f"the columns are not those that the model was trained on; {'; '.join(found)}")
        return np.array([places[name] for name in self._expected])


def _names(labels: Iterable[Any]) -> Names | None:
    labels = list(labels)
    return tuple(map(str, labels)) if any(isinstance(label, str) for label in labels) else None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(f"{name!r:.60}" for name in names[:5]) + more
