"""Vectors: the user's own features."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from shortlist_core.errors import InputError
from shortlist_core.format.schema import VECTOR_FEEDS, Preprocessing
from shortlist_core.inputs.base import Feeds, InputKind, Preprocessor, Untyped, batches_by_length
from shortlist_core.limits import MAX_VECTOR_VALUE
from shortlist_core.values.numbers import as_number, decimal_marks

ROWS_PER_BATCH = 64
"""A flat head holds this many scores per label at once."""
_NUMPY_SCALAR = re.compile(r"np\.\w{1,10}\(([^()]{1,40})\)")


class VectorInput(InputKind):
    name = "vector"
    preprocessors: ClassVar = {"vector": f"{__name__}:VectorPreprocessor"}
    datatype = "FP32"

    def holds(self, value: object) -> bool:
        is_array = hasattr(value, "__array__") and not isinstance(value, np.generic)
        return is_array or isinstance(value, list | tuple)

    def holds_cell(self, cell: Any, folder: Path | None, typed: bool) -> bool:
        is_written = isinstance(cell, str) and not typed and cell.lstrip().startswith("[")
        return self.holds(self.from_cell(cell, folder) if is_written else cell)

    def from_cell(self, cell: Any, folder: Path | None) -> Any:
        try:
            return parsed_vector(cell) if isinstance(cell, str) else cell
        except InputError:
            return Untyped(cell)

    def column_reader(self, folder: Path | None) -> Callable[[Any], Any]:
        """Converts as it reads, since Python floats take eight times the memory."""
        dimension = None

        def read(cell: Any) -> np.ndarray:
            nonlocal dimension
            dimension = len(vector := checked_vector(self.from_cell(cell, folder), dimension))
            return vector

        return read

    def encode(self, value: object, dimension: int | None = None) -> bytes:
        return checked_vector(value, dimension).astype("<f4", copy=False).tobytes()

    def decode(self, encoded: bytes) -> np.ndarray:
        return np.frombuffer(encoded, "<f4")

    def vectorizer(self, inputs: Sequence[Any]) -> Preprocessor:
        return VectorPreprocessor(Preprocessing("vector", dimension=len(inputs[0])))


VECTOR = VectorInput()


class VectorPreprocessor(Preprocessor):
    input: InputKind = VECTOR
    feeds = VECTOR_FEEDS

    def prepare(self, value: object) -> np.ndarray:
        return checked_vector(value, self.settings.dimension)

    def batches(self, rows: Sequence[np.ndarray]) -> Iterator[list[int]]:
        return batches_by_length([1] * len(rows), ROWS_PER_BATCH)

    def collate(self, rows: Sequence[np.ndarray]) -> Feeds:
        return {self.feeds[0]: np.array(rows, np.float32)}  # [rows, dimension]

    def example(self) -> Any:
        return np.ones(self.settings.dimension, np.float32)


def checked_vector(value: object, dimension: int | None = None) -> np.ndarray:
    """`value` as float32 [dimension]. An array that is one already is not copied."""
    vector = _numbers(value)
    if dimension is not None and len(vector) != dimension:
        raise InputError(f"the vector has {len(vector):,} values, but {dimension:,} are expected")
    if not len(vector):
        raise InputError("the vector is empty")
    if vector.dtype != np.float32:
        vector = vector.astype(np.float64)  # wide enough to check what float32 would turn into infinity
    if not np.abs(vector).max() <= MAX_VECTOR_VALUE:  # a NaN fails every comparison
        index = int(np.argmin(np.abs(vector) <= MAX_VECTOR_VALUE))
        raise InputError(
            f"the vector has {'NaN' if np.isnan(vector[index]) else vector[index]!s} at index {index}; "
            f"values must be finite and within ±{MAX_VECTOR_VALUE:,.0f}"
        )
    return vector.astype(np.float32, copy=False)


def parsed_vector(text: str) -> np.ndarray:
    """Numbers between commas, semicolons or spaces, in brackets or not: `[0.5, -1]`, `0,5; -1`, `[1 2]`."""
    body = text.strip().replace("\N{MINUS SIGN}", "-")
    body = _NUMPY_SCALAR.sub(r"\1", body) if "np." in body else body
    if body[:1] + body[-1:] in ("[]", "()", "{}"):
        body = body[1:-1].strip()
    try:
        return np.array(_written_numbers(body), np.float64)
    except ValueError:
        hint = "; numpy cut this one short when it printed it" if "..." in body else ""
        raise InputError(
            f"a vector is written as a list of numbers, such as [0.5, -1], not {text!r:.40}{hint}"
        ) from None


def _written_numbers(body: str) -> list[Any]:
    """A comma is a decimal comma only where something else plainly separates the numbers."""
    if ";" in body:
        parts = body.split(";")
    elif "," not in body:
        return body.split()
    elif "." in body or not re.search(r"\d,\d", body) or len(body.split()) == 1:
        return body.split(",")
    else:
        parts = re.split(r",?\s+", body)
        if any(part.count(",") > 1 for part in parts):
            return body.split(",")
    marks = (decimal_marks(parts) or ",") if "," in body else "."
    return [as_number(part, marks) for part in parts]


def _numbers(value: object) -> np.ndarray:
    if isinstance(value, Untyped):
        return parsed_vector(value)
    if not hasattr(value, "__array__") and not isinstance(value, list | tuple):
        found = "text" if isinstance(value, str) else f"of type {type(value).__name__}"
        raise InputError(f"this model ranks vectors, but the input is {found}")
    try:
        numbers = np.asarray(value)
        if numbers.dtype == object:  # as a row of a data frame with mixed columns is
            numbers = np.array(numbers.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the vector is not a flat list of numbers ({error!s:.100})") from None
    if numbers.dtype.kind not in "fiub":
        raise InputError("the vector holds something other than real numbers")
    if numbers.ndim != 1:
        raise InputError(f"a vector has one axis, but the input has shape {numbers.shape}")
    return numbers
