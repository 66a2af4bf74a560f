"""Excel workbooks. Cells are read as the strings that the sheet shows, so that they match a CSV of it."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from shortlist_core.data.readers.grid import SAMPLE_ROWS, Grid, Record, find_header
from shortlist_core.data.table import SheetError, Table
from shortlist_core.errors import DataError, ShortlistError
from shortlist_core.limits import MAX_WORKBOOK_BYTES
from shortlist_core.system.extras import needs_extra
from shortlist_core.system.progress import warn
from shortlist_core.values.numbers import Numeral

EXCEL_ROWS = 1 << 20
_ZERO_PADDED = re.compile(r"0+(?:\.(0+))?")
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


def read_workbook(path: Path, wanted: Collection[str]) -> Table:
    """The first visible sheet whose header names the most wanted columns."""
    with needs_extra("cpu", "Reading a workbook"):
        import openpyxl

    with ExitStack() as stack, _reading(path):
        file = stack.enter_context(path.open("rb"))  # given a path, openpyxl would judge by its ending
        if (size := sum(part.file_size for part in zipfile.ZipFile(file).infolist())) > MAX_WORKBOOK_BYTES:
            raise DataError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_WORKBOOK_BYTES:,}")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        grids = [_grid(path, sheet, wanted, named=len(sheets) > 1) for sheet in sheets]
        scores = [(grid.header.matches, bool(grid.header.cells)) for grid in grids]
        best, *rivals = (position for position, score in enumerate(scores) if score == max(scores))
        if rivals and grids[best].header.matches:
            others = ", ".join(repr(sheets[position].title) for position in rivals)
            warn(f"{path}: only the sheet {sheets[best].title!r} is read, though {others} could be too")
        closing = stack.pop_all()

    def records() -> Iterator[Record]:
        with closing:
            yield from _records(path, sheets[best])

    return grids[best].table(records())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            yield
    except ShortlistError:
        raise
    except Exception as error:  # from zipfile, the XML parser or openpyxl
        raise DataError(f"{path} is not a readable .xlsx workbook ({error!s:.150})") from error


def _grid(path: Path, sheet: Any, wanted: Collection[str], named: bool) -> Grid:
    sample = list(islice(_records(path, sheet), SAMPLE_ROWS))
    name = f"{path}, sheet {sheet.title!r}" if named else str(path)
    return Grid(path, name, "row", find_header(sample, wanted), sample, separated=False)


def _records(path: Path, sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs record too few rows, and the rest would be lost
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with _reading(path):
            chunk = [(number, _shown_row(row)) for number, row in islice(rows, SAMPLE_ROWS)]
        if not chunk:
            return
        if chunk[-1][0] > EXCEL_ROWS:
            raise DataError(f"{path} has more rows than Excel's limit of {EXCEL_ROWS:,}")
        yield from chunk


def _shown_row(row: Any) -> list[str]:
    cells = [_shown(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        text = _ESCAPED_CONTROL.sub(lambda escape: chr(int(escape[1], 16)), value)
        return SheetError(text) if cell.data_type == "e" else text
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return Numeral(_shown_number(value, cell.number_format))
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)


def _shown_number(number: float, number_format: str) -> str:
    """The formats 000 and 0.0 are how a sheet keeps the labels 007 and 1.0. No digit is rounded away."""
    if padded := _ZERO_PADDED.fullmatch(number_format or ""):
        shown = f"{number:0{len(number_format)}.{len(padded[1] or '')}f}"
        if float(shown) == number:
            return shown
    return str(number).removesuffix(".0")
