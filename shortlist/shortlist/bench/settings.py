"""What to measure, and on which rows."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from shortlist.predict.prediction import Source
from shortlist_core.data.columns import Columns, input_cell
from shortlist_core.data.readers.tables import open_table
from shortlist_core.data.table import is_missing
from shortlist_core.errors import DataError, InputError
from shortlist_core.evaluation.judged_rows import examples_to_judge
from shortlist_core.evaluation.outcomes import sample_rows
from shortlist_core.request.checks import whole_number
from shortlist_core.request.options import Options

MAX_CALLERS = 1_024
MAX_BATCH_SIZE = 4_096
MAX_SECONDS = 600
MAX_RATE = 100_000
MAX_REQUESTS_AT_A_RATE = 10_000_000
MAX_SETTINGS = 16
ROWS_TO_LOOK_FOR_LABELS = 1_000


@dataclass(frozen=True)
class BenchSettings:
    options: Options
    concurrency: Sequence[int]
    batch_sizes: Sequence[int]
    rates: Sequence[float] | None
    """Requests a second. None means shares of the best throughput found for single rows."""
    seconds: float
    """The length of each run."""

    def __post_init__(self) -> None:
        for callers in self.concurrency:
            whole_number("--concurrency", callers, 1, MAX_CALLERS)
        for size in self.batch_sizes:
            whole_number("--batch-size", size, 1, MAX_BATCH_SIZE)
        for rate in self.rates or ():
            _positive("--rate", rate, MAX_RATE)
        _positive("--seconds", self.seconds, MAX_SECONDS)
        if (due := max(self.rates or [0]) * self.seconds) > MAX_REQUESTS_AT_A_RATE:
            raise InputError(
                f"--rate times --seconds is {due:,.0f} requests; the limit is {MAX_REQUESTS_AT_A_RATE:,}"
            )


@dataclass(frozen=True)
class Workload:
    """A random sample of a file's rows."""

    inputs: list[Any]
    labels: list[Any] | None
    places: list[str]

    @classmethod
    def read(
        cls, data: Path, labels: Path | None, columns: Columns, rows: int, encoding: str | None = None
    ) -> Self:
        whole_number("--rows", rows, 1)
        if labels is None and columns.label is None and not _has_labels(data, columns, encoding):
            return cls._unlabelled(Source.of_file(data, columns, encoding), rows)
        examples = examples_to_judge(data, labels, columns, encoding)
        sample = examples.take(sample_rows(len(examples), rows))
        return cls(list(sample.inputs), sample.labels, list(map(sample.place, range(len(sample)))))

    @classmethod
    def _unlabelled(cls, source: Source, rows: int) -> Self:
        """Draw inputs by reservoir sampling, so that a log of any size will do."""
        chooser = random.Random(0)
        kept: list[tuple[int, Any]] = []
        for seen, (number, row) in enumerate(source.table.rows):
            if seen < rows:
                kept.append((number, input_cell(row, source.column)))
            elif (slot := chooser.randrange(seen + 1)) < rows:
                kept[slot] = number, input_cell(row, source.column)
        if not kept:
            raise DataError(f"{source.table.name} has no rows")
        chooser.shuffle(kept)
        return cls([source.to_input(cell) for _, cell in kept], None, [source.place(at) for at, _ in kept])


def _has_labels(data: Path, columns: Columns, encoding: str | None) -> bool:
    """A folder of loose images has a label column too, with nothing in it."""
    table = open_table(data, columns.wanted, encoding)
    if not columns.has_label(table):
        return False
    name = columns.find_label(table)
    return any(not is_missing(row.get(name)) for _, row in islice(table.rows, ROWS_TO_LOOK_FOR_LABELS))


def number_list(flag: str, text: str) -> list[Any]:
    """`1,8,32` as numbers, ascending and each once."""
    try:
        numbers = sorted({float(part) for part in text.split(",")})
    except ValueError:
        raise InputError(
            f"{flag} takes numbers with commas between them, as 1,8,32, not {text!r:.40}"
        ) from None
    if len(numbers) > MAX_SETTINGS:
        raise InputError(f"{flag} has {len(numbers):,} values; the limit is {MAX_SETTINGS}")
    return [int(number) if math.isfinite(number) and number.is_integer() else number for number in numbers]


def _positive(flag: str, value: float, highest: int) -> None:
    if not 0 < value <= highest:
        raise InputError(f"{flag} must be above 0 and at most {highest:,}, not {value:g}")
