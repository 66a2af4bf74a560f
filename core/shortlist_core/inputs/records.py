"""Records: named fields of text, categories, numbers, lists and sparse features."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from shortlist_core.errors import InputError
from shortlist_core.format.schema import Field
from shortlist_core.inputs.base import InputKind
from shortlist_core.inputs.text import checked_text
from shortlist_core.limits import MAX_FIELDS, MAX_JSON_BYTES, MAX_MEMBERS, MAX_VECTOR_VALUE
from shortlist_core.request.columns import named
from shortlist_core.values.lists import written_list
from shortlist_core.values.numbers import MAX_EXACT, Numeral, as_number, is_unclear

Record = dict[str, Any]
_WHOLE_FLOAT = re.compile(r"^(-?[0-9]+)[.,]0+$")


class RecordInput(InputKind):
    name = "record"
    preprocessors: ClassVar = {
        "fields": "shortlist_core.inputs.fields:FieldPreprocessor",
        "tokens": "shortlist_core.inputs.tokens:TokenPreprocessor",
    }
    has_names = True

    def holds(self, value: object) -> bool:
        return isinstance(value, Mapping)

    def claims(self, cell: Any) -> bool:
        return self.holds(cell) or (isinstance(cell, str) and cell.lstrip().startswith('{"'))

    def encode(self, value: object, dimension: int | None = None) -> bytes:
        return as_json(checked_record(value), self.name)

    def column_reader(self, folder: Path | None) -> Any:
        return checked_record


RECORD = RecordInput()


def checked_record(value: object) -> Record:
    """A mapping, a row of a data frame or JSON, as plain values. A missing one is None."""
    if isinstance(value, str | bytes):
        value = from_json(value, "record", '{"subject": "VPN is down"}')
    elif not isinstance(value, Mapping) and (row := named(value)).names:
        value = dict(zip(row.names, row.values, strict=True))
        if len(value) < len(row.names):
            raise InputError("two columns of the record have the same name")
    if not isinstance(value, Mapping):
        raise InputError(f"this model ranks records, but the input is of type {type(value).__name__}")
    if len(value) > MAX_FIELDS:
        raise InputError(f"the record has {len(value):,} fields; the limit is {MAX_FIELDS:,}")
    record = {}
    for name, cell in value.items():
        try:
            record[str(name)] = plain_cell(cell)
        except InputError as error:
            raise InputError(f"the field {name!r:.60}: {error}") from None
    return record


def plain_cell(cell: Any, nested: bool = False) -> Any:
    """As JSON holds it."""
    if isinstance(cell, Numeral) and is_unclear(cell):
        return float(cell)  # as a string it would be read in the column's spelling
    if isinstance(cell, str):
        return checked_text(cell) if cell and not cell.isspace() else None
    if isinstance(cell, np.datetime64):
        return None if np.isnat(cell) else str(cell)
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # of pandas, which is optional
        return None
    if isinstance(cell, Decimal) and cell.is_finite() and MAX_EXACT <= abs(cell) < 1e70:
        cell = int(cell)
    if isinstance(cell, int):
        return cell if cell.bit_length() < 256 else math.inf
    if isinstance(cell, float | Decimal):
        return None if math.isnan(cell) else float(cell)
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if nested or not isinstance(cell, Mapping | list | tuple | set | frozenset):
        raise InputError(f"it holds a {type(cell).__name__}; give text, a number, or a flat list of those")
    if len(cell) > MAX_MEMBERS:
        raise InputError(f"it has {len(cell):,} members; the limit is {MAX_MEMBERS:,}")
    if isinstance(cell, Mapping):
        return {checked_text(str(key)): plain_cell(member, True) for key, member in cell.items()}
    members = [plain_cell(member, True) for member in cell]
    return members if isinstance(cell, list | tuple) else sorted(members, key=str)


class Schema:
    """The fields that a model was trained on."""

    def __init__(self, stored: Iterable[Mapping[str, Any]]) -> None:
        self.fields = {field["name"]: Field(**field) for field in stored}
        self._readers = {
            name: partial(as_number, marks=field.marks) if field.marks else TYPES[field.type]
            for name, field in self.fields.items()
        }

    def values(self, value: object) -> Record:
        """What the record holds, in the model's order and each in the form of its field's type."""
        record, typed = checked_record(value), {}
        if unknown := [name for name in record if name not in self.fields]:
            known = ", ".join(map(repr, self.fields))
            raise InputError(f"unknown field {unknown[0]!r:.60}; the model's fields are {known:.500}")
        for name, field in self.fields.items():
            try:
                if (cell := record.get(name)) is not None and (cell := self._readers[name](cell)) is not None:
                    typed[name] = cell
            except InputError as error:
                raise InputError(f"the {field.type} field {name!r:.60}: {error}") from None
        return typed

    def text(self, value: object) -> str:
        """The text fields, joined in order."""
        return "\n".join(
            cell for name, cell in self.values(value).items() if self.fields[name].type == "text"
        )


def as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        raise InputError(f"it takes one value, not a {type(cell).__name__}")
    return str(cell)


def as_category(cell: Any) -> str:
    """Equal however a spreadsheet or a data frame has changed its case, or turned 7 into 7.0."""
    return _WHOLE_FLOAT.sub(r"\1", " ".join(unicodedata.normalize("NFKC", as_text(cell)).split()).casefold())


def as_members(cell: Any, separator: str = "") -> list[str]:
    return list(dict.fromkeys(map(as_category, written_members(cell, separator))))


def written_members(cell: Any, separator: str) -> list[Any]:
    if isinstance(cell, dict):
        raise InputError("it takes a list, not a dict")
    members = written_list(cell) if isinstance(cell, str) else cell
    if members is None and separator:
        members = [part for part in cell.split(separator) if part.strip()]
    members = members if isinstance(members, list) else [cell]
    return [member for member in members if member is not None]


def as_sparse(cell: Any) -> dict[str, float]:
    """From {"12": 0.5}, from libsvm's "12:0.5 40:1", or from a list of numbers, by position."""
    if isinstance(cell, str) and (listed := written_list(cell)) is not None:
        cell = listed
    if isinstance(cell, str):
        pairs: Any = [part.rpartition(":")[::2] for part in cell.split(maxsplit=MAX_MEMBERS)]
        if len(pairs) > MAX_MEMBERS:
            raise InputError(f"it has more members than the limit of {MAX_MEMBERS:,}")
    else:
        pairs = (
            cell.items() if isinstance(cell, dict) else enumerate(cell) if isinstance(cell, list) else None
        )
    try:
        features = {str(key): float(value) for key, value in pairs if value is not None}
    except (TypeError, ValueError, OverflowError):
        features = {"": 0}
    if "" in features or not all(abs(value) <= MAX_VECTOR_VALUE for value in features.values()):
        raise InputError(
            f"it takes names with numbers within ±{MAX_VECTOR_VALUE:,.0f}, as 12:0.5 40:1, not {cell!r:.40}"
        )
    return {key: value for key, value in features.items() if value}


TYPES: dict[str, Callable[[Any], Any]] = {
    "text": as_text,
    "category": as_category,
    "number": as_number,
    "list": as_members,
    "sparse": as_sparse,
}


def as_json(value: Any, kind: str) -> bytes:
    # A lone surrogate becomes its JSON escape, so a server judges it as `Ranker` does.
    return _within_limit(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace"), kind)


def from_json(content: Any, kind: str, example: str) -> Any:
    try:
        return json.loads(_within_limit(content, kind))
    except InputError:
        raise
    except (ValueError, RecursionError):
        text = content[:40].decode(errors="replace") if isinstance(content, bytes) else content
        raise InputError(
            f"this model ranks a {kind}, which is written as JSON such as {example}, not {text!r:.40}"
        ) from None


def _within_limit(content: Any, kind: str) -> Any:
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"the {kind} takes {len(content):,} bytes as JSON; the limit is {MAX_JSON_BYTES:,}")
    return content
