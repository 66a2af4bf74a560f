"""Parquet, with list columns. The input's columns keep their types as far as its format has any."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.predict.output import (
    OutputColumns,
    RankedRows,
    json_text,
    plain_text,
    result_fields,
    spooled,
    utf8,
)
from shortlist_core.data.readers.parquet import open_parquet, record_batches
from shortlist_core.data.table import JsonNumber, Table
from shortlist_core.errors import DataError
from shortlist_core.request.ranking import Result

BYTES_PER_ROW_GROUP = 16 << 20

_RESULT_TYPES = {
    "labels": pa.list_(pa.string()),
    "scores": pa.list_(pa.float32()),
    "truncated": pa.bool_(),
    "familiarity": pa.float32(),
    "details": pa.string(),
    "error": pa.string(),
}
# The first that holds every kind of value in a column is its type. Any other column becomes text.
_SCALAR_TYPES = [
    ({"text"}, pa.string()),
    ({"bool"}, pa.bool_()),
    ({"int", "long"}, pa.int64()),
    ({"float32"}, pa.float32()),
    ({"int", "float32", "float"}, pa.float64()),
]
_TYPES = _SCALAR_TYPES + [
    ({"list", *(f"list of {kind}" for kind in kinds)}, pa.list_(item)) for kinds, item in _SCALAR_TYPES
]


def write_parquet(file: BinaryIO, output: OutputColumns, chunks: Iterable[RankedRows]) -> None:
    table, names = output.table, output.list_columns()
    added = pa.struct((field, _RESULT_TYPES[field]) for field in names)
    with ExitStack() as stack:
        if table.parquet_files:
            kept, parts = _stored_schema(table), _copied(table, chunks)
        else:
            chunks = stack.enter_context(spooled(chunks, file)) if table.typed else chunks
            kept = _inferred_schema(table.columns, chunks if table.typed else [])
            types = dict(zip(table.columns, kept.types, strict=True))
            parts = (
                ([_array(rows, *column) for column in types.items()], results) for rows, results in chunks
            )
        schema = pa.schema([*kept, *(field.with_name(names[field.name]) for field in added)], kept.metadata)
        writer = stack.enter_context(pq.ParquetWriter(file, schema, compression="zstd"))
        batches = (
            pa.record_batch(columns + pa.array(map(_fields, results), added).flatten(), schema=schema)
            for columns, results in parts
        )
        for group in _row_groups(batches):
            writer.write_table(pa.Table.from_batches(group))


def _fields(result: Result) -> dict[str, Any]:
    """Details are JSON, since a server does not tell their types."""
    fields = result_fields(result)
    return fields | {"details": json_text(fields["details"])} if fields.get("details") is not None else fields


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes) >= BYTES_PER_ROW_GROUP:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stored_schema(table: Table) -> pa.Schema:
    paths, schemas = list(table.parquet_files), []
    for path in paths:
        with open_parquet(path) as file:
            schemas.append(file.schema_arrow)
        if schemas[-1].types != schemas[0].types:
            raise DataError(f"{path} and {paths[0]} differ in their columns' types")
    first, metadata = schemas[0], schemas[0].metadata or {}
    partitions = [pa.field(name, pa.string()) for name in table.columns[len(first) :]]
    if partitions:
        metadata.pop(b"pandas", None)  # pandas would force their former types on the strings
    return pa.schema([*map(pa.Field.with_name, first, table.columns), *partitions], metadata or None)


def _copied(table: Table, chunks: Iterable[RankedRows]) -> Iterator[tuple[list[pa.Array], list[Result]]]:
    """The columns are read once more, as Arrow, because Python's values do not hold all its types."""
    results = (result for chunk in chunks for result in chunk.results)
    for path, shared in table.parquet_files.items():
        with open_parquet(path) as file:
            for batch in record_batches(file):
                partitions = [pa.array([value] * len(batch), pa.string()) for value in shared]
                yield batch.columns + partitions, list(islice(results, len(batch)))


def _inferred_schema(columns: list[str], chunks: Iterable[RankedRows]) -> pa.Schema:
    """Not by Arrow's own inference, which reads true as 1.0 among floats, and fails on a mixed column."""
    found: dict[str, set[str]] = {column: set() for column in columns}
    for chunk in chunks:
        for column, kinds in found.items():
            kinds.update(kind for row in chunk.rows for kind in _kinds(row.get(column)))
    return pa.schema(
        pa.field(utf8(column), next((type_ for held, type_ in _TYPES if kinds <= held), pa.string()))
        for column, kinds in found.items()
    )


def _kinds(cell: Any) -> set[str]:
    if isinstance(cell, np.ndarray) and cell.dtype.kind == "f":  # a row of a .npy file
        return {"list of float32" if cell.dtype.itemsize <= 4 else "list of float"}
    cell = _value(cell)
    if isinstance(cell, list):
        return {"list", *(f"list of {_kind(item)}" for item in cell if item is not None)}
    return set() if cell is None else {_kind(cell)}


def _kind(value: Any) -> str:
    if type(value) is int:  # a float holds whole numbers exactly only up to 2^53
        return "int" if abs(value) <= 2**53 else "long" if abs(value) < 2**63 else "other"
    if isinstance(value, str):
        return "text" if value.isascii() or utf8(value).decode() == value else "other"
    return {bool: "bool", float: "float"}.get(type(value), "other")


def _value(cell: Any) -> Any:
    if isinstance(cell, JsonNumber):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell)
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _array(rows: list[dict[str, Any]], column: str, type_: pa.DataType) -> pa.Array:
    cells = [row.get(column) for row in rows]
    if type_ == pa.string():
        return pa.array([None if cell is None else utf8(plain_text(cell)) for cell in cells], type_)
    return pa.array(list(map(_value, cells)), type_)
