"""Labelled examples, from a file, a folder, a data frame or lists."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from shortlist_core.data.catalog import Catalog
from shortlist_core.data.columns import LABEL, Columns, input_cell
from shortlist_core.data.events import Histories, event_order
from shortlist_core.data.label_sets import LabelSets
from shortlist_core.data.labels import check_labels, read_labels
from shortlist_core.data.readers.frames import as_list, frame_table
from shortlist_core.data.readers.tables import open_table
from shortlist_core.data.readers.text_files import check_encoding
from shortlist_core.data.rows import read_rows
from shortlist_core.data.table import Table, read_cells
from shortlist_core.errors import DataError
from shortlist_core.inputs import KINDS
from shortlist_core.limits import MAX_ROW_LABELS
from shortlist_core.request.columns import column_names, holds_numbers
from shortlist_core.system.progress import note, warn


@dataclass(frozen=True)
class Examples:
    """Inputs with their true labels, and the place that each row came from."""

    kind: str
    """The name of their `InputKind`."""
    inputs: Sequence[Any]
    """Vectors are views of their source, where that holds float32. No image is opened yet."""
    targets: LabelSets
    catalog: Catalog
    source: str
    unit: str
    numbers: list[int]
    columns: Columns = field(default_factory=Columns)
    """As the source spells them. Inputs that came without a table have none."""
    unused_columns: Sequence[str] = ()
    groups: np.ndarray | None = None
    group_names: Sequence[str] = ()
    """By their numbers."""
    times: np.ndarray | None = None
    fields: Sequence[dict[str, Any]] = ()
    """A record's fields, once their types are inferred: each a `Field`."""
    described: int = 0
    """So many last rows are the texts of labels."""
    positions: Sequence[int] = ()
    """The rows' positions in their table, from 0. A selection of the rows has none."""

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def labels(self) -> list[Any]:
        """Each row's label, or its list of them."""
        return self.targets.named(self.catalog.names)

    @property
    def label_names(self) -> list[str]:
        """Those that a row has as its label. The catalog also has the items that are only in histories."""
        return [self.catalog.names[label] for label in np.unique(self.targets.ids).tolist()]

    @property
    def labels_with_rows(self) -> np.ndarray:
        """[ids]: whether a row has the label, other than the row of its own text."""
        ids = self.targets.ids[: len(self.targets.ids) - self.described]
        return np.bincount(ids, minlength=len(self.catalog)) > 0

    @cached_property
    def keys(self) -> np.ndarray:
        """A hash of each input [rows]. Inputs that a model could hardly tell apart have the same one."""
        identity = KINDS[self.kind].identity
        digests = self.each(lambda value: blake2b(identity(value), digest_size=8).digest())
        return np.frombuffer(b"".join(digests), "<u8")

    @cached_property
    def originals(self) -> np.ndarray:
        """The first row with exactly the same input, for each row."""
        _, numbers, counts = np.unique(self.keys, return_inverse=True, return_counts=True)
        originals, content, first = np.arange(len(self)), KINDS[self.kind].content, dict[bytes, int]()
        for row in np.flatnonzero(counts[numbers] > 1).tolist():
            originals[row] = first.setdefault(
                blake2b(content(self.inputs[row]), digest_size=16).digest(), row
            )
        return originals

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        """The function's result for each input, or the error of the first bad row, with its place."""
        return read_cells(self.inputs, function, self.place)

    def in_catalog(self, catalog: Catalog) -> Self:
        """With the ids of a catalog that knows all of its labels, by their present or former names.

        Histories lose the items that it does not know.
        """
        ids, inputs = np.array([catalog.ids.get(name, -1) for name in self.catalog.names], int), self.inputs
        if isinstance(inputs, Histories):
            inputs = inputs.renumbered(ids, catalog)
        return replace(self, inputs=inputs, targets=self.targets.renumbered(ids).distinct(), catalog=catalog)

    def place(self, row: int) -> str:
        if row >= len(self) - self.described:
            return f"the text of the label {self.catalog.names[self.targets.ids[row - len(self)]]!r:.80}"
        return f"{self.source}, {self.unit} {self.numbers[row]}"

    def take(self, rows: Sequence[int]) -> Self:
        taken = replace(
            self,
            inputs=self.inputs[np.asarray(rows, int)]
            if isinstance(self.inputs, Histories)
            else [self.inputs[row] for row in rows],
            targets=self.targets.take(rows),
            numbers=[self.numbers[row] for row in rows],
            positions=(),
            described=self.described and sum(row >= len(self) - self.described for row in rows),
            groups=None if self.groups is None else self.groups[rows],
            times=None if self.times is None else self.times[rows],
        )
        if "keys" in vars(self):
            vars(taken)["keys"] = self.keys[np.asarray(rows, int)]
        return taken


