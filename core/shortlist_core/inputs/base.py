"""The interfaces between raw inputs and a tower. Training and serving use the same objects."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from shortlist_core.format.files import ModelFiles
from shortlist_core.format.schema import Preprocessing

Feeds = dict[str, np.ndarray]


class Untyped(str):
    """An argument or a table's cell: a text, an image's path or a written list, as the model needs."""

    path: Path | None = None
    """The file that it names, where that is not relative to the working folder."""


class InputKind(ABC):
    """One kind of input, from a caller's value or a table's cell to the wire. The bare SDK imports these."""

    name: ClassVar[str]
    """In manifests and on the wire. A table's column of this name holds this kind."""
    preprocessors: ClassVar[Mapping[str, str]]
    """Their classes as "module:name", so that a model imports only the libraries that it uses."""
    datatype: ClassVar[str] = "BYTES"
    """Its tensor's type on the wire: one string a row, or FP32 for as many numbers as the model reads."""
    encoding_blocks: ClassVar[bool] = False
    """Whether `encode` may read a file."""
    has_names: ClassVar[bool] = False
    """Whether a data frame's row must bring the names of its columns."""

    @property
    def accepts(self) -> frozenset[str]:
        """The kinds whose requests a model of this kind answers."""
        return frozenset({self.name})

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Whether a caller's value is of this kind, by its type alone."""

    def holds_cell(self, cell: Any, folder: Path | None, typed: bool) -> bool:
        """Likewise for the cell of a table, which has only strings unless it is `typed`."""
        return self.holds(cell)

    def claims(self, cell: Any) -> bool:
        """Whether a column that is named after this kind, and has this cell, holds this kind."""
        return True

    def from_cell(self, cell: Any, folder: Path | None) -> Any:
        """A cell as an input. Paths start at `folder`. A bad cell is left for the model to report."""
        return cell

    def column_reader(self, folder: Path | None) -> Callable[[Any], Any]:
        """`from_cell` for a column that is held whole, to train on. It may raise `InputError`."""
        return partial(self.from_cell, folder=folder)

    @abstractmethod
    def encode(self, value: object, dimension: int | None = None) -> bytes:
        """A value as it travels and is stored, or the `InputError` that a model would raise."""

    def decode(self, encoded: bytes) -> Any:
        """Something that a model reads as it would have read the value."""
        return encoded

    def content(self, value: object) -> bytes:
        """Equal for equal inputs."""
        return self.encode(value)

    def identity(self, value: object) -> bytes:
        """Equal also for inputs that differ only in what a model may ignore."""
        return self.content(value)

    def vectorizer(self, inputs: Sequence[Any]) -> "Preprocessor | None":
        """The preprocessor for a kind whose rows are features already, and need no encoder."""
        return None


class Preprocessor(ABC):
    """Turns raw inputs into the arrays that one tower reads."""

    input: InputKind
    feeds: tuple[str, ...]
    free_axes: ClassVar[tuple[str, ...]] = ()
    """The names of the axes after the first whose size varies between batches."""

    def __init__(self, settings: Preprocessing) -> None:
        self.settings = settings

    @abstractmethod
    def prepare(self, value: object) -> Any:
        """One raw input as one row, or `InputError`."""

    @abstractmethod
    def batches(self, rows: Sequence[Any]) -> Iterator[list[int]]:
        """The positions of all rows, in groups within which no row can affect another's answer."""

    @abstractmethod
    def collate(self, rows: Sequence[Any]) -> Feeds:
        """Rows as the `feeds`, each with the batch as its first dimension."""

    def cuts(self, value: object) -> bool:
        """Whether `prepare` leaves the end of this valid input unread."""
        return False

    def example(self) -> Any:
        """A valid raw input, for warming up."""
        return {} if self.settings.fields else "a short example"

    def tune_for_gpu(self) -> list[Any]:
        """From now on make large batches of few shapes. Returns one row of each shape, to warm up with."""
        return [self.prepare(self.example())]

    def save(self, folder: Path) -> None:  # noqa: B027
        """Write what `load` needs beside the settings."""

    @classmethod
    def load(cls, settings: Preprocessing, files: ModelFiles) -> Self:
        return cls(settings)


class JoinedPreprocessor(Preprocessor):
    """Prepares an input for several towers. Its rows are tuples, and the last tower chooses the batches."""

    def __init__(self, parts: Sequence[Preprocessor]) -> None:
        self.parts, self.settings, self.input = parts, parts[-1].settings, parts[-1].input
        self.feeds = tuple(name for part in parts for name in part.feeds)

    def prepare(self, value: object) -> tuple[Any, ...]:
        return tuple(part.prepare(value) for part in self.parts)

    def batches(self, rows: Sequence[Any]) -> Iterator[list[int]]:
        return self.parts[-1].batches([row[-1] for row in rows])

    def collate(self, rows: Sequence[Any]) -> Feeds:
        columns = zip(self.parts, zip(*rows, strict=True), strict=True)
        return {name: feed for part, column in columns for name, feed in part.collate(column).items()}

    def example(self) -> Any:
        return self.parts[-1].example()

    def tune_for_gpu(self) -> list[Any]:
        *others, _ = self.prepare(self.example())
        return [(*others, row) for row in self.parts[-1].tune_for_gpu()]


def batches_by_length(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions of equal length, in groups whose lengths add up to at most `budget`."""
    groups = defaultdict(list)
    for position, length in enumerate(lengths):
        groups[length].append(position)
    for length, positions in groups.items():
        size = max(1, budget // length)
        for start in range(0, len(positions), size):
            yield positions[start : start + size]
