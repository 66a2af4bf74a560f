"""One pass over a labelled table, which checks each row's cells."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.data.columns import LABELS, Columns, input_cell
from shortlist_core.data.labels import cell_labels, warn_of_look_alikes, warn_of_total, written_labels
from shortlist_core.data.readers.tables import find_column
from shortlist_core.data.table import Places, Table, column_kind, is_missing, name_key, read_cells
from shortlist_core.errors import DataError, InputError
from shortlist_core.inputs.base import InputKind
from shortlist_core.inputs.histories import HISTORY
from shortlist_core.inputs.records import RECORD
from shortlist_core.limits import MAX_ROW_LABELS, MAX_WEIGHT
from shortlist_core.system.progress import note, warn
from shortlist_core.values.lists import written_list
from shortlist_core.values.numbers import as_number, decimal_marks
from shortlist_core.values.times import read_times


class LabelledRows(NamedTuple):
    kind: InputKind
    columns: Columns
    """As the table spells them."""
    used: set[str]
    numbers: list[int]
    inputs: list[Any]
    labels: list[Any]
    weights: np.ndarray
    groups: list[str]
    """Or the users of events. It is empty without its column."""
    baskets: list[str]
    times: np.ndarray | None
    positions: list[int]
    grades: list[dict[str, float]]
    """Of each row's labels. It is empty without its column."""


def read_rows(table: Table, columns: Columns) -> LabelledRows:
    asked = {"group": columns.group, "time": columns.time, "weight": columns.weight, "user": columns.user}
    asked |= {"grade": columns.grade, "basket": columns.basket}
    roles = {role: find_column(table, [name], f"--{role}-column") for role, name in asked.items() if name}
    source, label_name = roles.get("user") or columns.find_input(table), columns.find_label(table)
    sources = [source] if isinstance(source, str) else list(source.values())
    if label_name in sources:
        raise DataError(f"{table.name}: the column {label_name!r} cannot be both the input and the label")
    input_name = source if isinstance(source, str) else "record"
    are_sets = columns.multilabel or name_key(label_name) == LABELS
    kind: InputKind | None = HISTORY if columns.user else None
    read: Any = str
    numbers, positions, inputs, labels, weights = [], [], [], [], []
    others: dict[str, list[Any]] = {role: [] for role in roles if role not in ("weight", "grade")}
    grades: list[dict[str, Any]] = []
    blanks, weightless = {input_name: Places(), label_name: Places()}, 0
    spellings = {role: known for role, known in columns.spellings.items() if role in roles}
    for position, (number, row) in enumerate(table.rows):
        cell = input_cell(row, source)
        try:
            label = cell_labels(row.get(label_name), columns.separator, are_sets)
            if (no_input := is_missing(cell) or (isinstance(cell, dict) and not cell)) or label is None:
                place = row[table.columns[0]] if table.unit == "file" else number
                blanks[input_name if no_input else label_name].add(place)
                continue
            # Any spelling tells a 0. The others are read once the column has shown its own.
            if "weight" in roles and not _weight(row.get(roles["weight"]), "."):
                weightless += 1
                continue
            if kind is None:
                kind = column_kind(table, source, cell) if isinstance(source, str) else RECORD
                read = kind.column_reader(table.folder)
            inputs.append(read(cell))
            if "grade" in roles:
                grades.append(
                    _graded(row.get(label_name), row.get(roles["grade"]), columns.separator, are_sets)
                )
            for role, cells in others.items():
                if is_missing(other := row.get(roles[role])):
                    raise InputError(f"the {roles[role]} is blank, and the split needs it")
                cells.append(other)
        except InputError as error:
            raise DataError(f"{table.name}, {table.unit} {number}: {error}") from None
        numbers.append(number)
        positions.append(position)
        labels.append(label)
        weights.append(row[roles["weight"]] if "weight" in roles else 1.0)
    for name, places in blanks.items():
        if places:
            warn(f"{table.name}: left out {places.count:,} row(s) with a blank {name}: {table.unit} {places}")
    if weightless:
        note(f"{table.name}: {weightless:,} row(s) have a weight of 0, and so are no evidence")
    if kind is None or not numbers or not any(labels):
        hint = "; put the files of each label in a subfolder of that name" if table.unit == "file" else ""
        hint = ", and a weight above 0" if weightless else hint
        raise DataError(f"{table.name} has no rows with both {input_name} and {label_name}{hint}")

    def place_of(row: int) -> str:
        return f"{table.name}, {table.unit} {numbers[row]}"

    times = None
    if "weight" in roles:
        spellings["weight"] = decimal_marks(weights) or spellings.get("weight", "")
        weights = read_cells(weights, partial(_weight, marks=spellings["weight"]), place_of)
    if "time" in roles:
        times, spellings["time"] = read_times(others["time"], place_of, spellings.get("time", ""))
    marks = decimal_marks([cell for row in grades for cell in row.values()])
    groups = list(map(str, others.get("user") or others.get("group") or ()))
    warn_of_look_alikes(groups, numbers[: len(groups)], table, "user" if columns.user else "group")
    named: Any = (values for values in (inputs, labels, groups) if values and isinstance(values[-1], str))
    warn_of_total(table, numbers[-1], (values[-1] for values in named if values.count(values[-1]) == 1))
    found = replace(
        columns,
        spellings={role: spelling for role, spelling in spellings.items() if spelling},
        input=source if isinstance(source, str) and not columns.user else None,
        fields=() if isinstance(source, str) else tuple(source),
        label=label_name,
        **roles,  # type: ignore[arg-type]
    )
    used = {*sources, label_name, *roles.values()}
    return LabelledRows(
        kind,
        found,
        used,
        numbers,
        inputs,
        labels,
        np.array(weights, np.float32),
        groups,
        list(map(str, others.get("basket", ()))),
        times,
        positions,
        read_cells(
            grades,
            lambda row: {label: _weight(cell, marks, "grade") for label, cell in row.items()},
            place_of,
        ),
    )


def _graded(labels: Any, grades: Any, separator: str | None, are_sets: bool) -> dict[str, Any]:
    """A row's labels, each with the cell of its grade."""
    listed = written_labels(labels, separator, are_sets)
    if isinstance(listed, str):
        return {listed: grades}
    if isinstance(grades, str):
        grades = written_list(grades, MAX_ROW_LABELS) or (grades.split(separator) if separator else [grades])
    grades = (
        [] if is_missing(grades) or not listed else list(grades) if hasattr(grades, "__len__") else [grades]
    )
    if len(grades) != len(listed or ()):
        raise InputError(f"the row has {len(listed or ()):,} label(s), but {len(grades):,} grade(s)")
    return dict(zip(listed or (), grades, strict=True))


def _weight(cell: Any, marks: str, role: str = "weight") -> float:
    try:
        weight = None if is_missing(cell) else as_number(cell, marks)
    except InputError as error:
        raise InputError(f"the {role} {error}") from None
    if weight is None:
        raise InputError(f"the {role} is missing; write 0 for a row that is no evidence")
    if not 0 <= weight <= MAX_WEIGHT:
        raise InputError(f"the {role} is {cell!s:.40}; {role}s run from 0 to {MAX_WEIGHT:g}")
    return weight and max(weight, 1 / MAX_WEIGHT)
