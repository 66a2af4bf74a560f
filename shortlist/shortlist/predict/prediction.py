"""Ranks a stream of inputs, with one result for each."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Self, cast

import numpy as np

from shortlist.display import input_summary, printable
from shortlist.output_files import whole_file
from shortlist.predict.output import (
    OutputColumns,
    RankedRows,
    result_fields,
    write_delimited,
    write_json_lines,
)
from shortlist_core.data.columns import Columns, input_cell
from shortlist_core.data.events import Histories
from shortlist_core.data.examples import Examples, read_examples
from shortlist_core.data.labels import read_labels
from shortlist_core.data.readers.tables import has_table_ending, open_table
from shortlist_core.data.table import Places, Table, cell_input, is_missing, name_key
from shortlist_core.errors import DataError, InputError
from shortlist_core.evaluation.outcomes import ROWS_PER_CALL, Ranks, rank_alike
from shortlist_core.inputs.base import Untyped
from shortlist_core.limits import MAX_HISTORY_ITEMS
from shortlist_core.request.options import Options
from shortlist_core.request.ranking import Result
from shortlist_core.system.extras import needs_extra
from shortlist_core.system.progress import SECONDS_BETWEEN_LOG_LINES, note, warn


@dataclass(frozen=True)
class Source:
    """Rows to rank. They can be read once."""

    table: Table
    column: str | dict[str, str]
    """Or for a record, each field's."""
    to_input: Callable[[Any], Any]
    by_user: bool = False
    """The file is a log of events, and each row one of its users."""

    @classmethod
    def of_file(cls, path: Path, columns: Columns, encoding: str | None) -> Self:
        table = open_table(path, columns.inputs if columns.input else columns.wanted, encoding)
        if (
            columns.model
            and table.columns == ["text"]
            and not table.typed
            and columns.model.input == "history"
        ):
            return cls(table, "text", Untyped)  # a list on each line
        if columns.model and columns.holds_events(table):
            # A history has every event, whatever its weight; and a log need not tell its baskets.
            has_baskets = name_key(columns.model.basket_column or "") in map(name_key, table.columns)
            basket = columns.model.basket_column if has_baskets else None
            model = replace(columns.model, weight_column=None, basket_column=basket)
            events = read_examples(path, None, replace(columns, model=model), encoding)
            histories, user = whole_histories(events), str(events.columns.user)
            rows = enumerate(({user: name} for name in histories), 1)
            users = Table(table.name, [user], rows, unit="user", typed=False)
            return cls(users, user, lambda name: histories[name][0], by_user=True)
        if not isinstance(found := columns.find_input(table), str):
            return cls(table, found, dict)
        if isinstance(path, _StandardInput):
            table = replace(table, folder=Path())
            if table.columns == ["text"] and not table.typed:  # bare lines are read as arguments are
                return cls(table, found, Untyped)
        return cls(table, found, partial(cell_input, table, found))

    @classmethod
    def of_arguments(cls, arguments: Sequence[str]) -> Self:
        """The model decides whether each is a text, a written vector or an image's path."""
        if name := next(filter(_names_data, arguments), None):
            warn(f"{name!r} is itself ranked as an input; to rank its rows, write --input {printable(name)}")
        rows = enumerate(({"input": argument} for argument in arguments), 1)
        return cls(Table("", ["input"], rows, unit="input", typed=False), "input", Untyped)

    def place(self, number: int) -> str:
        return ", ".join(filter(None, [self.table.name, f"{self.table.unit} {number}"]))


def _names_data(argument: str) -> bool:
    """A sentence may end in a file's name, and a word may be that of a folder."""
    if has_table_ending(Path(argument)) or argument.lower().endswith(".txt"):
        return len(argument.split()) == 1 or os.path.isfile(argument)  # noqa: PTH113, which may raise
    return argument == "-" or ("/" in argument and os.path.isdir(argument))  # noqa: PTH112


class _StandardInput(type(Path())):  # type: ignore[misc]
    """The path of its copy, which messages call by the name that the user knows."""

    def __str__(self) -> str:
        return "standard input"

    def __fspath__(self) -> str:
        return super().__str__()


@contextmanager
def readable(path: Path | None) -> Iterator[Path | None]:
    """`path`, or for "-" a copy of standard input, since the readers go over a file more than once."""
    with ExitStack() as stack:
        if path == Path("-"):
            try:
                path = _StandardInput(stack.enter_context(TemporaryDirectory(prefix="shortlist-")), "in.txt")
                with path.open("wb") as copy:
                    shutil.copyfileobj(sys.stdin.buffer, copy)
            except OSError as error:
                raise DataError(f"cannot copy standard input to TMPDIR: {error.strerror}") from error
        yield path


