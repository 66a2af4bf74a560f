"""The files that commands write: checked before the work, and whole or absent after it."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from shortlist_core.errors import DataError, InputError, ShortlistError
from shortlist_core.format.atomic import scratch_beside, staged
from shortlist_core.format.schema import (
    CATALOG,
    LABEL_COUNTS,
    LABEL_IDS,
    LABEL_VECTORS,
    LABELS,
    MANIFEST,
    TRUE_SCORES,
)

_READ_IN_FOLDERS = (".parquet", ".png")
"""The endings of outputs that a folder of data may hold as data."""
_READABLE_MODEL_FILES = (MANIFEST, LABELS, CATALOG, LABEL_IDS, LABEL_VECTORS, LABEL_COUNTS, TRUE_SCORES)


def check_destination(path: Path, endings: Collection[str], sources: Iterable[object]) -> None:
    """Refuse before the work what would fail after it, or would destroy one of its `sources`."""
    if path.suffix.lower() not in endings:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(endings)}")
    with _writing(path), scratch_beside(path.resolve()):
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it exists and is not a file")
        if _is_read(path, sources):
            raise InputError(f"cannot write {path}: this command reads it; choose another name")


def check_model_destination(folder: Path, sources: Collection[object]) -> None:
    """A model's folder may hold the user's files, but not under the names of its own."""
    for name in _READABLE_MODEL_FILES:
        if _is_read(folder / name, sources):
            raise InputError(f"cannot write {folder / name}: this command reads it; move it out of the model")


def _is_read(path: Path, sources: Iterable[object]) -> bool:
    """Sources that are no paths, such as data frames, are passed over."""
    if not os.path.exists(path):  # noqa: PTH110, which may raise
        return False
    holders = [path, *(path.resolve().parents if path.suffix.lower() in _READ_IN_FOLDERS else ())]
    paths = (
        Path("/dev/stdin" if str(source) == "-" else source)
        for source in sources
        if isinstance(source, str | os.PathLike)
    )
    return any(source.exists() and any(map(source.samefile, holders)) for source in paths)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` if the block succeeds."""
    with _writing(path), staged(path) as new, new.open("xb") as file:
        yield file


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, ShortlistError | BrokenPipeError):  # a server's failure, or a closed pipe
            raise
        raise DataError(f"cannot write {path}: {error.strerror}") from error
