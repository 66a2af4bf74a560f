"""Images."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from shortlist_core.errors import DataError
from shortlist_core.inputs import image_files as files
from shortlist_core.inputs.base import InputKind
from shortlist_core.system.extras import needs_extra

MAX_BYTES_IN_MEMORY = 128 << 20
"""The memory for a table's encoded images. The others wait on disk, to be read in any order."""


class ImageInput(InputKind):
    name = "image"
    preprocessors: ClassVar = {"pixels": "shortlist_core.inputs.pixels:PixelPreprocessor"}
    encoding_blocks = True

    def holds(self, value: object) -> bool:
        if isinstance(value, files.Encoded):
            return files.has_image_signature(value)
        # Shape [1, d] is far more often a vector with a batch axis than a picture.
        is_one_line = len(shape := getattr(value, "shape", ())) == 2 and 1 in shape
        return isinstance(value, os.PathLike) or (files.is_decoded_image(value) and not is_one_line)

    def holds_cell(self, cell: Any, folder: Path | None, typed: bool) -> bool:
        if not isinstance(cell, str):
            return is_image_struct(cell) or self.holds(cell)
        return names_an_image(cell) and (len(cell.split()) == 1 or files.exists(files.located(cell, folder)))

    def from_cell(self, cell: Any, folder: Path | None) -> Any:
        if is_image_struct(cell):
            cell = cell.get("bytes") or cell["path"]
        return files.located(cell, folder) if isinstance(cell, str) and cell else cell

    def column_reader(self, folder: Path | None) -> Callable[[Any], Any]:
        read, spool = super().column_reader(folder), _Spool()
        return (lambda cell: spool.keep(read(cell))) if folder else read  # only a file has a folder

    def encode(self, value: object, dimension: int | None = None) -> bytes:
        """A path's content, bytes as they are, or a PIL image or an array as a lossless PNG."""
        if files.is_decoded_image(value):
            with needs_extra("cpu", "Sending an array as an image"):
                from shortlist_core.inputs.pictures import as_png, picture_of
            value = as_png(picture_of(value))
        return files.image_content(value)

    def content(self, value: object) -> bytes:
        if not files.is_decoded_image(value):
            return self.encode(value)
        from shortlist_core.inputs.pictures import picture_of

        picture = picture_of(value)  # a PNG would take far longer
        return str(picture.size).encode() + picture.tobytes()


IMAGE = ImageInput()


def is_image_struct(cell: object) -> bool:
    """As Hugging Face datasets store an image."""
    return isinstance(cell, dict) and bool(cell) and cell.keys() <= {"bytes", "path"}


def names_an_image(cell: str) -> bool:
    return cell[-20:].rstrip().lower().endswith(files.IMAGE_ENDINGS)


@dataclass(frozen=True)
class _SpooledImage:
    """A path that keeps its temporary folder alive."""

    folder: TemporaryDirectory[str]
    name: str

    def __fspath__(self) -> str:
        return f"{self.folder.name}{os.sep}{self.name}"


class _Spool:
    def __init__(self) -> None:
        self._bytes = self._count = 0
        self._folder: TemporaryDirectory[str] | None = None

    def keep(self, content: Any) -> Any:
        if not isinstance(content, bytes):
            return content
        self._bytes, self._count = self._bytes + len(content), self._count + 1
        if self._bytes <= MAX_BYTES_IN_MEMORY:
            return content
        try:
            self._folder = self._folder or TemporaryDirectory(prefix="shortlist-images-")
            image = _SpooledImage(self._folder, str(self._count))
            Path(image).write_bytes(content)
        except OSError as error:
            raise DataError(
                f"cannot unpack the images ({error}); set TMPDIR to a folder with room"
            ) from error
        return image
