"""Reads a catalog: a table with each label's id, the columns that describe it, and any attributes."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shortlist_core.data.attributes import (
    attribute_type,
    flattened,
    read_attribute,
    read_present,
    written_values,
)
from shortlist_core.data.catalog import Attribute, Catalog, quoted, some_of
from shortlist_core.data.field_types import SAMPLE_VALUES
from shortlist_core.data.labels import cell_labels, check_labels, warn_of_total
from shortlist_core.data.readers.frames import frame_table
from shortlist_core.data.readers.tables import find_column, open_table
from shortlist_core.data.table import TYPED_NAME, Places, ShortRow, Table, is_missing, name_key
from shortlist_core.errors import DataError, InputError, shown
from shortlist_core.format.schema import CatalogColumns
from shortlist_core.inputs.records import as_category, as_text, plain_cell
from shortlist_core.inputs.text import checked_text
from shortlist_core.system.progress import note, warn
from shortlist_core.values.numbers import column_marks

ID, LABEL, TEXT = "id", "label", "text"
MAX_OBJECT_KEYS = 100
"""The most keys in one column of objects, over all rows. Each is an attribute of every label."""
_ID_WORDS = ("id", "sku", "handle", "slug", "code", "key", "uuid", "asin", "isbn")
_PROSE_WORDS = ("title", "name", "description", "desc", "summary", "overview", "abstract", "body", "text")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD = re.compile(r"[\u3040-\u9fff]|(?<!\S)[^\W\d_]{2}")

Row = Mapping[str, Any]


@dataclass(frozen=True)
class _Listing:
    """A catalog's distinct rows."""

    table: Table
    rows: dict[str, Row]
    """Each label's row, by its name."""
    numbers: list[int]

    def place(self, column: str) -> Callable[[int], str]:
        name, unit = self.table.name, self.table.unit
        return lambda row: f"{name}, {unit} {self.numbers[row]}: the column {column!r:.60}"

    def cells(self, column: str, read: Callable[[Any], Any] = plain_cell) -> list[Any]:
        cells = [None if is_missing(cell := row.get(column)) else cell for row in self.rows.values()]
        return read_present(cells, read, self.place(column))


def read_catalog(
    source: Any,
    encoding: str | None = None,
    known: Catalog | None = None,
    id_column: str | None = None,
    text_columns: str | Sequence[str] | None = None,
    label_column: str | None = None,
) -> Catalog:
    """`source` is a path or a data frame. `label_column` is that of the examples, which the ids may share.

    It is read as the `known` catalog was, whose values stand in for the keys that a row leaves out.
    """
    text_columns = [text_columns] if isinstance(text_columns, str) else text_columns or []
    if not isinstance(text_columns, list | tuple) or not all(
        isinstance(name, str) for name in (*text_columns, id_column or "")
    ):
        raise InputError(f"a catalog's columns are named by strings, not {shown((id_column, text_columns))}")
    known = known or Catalog(())
    before = known.columns or CatalogColumns(None, [TEXT] if known.texts else [], {})
    ids = [id_column] if id_column else list(filter(None, [before.id, ID, LABEL, label_column]))
    table, rows = _rows(source, [*ids, *text_columns, *before.texts, *_ID_WORDS, *_PROSE_WORDS], encoding)
    names = find_column(table, ids, "--catalog-id-column") if id_column else _id_column(table, rows, ids)
    listing = _distinct(table, rows, names)
    others = [column for column in table.columns if column != names]
    cells = {column: listing.cells(column) for column in others if name_key(column) != TEXT}
    kinds = {column: _type(column, values, known) for column, values in cells.items()}

    chosen = [find_column(table, [name], "--catalog-text-column") for name in text_columns]
    if not chosen and any(_named(table.columns, [name]) for name in before.texts):
        chosen = [next(iter(_named(table.columns, [name])), name) for name in before.texts]
    described = chosen or [column for column in _named(others, [TEXT]) if any(listing.cells(column, bool))]
    guessed = not described
    if guessed:
        prose = [
            column for column in cells if kinds[column] == "category" and _is_prose(column, cells[column])
        ]
        described = sorted(prose, key=lambda column: not {"title", "name"} & set(_words(column)))
    texts = _texts(listing, described, known)
    remembered = described
    if guessed and before.texts:  # a list of prices with short names must not replace the descriptions
        texts = {name: text for name, text in texts.items() if name not in known.ids}
        remembered = before.texts
    if list(map(name_key, [names, *described])) not in ([ID, TEXT], [LABEL, TEXT]):
        words = (
            f"the texts in {', '.join(quoted(described)):.500}" if described else "the rest are attributes"
        )
        note(f"{table.name}: the ids are in {names!r:.60}, and {words}")

    attributes, spellings = _attributes(listing, cells, kinds, described, known)
    columns = CatalogColumns(names, remembered, before.spellings | spellings)
    written = {
        name: written_values(attributes[name].type, cells[column], spellings.get(name, ""))
        for column in cells
        for name in [_attribute_name(column, known)]
    }
    return Catalog(tuple(listing.rows), texts, attributes, columns=columns, written=written)


