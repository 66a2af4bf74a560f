"""From the cells of a CSV file or a sheet to a table: finds the header and lines the rows up under it."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shortlist_core.data.table import Places, Rows, ShortRow, Table, name_key, unique_names
from shortlist_core.errors import DataError
from shortlist_core.system.progress import note, warn

Record = tuple[int, list[str]]
"""A row's number and its cells."""

HEADER_ROWS = 100
"""The header is among this many first rows."""
SAMPLE_ROWS = 1_000

_NOTE = re.compile(r"#|sep=|[^:]{1,40}:( |$)")
"""As exports put above a header."""


class Header(NamedTuple):
    matches: int
    """How many of the wanted columns it names."""
    number: int
    cells: list[str]


def find_header(sample: Sequence[Record], wanted: Collection[str]) -> Header:
    """The first row that names the most wanted columns; failing that, the first that is no title."""
    keys = set(map(name_key, wanted))
    best, above, only_notes = Header(0, 0, []), 0, True
    for number, cells in sample[:HEADER_ROWS]:
        matches, filled = len(keys.intersection(name_key(cell[:1000]) for cell in cells)), _filled(cells)
        # One such word right under a row as wide is a value: a label may well be "text".
        if matches > best.matches and (matches > 1 or filled > above):
            best = Header(matches, number, cells)
        only_notes = only_notes and (not filled or _NOTE.match(cells[0]) is not None)
        above = 0 if only_notes else filled
    if best.matches:
        return best
    rows = [Header(0, number, cells) for number, cells in sample if _filled(cells)]
    wide = [row for row in rows if _filled(row.cells) > 1]
    return wide[0] if 2 * len(wide) >= len(rows) > 0 else next(iter(rows), best)


@dataclass(frozen=True)
class Grid:
    path: Path
    name: str
    unit: str
    header: Header
    sample: Sequence[Record]
    separated: bool
    """Whether cells are told apart by separators, so that one too many or too few may have moved them."""

    def table(self, records: Iterable[Record]) -> Table:
        """`records` are all the rows, from the first."""
        below = [cells for number, cells in self.sample if number > self.header.number and _filled(cells)]
        if any(_filled(cells) for number, cells in self.sample if number < self.header.number):
            note(
                f"{self.name}: the header is on {self.unit} {self.header.number}; what is above it is skipped"
            )
        names = self.header.cells + [""] * (self._width(below) - len(self.header.cells))
        used = {i for cells in (names, *below) for i, cell in enumerate(cells[: len(names)]) if cell.strip()}
        unique = unique_names(names, self.name)
        columns = {unique[position]: position for position in sorted(used)}
        rows = self._rows(records, columns, len(names))
        return Table(self.name, list(columns), rows, self.unit, typed=False, folder=self.path.parent)

    def _width(self, below: list[list[str]]) -> int:
        width = len(self.header.cells)
        if not self.separated:
            return max([width, *map(len, below)])
        ends_in_separator = all(len(cells) > width and not _filled(cells[width:]) for cells in below)
        return min(map(len, below), default=width) if ends_in_separator else width

    def _rows(self, records: Iterable[Record], columns: dict[str, int], width: int) -> Rows:
        header, short, nameless, repeated = self.header, Places(), Places(), Places()
        needed = max(columns.values(), default=0) + 1
        unused = sorted(set(range(width)).difference(columns.values()))
        for number, cells in records:
            # In a file of one column, "" is a row that someone wrote on purpose.
            if number <= header.number or not ("".join(cells).strip() or (width == 1 and cells == [""])):
                continue
            if width > 1 and cells[1:] == header.cells[1:] and cells[0].lstrip("\ufeff") == header.cells[0]:
                repeated.add(number)
                continue
            if len(cells) > width and self.separated:
                raise DataError(
                    f"{self.name}, line {number}: {len(cells)} fields, but the header has {width}; "
                    "a value that holds the separator must be in double quotes"
                )
            if is_short := len(cells) < needed and self.separated:
                short.add(number)
            cells = cells + [""] * (width - len(cells))
            if _filled(cells[width:]) or (unused and any(cells[position].strip() for position in unused)):
                nameless.add(number)
            row = {name: cells[position] for name, position in columns.items()}
            yield number, ShortRow(row) if is_short else row
        for places, fault in (
            (short, "have fewer fields than the header, so their last columns are read as blank"),
            (nameless, "have a value in a column without a name, which is not read"),
            (repeated, "repeat the header and are skipped"),
        ):
            if places:
                warn(f"{self.name}: {places.count:,} row(s) {fault}: {self.unit} {places}")


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
