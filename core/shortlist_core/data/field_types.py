"""Infers the type of each field of the records that a model is to learn."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist_core.data.examples import Examples
from shortlist_core.data.table import name_key
from shortlist_core.errors import DataError, InputError
from shortlist_core.format.schema import Field
from shortlist_core.inputs.records import Schema, as_sparse
from shortlist_core.limits import MAX_FIELDS
from shortlist_core.system.progress import note
from shortlist_core.values.lists import written_list
from shortlist_core.values.numbers import NO_NUMBER, UnclearNumberError, as_amount, as_number, column_marks

SAMPLE_VALUES = 5_000
MIN_NUMBER_SHARE = 0.9
"""From here a column is of numbers, and a value that is none is a mistake."""
MAX_BUCKETS = 32
FEW_CATEGORIES = 20
WEIGHTS = {"text": 1.0, "category": 0.4, "number": 0.4, "list": 0.7, "sparse": 1.0}
MIN_TEXT_WEIGHT, LENGTH_POWER = 0.5, 0.2
"""A short field has few n-grams to share its weight, so at 1 they would be memorised."""
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|zip|code|sku))$|[a-z]I[dD]$")
_FRACTION = re.compile(r"-?\d+(\.\d+|(\.\d+)?e[-+]?\d+)")


def with_fields(examples: Examples) -> Examples:
    """Records with their schema, which is printed. Other inputs have none."""
    given = {name_key(name): kind for name, kind in examples.columns.types.items()}
    if examples.kind != "record":
        if given:
            raise InputError(
                f"column types are for records, but {examples.source} holds {examples.kind} inputs; "
                "name the record's columns with --input-column"
            )
        return examples
    columns: dict[str, list[Any]] = {name: [] for name in examples.columns.fields}
    for record in examples.inputs:
        for name, cell in record.items():
            columns.setdefault(name, []).extend([cell] * (cell is not None))
        if len(columns) > MAX_FIELDS:
            raise DataError(f"the records of {examples.source} have more than {MAX_FIELDS:,} fields in all")
    if unknown := [name for name in examples.columns.types if name_key(name) not in map(name_key, columns)]:
        raise InputError(f"a type is given for {unknown[0]!r}, which is not an input column")
    kinds = {name: given.get(name_key(name)) or inferred_type(name, cells) for name, cells in columns.items()}
    marks = column_marks({name: cells for name, cells in columns.items() if kinds[name] == "number"}, {})
    lengths = {name: _mean_length(cells) for name, cells in columns.items() if kinds[name] == "text"}
    shares = {name: length / max(lengths.values()) for name, length in lengths.items()}
    fields = [
        _field(name, cells, kinds[name], shares.get(name, 1), marks.get(name, ""))
        for name, cells in columns.items()
    ]
    note(
        f"Fields: {', '.join(f'{f.name} ({f.type})' for f in fields):.2000}; --column-type sets another type"
    )
    stored = [field._asdict() for field in fields]
    examples.each(Schema(stored).values)  # a bad value is reported with its row
    return replace(examples, fields=stored)


def _mean_length(cells: list[Any]) -> float:
    return max(1, sum(len(str(cell)) for cell in cells) / max(1, len(cells)))


def _field(name: str, cells: list[Any], kind: str, share: float, marks: str) -> Field:
    """`share` is a text's mean length over the longest text field's."""
    sample, edges = cells[:: 1 + len(cells) // SAMPLE_VALUES], []
    if kind == "number":
        numbers = []
        for cell in sample:
            with suppress(InputError):
                numbers.append(as_number(cell, marks))
        edges = _edges(np.array([number for number in numbers if number is not None], float))
    return Field(
        name, kind, round(WEIGHTS[kind] * max(MIN_TEXT_WEIGHT, share**LENGTH_POWER), 2), edges, marks
    )


def _edges(numbers: np.ndarray) -> list[float]:
    """Halfway between values, so that none lies on an edge, and a common one has a bucket to itself."""
    buckets = np.clip(len(numbers) ** 0.5 / 2, 2, MAX_BUCKETS)
    distinct, counts = np.unique(numbers, return_counts=True)
    bucket = (counts.cumsum() - counts / 2) * buckets // max(1, len(numbers))
    return (distinct[1:] / 2 + distinct[:-1] / 2)[np.diff(bucket) > 0].tolist()


def inferred_type(name: str, cells: Sequence[Any]) -> str:
    cells = cells[:: 1 + len(cells) // SAMPLE_VALUES]
    cells = [listed if isinstance(c, str) and (listed := written_list(c)) is not None else c for c in cells]
    nested = [cell for cell in cells if isinstance(cell, list | dict)]
    if nested and 2 * len(nested) >= len(cells):
        if any(isinstance(cell, dict) for cell in nested):
            return "sparse"
        members = [str(member) for cell in nested for member in cell[:3]]
        return "sparse" if members and all(map(_FRACTION.fullmatch, members)) else "list"
    texts = [text for cell in cells if (text := str(cell).strip()).casefold() not in NO_NUMBER]
    if not texts:
        return "category"
    amounts = list(filter(None, map(as_amount, texts)))
    if len(amounts) >= MIN_NUMBER_SHARE * len(texts):
        is_code = _IDENTIFIER.search(name.strip()) or any(re.fullmatch(r"0\d+", text) for text in texts)
        is_code = is_code or len({amount.unit for amount in amounts} - {""}) > 1  # $5 and ¥5 have no order
        if is_code or sum(map(_is_number, texts)) >= len(texts) / 2:  # versions and dates have dots too
            return "category" if is_code else "number"
    spaced, distinct = sum(" " in text for text in texts), len(set(texts))
    if spaced:
        with suppress(InputError):
            if all(":" in text and as_sparse(text) is not None for text in texts):
                return "sparse"
    few = distinct <= FEW_CATEGORIES and sum(text.count(" ") for text in texts) <= 2 * len(texts)
    return "category" if 2 * distinct <= len(texts) and (few or 10 * spaced < len(texts)) else "text"


def _is_number(text: str) -> bool:
    try:
        return as_number(text) is not None
    except InputError as error:
        return isinstance(error, UnclearNumberError)