def warn_of_overlap(examples: Examples, training_keys: np.ndarray) -> None:
    if seen := np.isin(examples.keys, training_keys).sum():
        warn(
            f"{examples.source}: {seen / len(examples):.1%} of the rows ({seen:,} of {len(examples):,}) "
            "have an input that the model trained on, so it may do worse on new ones"
        )


def read_examples(
    data: Any,
    labels: Any = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    weights: Any = None,
) -> Examples:
    """`data` is a path or a data frame; or the inputs, whose `labels` are a list or a path."""
    check_encoding(encoding)
    columns = columns or Columns()
    if labels is not None:
        if (
            named := columns.group
            or columns.time
            or columns.user
            or (not columns.optional_weight and columns.weight)
        ):
            raise DataError(
                f"inputs with separate labels have no column {named!r}; give one table that has all"
            )
        return _paired(data, labels, weights, columns, encoding)
    if weights is not None:
        raise DataError("weights go with separate labels; for a table, name its weight_column")
    if _is_matrix_file(data) or isinstance(data, np.ndarray):
        name = data if _is_matrix_file(data) else "an array"
        raise DataError(f"{name} holds no labels; give them with --labels FILE, or labels= in Python")
    if isinstance(data, str | os.PathLike):
        table = open_table(Path(data), columns.wanted, encoding)
    elif isinstance(data, dict) or hasattr(data, "columns") or hasattr(data, "column_names"):
        table = frame_table(data)
    else:
        raise DataError(f"expected a file or a data frame, or inputs and labels; got a {type(data).__name__}")
    return _examples(table, columns)


def _is_matrix_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".npy"


def _paired(inputs: Any, labels: Any, weights: Any, columns: Columns, encoding: str | None) -> Examples:
    name, features = "the data", column_names(inputs)
    if _is_matrix_file(inputs):
        name, inputs = str(inputs), [row["vector"] for _, row in open_table(Path(inputs)).rows]
    elif isinstance(inputs, str | os.PathLike):
        raise DataError(f"{inputs} must hold its own labels; separate ones go with a .npy file or a list")
    if features and (columns.types or not holds_numbers(inputs)):
        frame = frame_table(inputs)
        fields = replace(columns, input=columns.input or frame.columns, model=None).find_input(frame)
        inputs, features = [input_cell(row, fields) for _, row in frame.rows], None
    elif columns.input:
        warn(f"the input column {columns.input!r} is not used, since the inputs come without a table")
    if isinstance(labels, str | os.PathLike):
        path, inputs = labels, as_list(inputs)
        labels = read_labels(Path(path), columns.label or LABEL, encoding)
        if len(inputs) != len(labels):
            raise DataError(f"{name} has {len(inputs):,} rows, but {path} has {len(labels):,} labels")
    elif getattr(labels, "ndim", 1) == 2:
        labels = _columns_of(labels)
    cells = {"input": inputs, LABEL: labels} | ({} if weights is None else {"weight": weights})
    renamed = replace(
        columns, input="input", label=LABEL, weight=None if weights is None else "weight", types={}
    )
    examples = _examples(replace(frame_table(cells), name=name), renamed)
    return replace(
        examples, columns=Columns(separator=columns.separator, types=columns.types, features=features)
    )


def _columns_of(indicators: Any) -> list[Any]:
    """A matrix [rows, labels] of 0 and 1 as lists of its columns' names, or else numbers."""
    names = column_names(indicators) or range(indicators.shape[1])
    if len(names) == 1:
        return list(np.asarray(indicators)[:, 0])
    matrix = indicators.tocsr() if hasattr(indicators, "tocsr") else np.asarray(indicators)
    rows, places = matrix.nonzero()
    if len(rows) and len(wrong := np.flatnonzero(np.ravel(matrix[rows, places]) != 1)):
        raise DataError(f"the labels, row {rows[wrong[0]]}: a matrix of labels holds only 0 and 1")
    lists: list[Any] = [[] for _ in range(matrix.shape[0])]
    for row, place in zip(rows.tolist(), places.tolist(), strict=True):
        lists[row].append(names[place])
    return lists


