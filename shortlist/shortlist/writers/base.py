"""What the writers share: the columns of the output, and the rows that fill them."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from shortlist_core.data.base import Table
from shortlist_core.errors import InputError
from shortlist_core.options import Options
from shortlist_core.progress import warn
from shortlist_core.ranking import Result

PREFIX = "predicted_"


class Chunk(NamedTuple):
    rows: list[dict[str, Any]]
    results: list[Result]


@dataclass(frozen=True)
class Layout:
    table: Table
    """The input, whose columns are all kept."""
    options: Options

    @property
    def notes(self) -> list[str]:
        """The fields that follow a row's labels and scores."""
        return ["error"] if self.options.coverage is None else ["truncated", "error"]

    def free_names(self, names: list[str]) -> list[str]:
        """Names for the new columns that take none of the input's, even to tools that ignore case."""
        taken, prefix = {column.casefold() for column in self.table.columns}, ""
        while clashes := [prefix + name for name in names if prefix + name in taken]:
            clash, prefix = clashes[0], prefix + PREFIX
        if prefix:
            warn(f"the input has a column named {clash!r}, so the new columns start with {prefix!r}")
        return [prefix + name for name in names]


def result_fields(result: Result) -> dict[str, Any]:
    if isinstance(result, InputError):
        return {"labels": None, "scores": None, "truncated": None, "error": str(result)}
    return {"labels": result.labels, "scores": result.scores, "truncated": result.truncated, "error": None}


@dataclass(frozen=True)
class _Replay:
    file: IO[bytes]
    count: int

    def __iter__(self) -> Iterator[Chunk]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.count))


@contextmanager
def spooled(chunks: Iterable[Chunk], beside: IO[bytes]) -> Iterator[Iterable[Chunk]]:
    """The chunks, to be read more than once, for a header that depends on all of them.

    They wait in a nameless file on the output's disk, since the temporary folder may be held in memory.
    """
    with tempfile.TemporaryFile(dir=Path(beside.name).parent) as file:
        count = 0
        for chunk in chunks:
            pickle.dump(chunk, file, pickle.HIGHEST_PROTOCOL)
            count += 1
        yield _Replay(file, count)
