"""CSV and its relatives. The separator is the one under which the header names the wanted columns."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from shortlist_core.data.readers.grid import HEADER_ROWS, SAMPLE_ROWS, Grid, Header, Record, find_header
from shortlist_core.data.readers.text_files import TextFile
from shortlist_core.data.table import Table
from shortlist_core.errors import DataError
from shortlist_core.limits import MAX_LINE_CHARACTERS
from shortlist_core.system.progress import warn

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\udfff"
"""The separator of a file of one column, where a comma is text. No decoded file holds this character."""
SAMPLE_CHARACTERS = 2_000_000

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Header
    spaced: bool = False
    """A space follows each separator."""


def read_delimited(file: TextFile, wanted: Collection[str]) -> Table:
    dialect = find_dialect(file, wanted)
    if dialect.separator == "\t" and _is_unquoted(file, dialect):
        sample, records = _split_lines(_head(file), dialect), _split_lines(file.lines(), dialect)
    else:
        sample, records = _records(_head(file), dialect), _records(file.lines(), dialect, checked=file.path)
    grid = Grid(file.path, str(file.path), "line", dialect.header, list(sample), separated=True)
    return grid.table(records)


def find_dialect(file: TextFile, wanted: Collection[str]) -> Dialect:
    """Not `csv.Sniffer`, which counts separators, and so is misled by a title or by commas in the texts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    head = _head(file)
    declared = re.fullmatch(r'"?sep=([^"\s]|\t)"?\s*', head[0]) if head else None  # as Excel reads it

    def trial(separator: str) -> tuple[tuple[int, bool, int], Dialect]:
        dialect = Dialect(separator, Header(0, 0, []), spaced=True)
        sample = list(islice(_records(head, dialect), HEADER_ROWS))
        header = find_header(sample, wanted)
        as_wide = Counter(len(cells) for _, cells in sample)[len(header.cells)]
        return (header.matches, len(header.cells) > 1, as_wide), replace(dialect, header=header)

    _, dialect = max(map(trial, declared[1] if declared else SEPARATORS), key=lambda result: result[0])
    if len(dialect.header.cells) < 2:
        return Dialect(NO_SEPARATOR, dialect.header)
    _, *others = head[dialect.header.number - 1].rstrip(f"\r\n {dialect.separator}").split(dialect.separator)
    if others and all(name.startswith(" ") for name in others):
        return dialect
    plain = replace(dialect, spaced=False)
    cells = dict(_records(head, plain)).get(dialect.header.number, dialect.header.cells)
    return replace(plain, header=dialect.header._replace(cells=cells))


def _head(file: TextFile) -> list[str]:
    lines, characters = [], 0
    for line in islice(file.lines(), SAMPLE_ROWS):
        lines.append(line)
        if (characters := characters + len(line)) > SAMPLE_CHARACTERS:
            break
    return lines


def _records(lines: Iterable[str], dialect: Dialect, checked: Path | None = None) -> Iterator[Record]:
    """Bad quoting is an error only in the real pass, which names the file that is `checked`."""
    above = max(0, dialect.header.number - 1) if checked else 0  # a title need not be quoted well
    lines, number = islice(lines, above, None), above + 1
    reader = csv.reader(
        lines, delimiter=dialect.separator, skipinitialspace=dialect.spaced, strict=bool(checked)
    )
    try:
        for cells in reader:
            yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        if checked:
            raise DataError(
                f"{checked}, line {number}: bad quoting ({error!s:.100}); a value that starts with "
                'a double quote must end with one, and those within it are written ""'
            ) from None


def _is_unquoted(file: TextFile, dialect: Dialect) -> bool:
    """Most programs write tabs without any quoting, so a text may start with a quote that never ends.

    A file that is whole as quoted text too is read as that.
    """
    width, quotes = len(dialect.header.cells), False
    for line in islice(file.lines(), dialect.header.number - 1, None):
        if line.count("\t") != width - 1 and not line.isspace():
            return False
        quotes = quotes or '"' in line
    joined = None
    try:
        for number, cells in _records(file.lines(), dialect, checked=file.path) if quotes else ():
            if len(cells) != width and "".join(cells).strip():
                return True
            joined = joined or (number if re.search("[\r\n]", "".join(cells)) else None)
    except DataError:
        return True
    if joined:
        warn(
            f"{file.path}, line {joined}: a quoted value runs over several lines, which are read as one row; "
            'if the quotes are part of the texts, put each text in quotes and write its own as ""'
        )
    return not joined


def _split_lines(lines: Iterable[str], dialect: Dialect) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        cells = line.rstrip("\r\n").split("\t")
        if dialect.spaced:
            cells = [cell.lstrip(" ") for cell in cells]
        if '"' in line:
            cells = [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]
        yield number, cells
