"""Which columns of a table hold the inputs, the labels and the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shortlist_core.data.readers.tables import find_column
from shortlist_core.data.table import Table, is_missing, name_key
from shortlist_core.errors import DataError, InputError
from shortlist_core.format.schema import Description
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.records import TYPES
from shortlist_core.limits import MAX_FIELDS
from shortlist_core.system.progress import warn

LABEL, LABELS = "label", "labels"
_GRADES = ("grades", "grade")
_LATER_NAMES = ("record", "history")
"""A table with a `text` column may have these for other ends."""


@dataclass(frozen=True)
class Columns:
    input: str | Sequence[str] | None = None
    """The input's column: by default the one named after a kind of input. Several make a record."""
    label: str | None = None
    """The label's column: by default the model's, then `label` or `labels`."""
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    optional_weight: bool = False
    """Whether a table may lack that column, as validation rows may."""
    grade: str | None = None
    """How relevant each label was judged to be. For a model to be judged, `grades` or `grade` is found."""
    judged: bool = False
    user: str | None = None
    """With it, the rows are events, and the inputs each user's earlier labels."""
    basket: str | None = None
    """Events that share it happened at once, so none of them is in another's history."""
    separator: str | None = None
    multilabel: bool = False
    """Whether the labels are sets, even if no row shows it."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The types of a record's fields, in place of those that are inferred."""
    fields: tuple[str, ...] = ()
    """The columns that were read as a record's fields."""
    features: tuple[str, ...] | None = None
    """The columns of a data frame whose rows are the vectors."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Decimal marks and date order of `weight` and `time`, used where a table's values do not show them."""
    model: Description | None = None
    """What a model's training data had, which stands in for what is not given."""

    def __post_init__(self) -> None:
        for role in ("label", "group", "time", "weight", "user", "grade", "basket"):
            if not isinstance(name := getattr(self, role), str | None):
                raise InputError(f"{role}_column is the name of one column, not {name!r:.80}")
        if not isinstance(self.input, str | None):
            names = list(self.input) if hasattr(self.input, "__iter__") else [self.input]
            if not names or not all(isinstance(name, str) for name in names):
                raise InputError(
                    f"input_column is a column's name, or a list of them, not {self.input!r:.80}"
                )
            if len(names := list(dict.fromkeys(names))) > MAX_FIELDS:
                raise InputError(f"{len(names):,} input columns are given; the limit is {MAX_FIELDS:,}")
            object.__setattr__(self, "input", tuple(names) if len(names) > 1 else names[0])
        if not isinstance(self.separator, str | None) or self.separator == "":
            raise InputError(f"label_separator is a string such as '|', not {self.separator!r:.40}")
        if not isinstance(self.types, Mapping):
            raise InputError(f"column_types maps names to types, and is not {self.types!r:.40}")
        for name, kind in self.types.items():
            if not isinstance(kind, str) or kind not in TYPES:
                raise InputError(
                    f"unknown type {kind!r:.40} for {name!r:.60}; choose from {', '.join(TYPES)}"
                )
        if self.basket and not (self.user or self.model):
            raise InputError("--basket-column groups the events of a user; give --user-column too")
        if self.user and (self.input or self.separator or self.multilabel or self.types or self.group):
            raise InputError(
                "with --user-column, the input is the user's earlier items and the label is the next one; "
                "it takes no input column, column types, label separator, --multi-label or group column"
            )

    @property
    def inputs(self) -> list[str]:
        if self.input is None:
            return list(KINDS)
        return [self.input] if isinstance(self.input, str) else list(self.input)

    @property
    def wanted(self) -> list[str]:
        """The names that show which row is the header."""
        model = self.model or Description("")
        trained = [model.input_column, model.label_column, model.user_column, *model.fields]
        trained += [model.time_column, model.weight_column]
        others = [self.group, self.time, self.weight, self.user, self.grade, self.basket]
        return [*self.inputs, *self._labels, *filter(None, others + trained)]

    @property
    def _labels(self) -> list[str]:
        return [LABEL, LABELS] if self.label in (None, LABEL) else [str(self.label)]

    def for_table(self, table: Table) -> Self:
        """With the model's way to read labels, and its weight and event columns if the table has them."""
        if self.optional_weight and not _has(table, self.weight):
            return replace(self, weight=None, optional_weight=False).for_table(table)
        if (model := self.model) is None:
            return self
        weight = self.weight or (model.weight_column if _has(table, model.weight_column) else None)
        found = (
            name
            for name in _GRADES
            if self.judged
            and _has(table, name)
            and name not in map(name_key, filter(None, [*model.fields, model.label_column, self.label]))
        )
        grade = self.grade or next(found, None)
        columns = replace(self, weight=weight, grade=grade, spellings=model.spellings or {})
        if model.user_column and not self.input and (self.user or not _has(table, model.input)):
            columns = replace(
                columns, user=self.user or model.user_column, time=self.time or model.time_column
            )
            return replace(columns, basket=self.basket or model.basket_column, grade=None)
        multilabel = self.multilabel or model.multilabel
        return replace(columns, separator=self.separator or model.label_separator, multilabel=multilabel)

    def holds_events(self, table: Table) -> bool:
        user = self.model.user_column if self.model and not self.input else None
        return _has(table, user) and not _has(table, "history") and self.has_label(table)

    def find_input(self, table: Table) -> str | dict[str, str]:
        """The one column; or for a record, each field's column."""
        model, option = self.model or Description(""), "--input-column"
        if self.input and (
            len(self.inputs) > 1 or self.types or self.input in (*model.fields, *table.fields)
        ):
            found = [find_column(table, [name], option) for name in self.inputs]
            spelled = {name_key(name): name for name in model.fields}
            return {spelled.get(name_key(name), name): name for name in found}
        if self.input:
            return find_column(table, self.inputs, option)
        if table.fields:
            return {name: name for name in table.fields}
        if any(_has(table, name) for name in model.fields):
            if absent := [name for name in model.fields if not _has(table, name)]:
                warn(f"{table.name} lacks the model's column(s) {', '.join(map(repr, absent)):.300}")
            return {name: find_column(table, [name], option) for name in model.fields if name not in absent}
        if model.fields and not _has(table, "record"):
            raise DataError(
                f"{table.name} has none of the model's columns: {', '.join(map(repr, model.fields)):.500}"
            )
        trained = model.input_column
        for names in (
            [trained],
            [model.input],
            [name for name in KINDS if name not in _LATER_NAMES],
            _LATER_NAMES,
        ):
            if any(_has(table, name) for name in names):
                return find_column(table, [name for name in names if name], option)
        usual = [model.input] if model.input in _LATER_NAMES else [n for n in KINDS if n not in _LATER_NAMES]
        return find_column(table, list(dict.fromkeys(filter(None, [*usual, trained]))), option)

    def find_label(self, table: Table) -> str:
        return find_column(table, self._label_names(table), "--label-column")

    def has_label(self, table: Table) -> bool:
        return any(_has(table, name) for name in self._label_names(table))

    def _label_names(self, table: Table) -> list[str]:
        trained = self.model.label_column if self.model and self.label is None else None
        usual = list(dict.fromkeys(filter(None, [trained, self.label or LABEL])))
        return [name for name in (*usual, *self._labels) if _has(table, name)][:1] or usual


def input_cell(row: Mapping[str, Any], column: str | Mapping[str, str]) -> Any:
    """What `find_input` found, in one row."""
    if isinstance(column, str):
        return row.get(column)
    return {field: row[name] for field, name in column.items() if not is_missing(row.get(name))}


def _has(table: Table, name: str | None) -> bool:
    return name is not None and name_key(name) in map(name_key, table.columns)