def _rows(source: Any, wanted: list[str], encoding: str | None) -> tuple[Table, list[tuple[int, Row]]]:
    """Each key of an object is a column."""
    if isinstance(source, str | os.PathLike):
        table = open_table(Path(source), wanted, encoding)
    elif isinstance(source, dict) or hasattr(source, "columns") or hasattr(source, "column_names"):
        table = frame_table(source)
    else:
        raise DataError(f"the catalog is a file or a data frame, not a {type(source).__name__}")
    rows: list[tuple[int, Row]] = []
    for number, row in table.rows:
        if isinstance(row, ShortRow):
            raise DataError(
                f"{table.name}, {table.unit} {number}: the row that starts with "
                f"{shown(next(iter(row.values())))} has fewer fields than the header, as if it were cut off; "
                "give it all of them, blank or not"
            )
        rows.append((number, flattened(row) if table.typed else row))
    if not table.typed or not rows:
        return table, rows
    columns = dict.fromkeys(column for _, row in rows for column in row)
    objects = Counter(column.partition(".")[0] for column in columns.keys() - table.columns)
    unread = [column for column, keys in objects.items() if keys > MAX_OBJECT_KEYS]
    unread += dict.fromkeys(key for _, row in rows for key, cell in row.items() if _is_nested(cell))
    if unread:
        warn(
            f"{table.name}: left out the column(s) {some_of(quoted(unread))}, which hold lists of lists or "
            f"objects, or objects with more than {MAX_OBJECT_KEYS} keys in all"
        )
    kept = [name for name in columns if name not in unread and name.partition(".")[0] not in unread]
    return replace(table, columns=kept), rows


def _is_nested(cell: Any) -> bool:
    return isinstance(cell, list) and any(isinstance(member, list | dict) for member in cell)