def rank_rows(model: Ranks, source: Source, options: Options, output: Path | None, as_json: bool) -> None:
    """Print or write every row's answer, holding a chunk at a time. Bad rows are raised at the end."""
    printing, rows, failed, cut, unknown = as_json or not output, 0, Places(), Places(), Places()

    def chunks() -> Iterator[RankedRows]:
        nonlocal rows
        logged = time.monotonic()
        while numbered := list(islice(source.table.rows, ROWS_PER_CALL)):
            cells = [input_cell(row, source.column) for _, row in numbered]
            results = rank_alike(model, list(map(source.to_input, cells)), options)
            for (number, _), cell, result in zip(numbered, cells, results, strict=True):
                if isinstance(result, InputError):
                    failed.add(f"{source.place(number)}: {result}")
                elif result.truncated:
                    cut.add(source.place(number))
                if not isinstance(result, InputError) and result.unknown_items:
                    unknown.add(source.place(number))
                if printing:
                    print_result(cell, result, options, as_json, source.by_user)
            rows += len(results)
            if not printing and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
                logged = time.monotonic()
                note(f"Ranked {rows:,} rows")
            yield RankedRows([row for _, row in numbered], results)

    if output:
        with whole_file(output) as file:
            WRITERS[output.suffix.lower()](file, OutputColumns(source.table, options), chunks())
        note(f"Wrote {rows:,} row(s) to {output}")
    else:
        for _ in chunks():
            pass
    if cut:
        cap = "--k" if options.k else "the model's longest list"
        warn(
            f"{cut.count:,} list(s) were truncated by {cap}, "
            f"so coverage may fall below {options.coverage}; the first is {cut.first[0]}"
        )
    if unknown:
        warn(
            f"{unknown.count:,} history(ies) have unknown items, which were skipped; "
            f"the first is {unknown.first[0]}"
        )
    if failed:
        raise InputError(
            f"{failed.count:,} of {rows:,} input(s) could not be ranked; the first is {failed.first[0]}"
        )


def label_list(named: Iterable[str] | None, file: Path | None, encoding: str | None) -> list[str] | None:
    """The labels of a flag and of its file together. An empty file is an empty list."""
    if file is None:
        return list(named) if named else None
    listed = [] if file.is_file() and not file.stat().st_size else read_labels(file, "label", encoding)
    return [*(named or []), *(str(label) for label in listed if not is_missing(label))]


def whole_histories(events: Examples) -> dict[str, Histories]:
    """Each user's, with their last event. Each is one row, which is made a list only when it is read."""
    histories, users = cast(Histories, events.inputs), cast(np.ndarray, events.groups)
    starts = np.flatnonzero(np.diff(users, prepend=-1))
    ends = np.append(starts[1:], len(users))
    whole = replace(histories, starts=np.maximum(starts, ends - MAX_HISTORY_ITEMS), ends=ends)
    return {events.group_names[user]: whole[row : row + 1] for row, user in enumerate(users[starts].tolist())}


def print_result(value: Any, result: Result, options: Options, as_json: bool, by_user: bool = False) -> None:
    """Familiarity shows only where it was asked about, since programs count on a line's keys."""
    if as_json:
        fields = {name: value for name, value in result_fields(result).items() if value is not False}
        if options.min_familiarity is None:
            fields.pop("familiarity", None)
        fields = {"user": value, **fields} if by_user else fields
        if not options.include:
            fields.pop("details", None)
        unknown = 0 if isinstance(result, InputError) else result.unknown_items
        print(json.dumps(fields | ({"unknown_items": unknown} if unknown else {})))
        return
    print(input_summary(value))
    if isinstance(result, InputError):
        print(f"  error: {printable(str(result))}")
        return
    for place, (label, score) in enumerate(zip(result.labels, result.scores, strict=True)):
        details = map(input_summary, result.details[place].values() if result.details else ())
        print(f"  {score:6.1%}", printable(label), *details, sep="  ")
    if options.min_familiarity is not None and result.familiarity is not None:
        print(f"  (familiarity {result.familiarity:.3f})")
    if result.truncated or not result.labels:
        print("  (truncated: the coverage needs more labels)" if result.truncated else "  (no label)")


def _write_parquet(file: BinaryIO, output: OutputColumns, chunks: Iterable[RankedRows]) -> None:
    with needs_extra("cpu", "Writing Parquet"):
        from shortlist.predict.parquet import write_parquet
    write_parquet(file, output, chunks)


WRITERS: dict[str, Callable[[BinaryIO, OutputColumns, Iterable[RankedRows]], None]] = {
    ".csv": partial(write_delimited, delimiter=","),
    ".tsv": partial(write_delimited, delimiter="\t"),
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".parquet": _write_parquet,
}