def _examples(table: Table, columns: Columns) -> Examples:
    columns = columns.for_table(table)
    rows = read_rows(table, columns)
    labels, inputs, kind, found = rows.labels, rows.inputs, rows.kind.name, rows.columns
    lists = [[label] if isinstance(label, str) else label for label in labels]
    names = [name for row_labels in lists for name in row_labels]
    check_labels(
        names,
        [number for row_labels, number in zip(lists, rows.numbers, strict=True) for _ in row_labels],
        table,
    )
    catalog = Catalog(
        tuple(sorted(set(names).union(*inputs if kind == "history" and not found.user else ())))
    )
    are_lists = not all(isinstance(label, str) for label in labels)
    targets = LabelSets.of(lists if are_lists else labels, catalog.ids)
    group_names, groups = np.unique(rows.groups, return_inverse=True)
    examples = Examples(
        kind,
        Histories.of_lists(inputs, catalog) if kind == "history" and not found.user else inputs,
        replace(targets, weights=rows.weights),
        catalog,
        table.name,
        table.unit,
        rows.numbers,
        found,
        unused_columns=[]
        if table.unit == "file"
        else [name for name in table.columns if name not in rows.used],
        groups=groups if rows.groups else None,
        group_names=group_names.tolist(),
        times=rows.times,
        positions=rows.positions,
    )
    if kind == "history" and (are_lists or columns.multilabel):
        raise DataError(f"{table.name}: a history has one next item, so its labels cannot be lists")
    if found.user:
        return _as_events(examples, rows.baskets)
    if rows.grades:
        return _with_grades(examples, rows.grades)
    return _with_joined_pairs(examples) if columns.multilabel and not are_lists else examples


def _as_events(events: Examples, baskets: list[str]) -> Examples:
    """In order, each with what its user did before as its input."""
    order, firsts, copies = event_order(
        users := cast(np.ndarray, events.groups), events.times, events.targets.ids, baskets
    )
    if len(copies):
        note(
            f"Left out {len(copies):,} event(s) with the user, item and {'basket' if baskets else 'time'} "
            f"of another; the first is at {events.place(copies.min())}"
        )
    events = events.take(order.tolist())
    return replace(
        events, inputs=Histories.of_events(users[order], firsts[order], events.targets.ids, events.catalog)
    )


def _with_joined_pairs(pairs: Examples) -> Examples:
    """One row for each input, with the labels of all its rows."""
    originals, weights = pairs.originals, pairs.targets.weights
    if len(unequal := np.flatnonzero(weights != weights[originals])):
        raise DataError(
            f"{pairs.place(unequal[0])}: its weight differs from that of its input's first row. An input's "
            "labels share one weight; for a weight for each pair, as in a click log, leave out --multi-label"
        )
    sets: dict[int, set[str]] = defaultdict(set)
    for original, label in zip(originals.tolist(), pairs.labels, strict=True):
        sets[original].add(label)
        if len(sets[original]) > MAX_ROW_LABELS:
            raise DataError(
                f"{pairs.place(original)}: its input has more than {MAX_ROW_LABELS:,} labels, the limit"
            )
    joined = pairs.take(list(sets))
    targets = LabelSets.of(list(map(sorted, sets.values())), pairs.catalog.ids)
    return replace(joined, targets=replace(targets, weights=joined.targets.weights))


def _with_grades(rows: Examples, grades: list[dict[str, float]]) -> Examples:
    """One row for each input, with the labels that were judged above 0. Of two grades, the higher counts."""
    judged: dict[int, dict[str, float]] = defaultdict(dict)
    for original, row_grades in zip(rows.originals.tolist(), grades, strict=True):
        for label, grade in row_grades.items():
            if grade > judged[original].get(label, 0):
                judged[original][label] = grade
    if not any(judged.values()):
        raise DataError(f"{rows.source} has no label with a grade above 0")
    joined, flat = rows.take(list(judged)), [grade for row in judged.values() for grade in row.values()]
    targets = LabelSets.of(list(map(list, judged.values())), rows.catalog.ids)
    return replace(joined, targets=replace(targets, weights=joined.targets.weights, grades=np.array(flat)))


def no_examples(kind: str) -> Examples:
    return Examples(
        kind, [], LabelSets.one_each(np.zeros(0, np.int64)), Catalog(()), "the catalog", "row", []
    )
