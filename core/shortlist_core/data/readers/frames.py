"""Data frames, Arrow tables and lists in memory, and .npy files by memory map."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from shortlist_core.data.table import Table, unique_names
from shortlist_core.errors import DataError

NO_CLASS = -1
"""What the unlabelled rows of a Hugging Face data set hold."""


def frame_table(frame: Any) -> Table:
    """A pandas or Polars data frame, an Arrow table, a Hugging Face data set, or a dict of columns."""
    if hasattr(frame, "with_format"):
        frame = _dataset_rows(frame)
    if isinstance(frame, dict):
        names, parts = list(frame), list(frame.values())
    elif hasattr(frame, "column_names"):  # Arrow
        names, parts = frame.column_names, arrow_columns(frame, class_names(frame.schema))
    elif hasattr(frame, "iloc"):  # pandas, whose names may repeat
        names, parts = frame.columns, [part for _, part in frame.items()]
    else:
        names, parts = frame.columns, [frame[name] for name in frame.columns]
    unique = unique_names([str(name) for name in names], "the data")
    columns = dict(zip(unique, map(as_list, parts), strict=True))
    if len({len(values) for values in columns.values()}) > 1:
        counts = ", ".join(f"{len(values):,} of {name}" for name, values in columns.items())
        raise DataError(f"the columns differ in length: {counts}")
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return Table("the data", list(columns), enumerate(rows), unit="row")


def _dataset_rows(dataset: Any) -> Any:
    if isinstance(dataset, dict):
        raise DataError(
            f"the data holds the splits {', '.join(map(str, dataset))}; "
            f"give one of them, such as data[{str(next(iter(dataset), 'train'))!r}]"
        )
    if not hasattr(dataset, "__len__"):
        raise DataError("a streamed data set cannot be read; load it without streaming=True")
    return dataset.with_format("arrow")[:]  # its `data` ignores select, filter and shuffle


def as_list(column: Any) -> list[Any]:
    """A column's values. Lists of numbers come as arrays that share its memory, never as Python floats."""
    if isinstance(column, str | bytes) or not hasattr(column, "__iter__"):
        raise DataError(f"expected a list with a value for each row, not a {type(column).__name__}")
    if getattr(column, "ndim", 1) == 2 or hasattr(column, "columns"):
        matrix = np.asarray(column)
        if matrix.ndim != 2:
            raise DataError(f"a {type(column).__name__} cannot be read; convert it to a dense numpy array")
        return list(matrix)
    if hasattr(column, "to_arrow"):  # Polars
        column = column.to_arrow()
    elif hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):  # pandas, backed by Arrow
        column = column.array.__arrow_array__()
    if hasattr(column, "isna"):  # pandas has several kinds of missing value
        return [None if gap else value for value, gap in zip(column.tolist(), column.isna(), strict=True)]
    if hasattr(column, "to_pylist"):
        return arrow_values(column)
    is_flat_tensor = hasattr(column, "detach") and column.ndim == 1  # whose items would print as tensor(7)
    return column.tolist() if is_flat_tensor else list(column)


def class_names(schema: Any) -> dict[str, dict[int, str | None]]:
    """The names that the numbers stand for, in each of Hugging Face's ClassLabel columns."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        # A list of classes wraps its feature, in one of two ways.
        features = {
            name: feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            for name, feature in features.items()
        }
        return {
            name: {NO_CLASS: None} | dict(enumerate(feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (AttributeError, KeyError, TypeError, ValueError):  # not a table of theirs
        return {}


def arrow_columns(table: Any, classes: dict[str, dict[int, str | None]]) -> list[list[Any]]:
    return list(map(_named, map(arrow_values, table.columns), map(classes.get, table.column_names)))


def _named(values: list[Any], names: dict[int, str | None] | None) -> list[Any]:
    def name(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return list(map(name, value.tolist()))
        return known.get(value, str(value)) if isinstance(value, int) else value

    return list(map(name, values)) if (known := names or {}) else values


def arrow_values(column: Any) -> list[Any]:
    from pyarrow import types

    is_list = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    if any(test(column.type) for test in is_list) and (
        types.is_floating(column.type.value_type) or types.is_integer(column.type.value_type)
    ):
        return list(column.to_numpy(zero_copy_only=False))
    return column.to_pylist()


def open_array(path: Path) -> np.ndarray:
    try:
        # A plain view of the map, because every slice of an `np.memmap` runs Python code.
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # numpy's header parser lets several kinds of error through
        raise DataError(
            f"{path} is not a whole .npy file of numbers or strings ({error!s:.100}); "
            "Python objects are never loaded, so convert those with astype before saving"
        ) from error


def read_matrix(path: Path) -> Table:
    matrix = open_array(path)
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise DataError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}; "
            "vectors are numbers of shape (rows, values)"
        )
    return Table(str(path), ["vector"], enumerate({"vector": vector} for vector in matrix), unit="row")
