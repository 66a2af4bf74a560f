"""Reads a model's files into memory, checking the very bytes that are then used.

Nothing is mapped: a mapping shows what is later written to its file, and kills the process if that is cut.
"""

import hashlib
import io
import json
import math
import os
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from shortlist_core.errors import ModelError
from shortlist_core.format.manifest import Manifest, manifest_content
from shortlist_core.format.schema import (
    CATALOG,
    HAS_EXAMPLES,
    LABEL_COUNTS,
    LABEL_IDS,
    MANIFEST,
    Description,
    Span,
    StoredCatalog,
)

CHUNK_BYTES = 1 << 20
CACHE_LINE = 64
MAX_ARRAY_HEADER = 1 << 12


class ModelFiles:
    """The model that `folder` held when this was made. A file that differs from it is a `ModelError`.

    Its files are held open, so they can still be read once another model has taken the folder's place.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._checked: set[str] = set()
        self._held: dict[str, int] = {}
        weakref.finalize(self, _close, self._held)
        while not self._opened():
            self.release()

    def _opened(self) -> bool:
        """False if the folder was replaced meanwhile. Each model has a manifest file of its own."""
        self._hold(MANIFEST)
        self.stored_manifest = manifest_content(self.folder)
        self.manifest = Manifest.parse(self.stored_manifest, self.folder)
        for name in self.manifest.files:
            self._hold(name)
        first = self._held.get(MANIFEST)
        try:
            return first is None or os.path.samestat(os.fstat(first), (self.folder / MANIFEST).stat())
        except OSError:
            return False

    def _hold(self, name: str) -> None:
        # A file that cannot be opened is reported when it is read. On Windows, an open file bars an update.
        with suppress(OSError):
            if os.name == "posix" and name not in self._held and (self.folder / name).is_file():
                self._held[name] = os.open(self.folder / name, os.O_RDONLY)

    def release(self, but: Collection[str] = ()) -> None:
        """Close the files that will not be read again."""
        _close(self._held, but)

    @property
    def identity(self) -> str:
        """The same for every copy of this model."""
        return hashlib.sha256(self.stored_manifest).hexdigest()

    def read(self, name: str) -> bytes:
        return b"".join(self.chunks(name, self.size(name)))

    def buffer(self, name: str) -> np.ndarray:
        """As `read`, but starting at a cache line, so that the rows of an array in it do too."""
        content, filled = _aligned(self.size(name)), 0
        for chunk in self.chunks(name):
            content[filled : (filled := filled + len(chunk))] = np.frombuffer(chunk, np.uint8)
        return content

    def array(self, name: str) -> np.ndarray:
        """A .npy file, read-only."""
        content = self.buffer(name)
        content.flags.writeable = False
        header = io.BytesIO(content[:MAX_ARRAY_HEADER].tobytes())
        np.lib.format.read_magic(header)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(header)
        values = np.frombuffer(content.data, dtype, math.prod(shape), header.tell())
        return values.reshape(shape, order="F" if by_columns else "C")

    def span(self, name: str, span: Span) -> np.ndarray:
        """One array of a file, read-only. The rest is checked, and not kept."""
        content, place = _aligned(math.prod(span.shape) * np.dtype(span.dtype).itemsize), -span.offset
        for chunk in self.chunks(name):
            part = chunk[max(0, -place) : max(0, len(content) - place)]
            content[max(0, place) :][: len(part)] = np.frombuffer(part, np.uint8)
            place += len(chunk)
        content.flags.writeable = False
        return content.view(span.dtype).reshape(span.shape)

    def json(self, name: str) -> Any:
        """None if the model has no such file."""
        return json.loads(self.read(name)) if name in self.manifest.files else None

    def label_ids(self) -> np.ndarray | None:
        """The ids of the head's labels, unless those are their positions."""
        return self.array(LABEL_IDS) if self.manifest.renumbered else None

    def has_examples(self) -> np.ndarray:
        """[ids]. Formats 1 and 2 do not tell, and there all count as having some."""
        stored = HAS_EXAMPLES in self.manifest.files
        return self.array(HAS_EXAMPLES) if stored else np.ones(self.manifest.label_count, bool)

    def description(self) -> Description:
        manifest, record = self.manifest, self.manifest.training
        catalog = StoredCatalog(**stored) if (stored := self.json(CATALOG)) else StoredCatalog({}, [], {})
        columns = record.input_column, record.label_column, record.label_separator, record.user_column
        return Description(
            manifest.input,
            *columns,
            record.time_column,
            {field["name"]: field["type"] for field in manifest.preprocessing.fields or ()},
            bool(manifest.head.multilabel),
            manifest.export.validation.get("threshold") if manifest.export.validation else None,
            self.array(LABEL_COUNTS).tolist() if LABEL_COUNTS in manifest.files else None,
            record.total_weight,
            {name: attribute["type"] for name, attribute in catalog.attributes.items()},
            catalog.retired,
            catalog.former,
            record.cascade,
            record.weight_column,
            record.spellings,
            np.flatnonzero(~self.has_examples()).tolist() or None,
            record.basket_column,
            manifest.preprocessing.repeats,
        )

    def verify(self, names: Iterable[str]) -> None:
        """Check those that have not been read."""
        for name in names:
            if name not in self._checked:
                for _ in self.chunks(name):
                    pass

    def size(self, name: str) -> int:
        """Raises unless the file is there, with the size that the manifest gives."""
        path, held = self.folder / name, self._held.get(name)
        if name not in self.manifest.files or (held is None and not path.is_file()):
            raise self._damaged(name, "is missing")
        found = (path.stat() if held is None else os.fstat(held)).st_size
        if found != (expected := self.manifest.files[name]["bytes"]):
            raise self._damaged(name, f"has {found:,} bytes instead of {expected:,}")
        return expected

    def chunks(self, name: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """They can be trusted once the last has been drawn: a flipped bit would give wrong answers."""
        checksum = 0
        try:
            left = whole = self.size(name)
            while left and (chunk := self._read_at(name, whole - left, min(size, left))):
                checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
                yield chunk
        except OSError as error:
            raise ModelError(f"cannot read {self.folder / name}: {error.strerror}") from error
        if left or checksum != self.manifest.files[name]["crc32"]:
            raise self._damaged(name, "does not match its checksum")
        self._checked.add(name)

    def _read_at(self, name: str, offset: int, size: int) -> bytes:
        if name in self._held:  # threads and forked processes share its position
            return os.pread(self._held[name], size, offset)
        with (self.folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def _damaged(self, name: str, problem: str) -> ModelError:
        return ModelError(f"the model in {self.folder} is damaged: {name} {problem}")


def _close(held: dict[str, int], but: Collection[str] = ()) -> None:
    for name in held.keys() - but:
        os.close(held.pop(name))


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]