def _named(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    return [column for name in names for column in columns if name_key(column) == name_key(name)]


def _words(column: str) -> list[str]:
    """movieId as movie and id, and "Body (HTML)" as body."""
    return [word.lower() for word in _NAME_WORD.findall(re.sub(r"\(.*", "", TYPED_NAME.sub("", column)))]


def _id_column(table: Table, rows: list[tuple[int, Row]], names: list[str]) -> str:
    """One of `names`; or else one that is named like an id, and is the first column or the only such key."""
    if found := _named(table.columns, names):
        return find_column(table, found[:1], "--catalog-id-column")
    alike = [
        column
        for at, column in enumerate(table.columns)
        if set(_words(column)[-1:]) & set(_ID_WORDS) or (at == 0 and name_key(column).endswith(_ID_WORDS))
    ]
    distinct = [column for column in alike if len({str(row.get(column)) for _, row in rows}) == len(rows)]
    if table.columns[:1] == (distinct or alike)[:1] != [] or len(distinct) == 1:
        return (distinct or alike)[0]
    raise DataError(
        f"{table.name} has no column named 'id' or 'label', and no other that plainly holds the ids. "
        f"Its columns are {', '.join(map(repr, table.columns[:30])):.500}; "
        "choose one with --catalog-id-column"
    )


def _distinct(table: Table, numbered: list[tuple[int, Row]], column: str) -> _Listing:
    rows, numbers, blanks = dict[str, Row](), dict[str, int](), Places()
    for number, row in numbered:
        try:
            if not isinstance(name := cell_labels(row.get(column), None, False), str | None):
                raise InputError(f"the {column} is a list, but a catalog has one label a row")
            if name is None:
                blanks.add(number)
            elif name not in rows:
                rows[name], numbers[name] = row, number
            elif repr(rows[name]) != repr(row):
                raise InputError(f"{name!r:.80} is also at {table.unit} {numbers[name]}, with other values")
        except InputError as error:
            raise DataError(f"{table.name}, {table.unit} {number}: {error}") from None
    if blanks:
        warn(f"{table.name}: left out {blanks.count:,} row(s) with a blank {column}: {table.unit} {blanks}")
    if not rows:
        raise DataError(f"{table.name} lists no label")
    check_labels(list(rows), list(numbers.values()), table)
    warn_of_total(table, numbers[last := next(reversed(rows))], [last])
    return _Listing(table, rows, list(numbers.values()))


def _is_prose(column: str, cells: list[Any]) -> bool:
    """Mostly distinct strings: of any words under a name such as `title`, and else of three or more."""
    texts = [cell for cell in cells[:: 1 + len(cells) // SAMPLE_VALUES] if isinstance(cell, str)]
    words, distinct = sum(len(_WORD.findall(text[:200])) for text in texts), len(set(texts))
    if set(name := _words(column)[-1:]) & set(_PROSE_WORDS):
        return words > 0 and (name == _words(column) or 2 * distinct > len(texts))
    is_listed = any("|" in text for text in texts) or sum(text.count(",") for text in texts) >= words / 2
    return words >= 3 * len(texts) > 0 and distinct >= 0.8 * len(texts) and not is_listed


def _texts(listing: _Listing, columns: list[str], known: Catalog) -> dict[str, str]:
    """Each label's text. Several columns give a line each, so that a row which lacks one keeps that line."""
    parts = [listing.cells(column, lambda cell: checked_text(as_text(cell))) for column in columns]
    texts = {}
    for (name, row), *lines in zip(listing.rows.items(), *parts, strict=True):
        if len(lines) > 1 and any(lines):
            old = known.texts.get(known.former.get(name, name), "").split("\n") + [""] * len(lines)
            lines = [
                " ".join((part or "").split()) if column in row else line
                for column, part, line in zip(columns, lines, old, strict=False)
            ]
        if any(lines):
            texts[name] = "\n".join(lines).rstrip("\n")
    return texts


def _attribute_name(column: str, known: Catalog) -> str:
    return next(iter(_named(known.attributes, [column])), TYPED_NAME.sub("", column.strip()))


def _type(column: str, cells: list[Any], known: Catalog) -> str:
    before = known.attributes.get(name := _attribute_name(column, known))
    if before and any(value is not None for value in before.values):
        return before.type
    return attribute_type(name, [cell for cell in cells if cell is not None])


def _attributes(
    listing: _Listing, cells: dict[str, list[Any]], kinds: dict[str, str], prose: list[str], known: Catalog
) -> tuple[dict[str, Attribute], dict[str, str]]:
    """With their spellings."""
    names = {column: _attribute_name(column, known) for column in cells}
    stored = known.columns.spellings if known.columns else {}
    before = {column: stored.get(name, "") for column, name in names.items()}
    before |= {column: " " for column in cells if column.endswith(":token_seq") and column not in prose}
    before |= column_marks(
        {column: values for column, values in cells.items() if kinds[column] == "number"}, before
    )
    attributes, spellings = {}, {}
    for column, name in names.items():
        kind, place = kinds[column], listing.place(column)
        if column in prose and kind == "category":  # whose commas make no list
            values = read_present(cells[column], as_category, place)
        else:
            (kind, values), spellings[name] = read_attribute(kind, cells[column], before[column], place)
        if earlier := known.attributes.get(name):
            for at, (label, row) in enumerate(listing.rows.items()):
                if column not in row and label in known.ids:
                    values[at] = earlier.value_as(kind, known.ids[label])
        attributes[name] = Attribute(kind, values)
    return attributes, {name: spelling for name, spelling in spellings.items() if spelling}
