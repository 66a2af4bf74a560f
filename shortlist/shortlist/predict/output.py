"""Writes rows with their rankings: the new columns, CSV and JSON Lines, and each cell as inert text."""

import base64
import csv
import datetime
import io
import json
import math
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from shortlist_core.data.table import JsonNumber, Table
from shortlist_core.errors import InputError
from shortlist_core.request.options import DEFAULT_K, Options
from shortlist_core.request.ranking import Ranking, Result
from shortlist_core.system.progress import warn

PREFIX = "predicted_"

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00]*[-+=@－＋＝＠]")
_NUMBER = re.compile(r" *[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)? *")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class RankedRows(NamedTuple):
    rows: list[dict[str, Any]]
    results: list[Result]


@dataclass(frozen=True)
class OutputColumns:
    table: Table
    """The input, whose columns are all kept."""
    options: Options

    @property
    def notes(self) -> list[str]:
        """The fields that follow a row's labels and scores."""
        asked = {
            "truncated": self.options.coverage,
            "familiarity": self.options.min_familiarity,
            "details": self.options.include,
        }
        return [*(name for name, option in asked.items() if option is not None), "error"]

    def free_names(self, names: list[str]) -> list[str]:
        """Names for the new columns that take none of the input's, even to tools that ignore case."""
        taken, prefix = {column.casefold() for column in self.table.columns}, ""
        while clashes := [prefix + name for name in names if prefix + name in taken]:
            clash, prefix = clashes[0], prefix + PREFIX
        if prefix:
            warn(f"the input has a column named {clash!r}, so the new columns start with {prefix!r}")
        return [prefix + name for name in names]

    def list_columns(self) -> dict[str, str]:
        """The new column of each field, in a format that has lists."""
        fields = ["labels", "scores", *self.notes]
        return dict(zip(fields, self.free_names(fields), strict=True))


def result_fields(result: Result) -> dict[str, Any]:
    if isinstance(result, InputError):
        return {"error": str(result)}
    return {
        name: getattr(result, name) for name in ("labels", "scores", "truncated", "familiarity", "details")
    }


@dataclass(frozen=True)
class _Replay:
    file: BinaryIO
    count: int

    def __iter__(self) -> Iterator[RankedRows]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.count))


@contextmanager
def spooled(chunks: Iterable[RankedRows], beside: BinaryIO) -> Iterator[Iterable[RankedRows]]:
    """The chunks, to be read more than once, for a header that depends on all of them.

    They wait in a nameless file on the output's disk, since the temporary folder may be held in memory.
    """
    with tempfile.TemporaryFile(dir=Path(beside.name).parent) as file:
        count = 0
        for chunk in chunks:
            pickle.dump(chunk, file, pickle.HIGHEST_PROTOCOL)
            count += 1
        yield _Replay(file, count)


def write_delimited(
    file: BinaryIO, output: OutputColumns, chunks: Iterable[RankedRows], delimiter: str
) -> None:
    """CSV, with a pair of columns for each position in the list."""

    def write(records: Iterable[Iterable[str]]) -> None:
        file.write(delimited(records, delimiter))

    with ExitStack() as stack:
        width = output.options.k or DEFAULT_K
        if output.options.coverage is not None and output.options.k is None:
            chunks = stack.enter_context(spooled(chunks, file))
            results = (result for chunk in chunks for result in chunk.results)
            width = max((len(result.labels) for result in results if isinstance(result, Ranking)), default=1)
        pairs = [f"{name}_{position}" for position in range(1, width + 1) for name in ("label", "score")]
        write([map(inert_text, output.table.columns + output.free_names(pairs + output.notes))])
        for chunk in chunks:
            write(
                [inert_text(row.get(column)) for column in output.table.columns]
                + _cells(result, width, output)
                for row, result in zip(*chunk, strict=True)
            )


def delimited(records: Iterable[Iterable[str]], delimiter: str) -> bytes:
    csv.writer(text := io.StringIO(newline=""), delimiter=delimiter).writerows(records)
    return utf8(text.getvalue())


def _cells(result: Result, width: int, output: OutputColumns) -> list[str]:
    cells = [""] * (2 * width)
    if isinstance(result, Ranking):
        end = 2 * len(result.labels)
        cells[0:end:2] = map(inert_text, result.labels)
        cells[1:end:2] = map("{:.6g}".format, result.scores)
    fields = result_fields(result)
    return cells + [inert_text(fields.get(name)) for name in output.notes]


def write_json_lines(file: BinaryIO, output: OutputColumns, chunks: Iterable[RankedRows]) -> None:
    names = output.list_columns()
    for chunk in chunks:
        for row, result in zip(*chunk, strict=True):
            cells = row | {
                names[field]: value for field, value in result_fields(result).items() if field in names
            }
            members = ", ".join(f"{json_text(name)}: {json_text(cell)}" for name, cell in cells.items())
            file.write(utf8(f"{{{members}}}\n"))


def utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # JSON can hold half a surrogate pair, and UTF-8 cannot


def json_text(cell: Any) -> str:
    if isinstance(cell, JsonNumber):
        return str(cell)
    try:
        return _ENCODER.encode(cell)
    except (TypeError, ValueError):
        return _ENCODER.encode(_json_value(cell))


def plain_text(cell: Any) -> str:
    if cell is None:
        return ""
    value = cell if isinstance(cell, str | float) else _json_value(cell)
    return str(value) if isinstance(value, str | float) else json_text(value)


def inert_text(cell: Any) -> str:
    """Spreadsheets run a cell that starts like a formula, even in quotes, but not after an apostrophe."""
    text = plain_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _json_value(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, float) and not math.isfinite(cell):  # JSON has no such numbers
        return None if math.isnan(cell) else str(cell)
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, list | tuple):
        return [_json_value(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _json_value(item) for key, item in cell.items()}
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)
