"""A table of any format: a stream of rows that know their place, and how its cells become inputs."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from shortlist_core.errors import DataError, InputError
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.base import InputKind, Untyped
from shortlist_core.inputs.images import IMAGE, is_image_struct, names_an_image
from shortlist_core.inputs.text import TEXT
from shortlist_core.limits import MAX_COLUMNS
from shortlist_core.values.numbers import Numeral

Rows = Iterator[tuple[int, dict[str, Any]]]

PLACES_SHOWN = 10
TYPED_NAME = re.compile(r":(token|float)(_seq)?$")
"""RecBole writes a column's type after its name."""


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    """As the file spells them, except that empty and repeated names are made unique."""
    rows: Rows
    """Each row's number and its values by column. It can be read once."""
    unit: str = "line"
    """What the numbers count."""
    typed: bool = True
    """False where the format has only strings."""
    folder: Path | None = None
    """Where its relative paths start. Data in memory has none."""
    parquet_files: Mapping[Path, Sequence[str | None]] = field(default_factory=dict)
    """If it is stored as Parquet: its files in order, each with the last columns, which its path gives."""
    fields: Sequence[str] = ()
    """The columns that make a record, in a format that says so."""


class JsonNumber(Numeral):
    """It is written out again as a number."""


class ShortRow(dict[str, Any]):
    """A row that had fewer fields than the header. Those that it lacked are blank."""


class SheetError(str):
    """A spreadsheet's error value, such as #N/A. It is neither an input nor a label."""


class Places:
    """Counts the rows that share a fault, and keeps the first few for the message."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[object] = []

    def add(self, place: object) -> None:
        self.count += 1
        if self.count <= PLACES_SHOWN:
            self.first.append(place)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return ", ".join(map(str, self.first)) + (", …" if self.count > PLACES_SHOWN else "")


def name_key(name: str) -> str:
    """What is left of a column's name once case, space and type are set aside."""
    return TYPED_NAME.sub("", " ".join(name.replace("\ufeff", "").split()).casefold())


def unique_names(names: Sequence[str], source: object) -> list[str]:
    check_column_count(len(names), source)
    unique = [name if name.strip() else f"column {position}" for position, name in enumerate(names, 1)]
    while repeated := {name for name, count in Counter(unique).items() if count > 1}:
        seen: Counter[str] = Counter()
        for position, name in enumerate(unique):
            if name in repeated:
                seen[name] += 1
                unique[position] = f"{name} ({seen[name]})"
    return unique


def check_column_count(count: int, source: object) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{source} has more columns than the limit of {MAX_COLUMNS:,}")


_key = lru_cache(name_key)


def cell_input(table: Table, column: str, cell: Any) -> Any:
    """A column's name says what its strings are; under any other name, the model does.

    It never raises: the model reports a bad cell, as that row's error.
    """
    cell = "" if is_missing(cell) else cell
    if (named := KINDS.get(_key(column))) and named.claims(cell):
        return named.from_cell(cell, table.folder)
    if not isinstance(cell, str):
        return IMAGE.from_cell(cell, table.folder)
    value = Untyped(cell)
    if names_an_image(cell):
        value.path = IMAGE.from_cell(cell, table.folder)
    return value


def column_kind(table: Table, column: str, first: Any) -> InputKind:
    """A column's kind of input, by its name or else its first value. Text holds any string, so it is last."""
    others = (k for k in KINDS.values() if k is not TEXT and k.holds_cell(first, table.folder, table.typed))
    named = KINDS.get(_key(column))
    return named if named and named.claims(first) else next(others, TEXT)


def read_cells(cells: Iterable[Any], read: Callable[[Any], Any], place: Callable[[int], str]) -> list[Any]:
    """The result for each cell, or the error of the first bad one, with its place."""
    results: list[Any] = []
    try:
        results.extend(map(read, cells))
    except InputError as error:
        raise DataError(f"{place(len(results))}: {error}") from None
    return results


def is_missing(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace() or isinstance(cell, SheetError)
    if isinstance(cell, dict):
        return is_image_struct(cell) and not (cell.get("bytes") or cell.get("path"))
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")  # of pandas, which is optional
