"""The one way into every data file, and the finding of its columns."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from shortlist_core.data.readers.delimited import find_dialect, read_delimited
from shortlist_core.data.readers.folders import read_folder
from shortlist_core.data.readers.frames import read_matrix
from shortlist_core.data.readers.json_files import read_json_rows
from shortlist_core.data.readers.libsvm import is_libsvm, read_libsvm
from shortlist_core.data.readers.parquet import read_parquet
from shortlist_core.data.readers.text_files import TextFile, first_bytes, open_text
from shortlist_core.data.readers.workbooks import read_workbook
from shortlist_core.data.table import Table, name_key
from shortlist_core.errors import DataError
from shortlist_core.inputs import KINDS
from shortlist_core.inputs.image_files import SIGNATURE_BYTES, has_image_signature

USUAL_COLUMNS = (*KINDS, "label", "labels")
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")

_DELIMITED, _JSON = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
_ENDINGS = (*_DELIMITED, *_JSON, ".txt", ".xlsx", ".parquet", ".npy")
_JSON_START = re.compile(r'(\[\s*)?\{\s*"|\[$')
_SIGNATURES = {b"PK\x03\x04": ".xlsx", b"PAR1\x15": ".parquet", b"\x93NUMPY": ".npy"}
"""A file's first bytes overrule its ending."""


def open_table(path: Path, wanted: Collection[str] | None = None, encoding: str | None = None) -> Table:
    """A file or folder as a table. The `wanted` columns show which row is the header, and on which sheet."""
    if path.is_dir():
        return read_folder(path, encoding)
    check_file(path)
    ending, wanted = _format(path, encoding), wanted or USUAL_COLUMNS
    if ending == ".xlsx":
        return read_workbook(path, wanted)
    if ending == ".parquet":
        return read_parquet(path, [path])
    if ending == ".npy":
        return read_matrix(path)
    file = open_text(path, encoding)
    if ending in _DELIMITED:
        return read_delimited(file, wanted)
    if ending in _JSON or _JSON_START.match(file.first_line()):
        return read_json_rows(file)
    if ending == ".txt":
        return _read_plain_text(file, wanted)
    if (header := find_dialect(file, wanted).header).matches or len(header.cells) > 1:
        return read_delimited(file, wanted)
    raise _unknown_kind(path)


def check_file(path: Path) -> None:
    if path.is_dir():
        raise DataError(f"{path} is a folder, not a file")
    if not path.is_file():
        problem = "is a pipe or a device; save its content to a file first"
        raise DataError(f"{path} {problem}" if path.exists() else f"there is no file at {path}")
    if path.stat().st_size == 0:
        raise DataError(f"{path} is empty")


def has_table_ending(path: Path) -> bool:
    return _ending(path) in _ENDINGS and _ending(path) != ".txt"


def find_column(table: Table, names: Sequence[str], option: str) -> str:
    """The column with one of these names. Case and space count only where they tell two columns apart."""
    keys = set(map(name_key, names))
    alike = [column for column in table.columns if name_key(column) in keys]
    exact = [column for column in alike if column in names]
    found = exact if exact and len(set(map(name_key, alike))) == 1 else alike
    if len(found) == 1:
        return found[0]
    if not table.columns:
        raise DataError(f"{table.name} is empty")
    repeated = any(name_key(re.sub(r" \(2\)$", "", column)) in keys for column in table.columns)
    how_many = "more than one" if repeated else "no"
    raise DataError(
        f"{table.name} has {how_many} column named {' or '.join(map(repr, names))}. "
        f"Its columns are {', '.join(map(repr, table.columns[:30])):.500}; choose one with {option}"
        + ("" if repeated or table.typed else ", or add a header if there is none")
    )


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _format(path: Path, encoding: str | None) -> str:
    """The ending that the file should have."""
    head, ending = first_bytes(path, 1 << 16), _ending(path)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{path} is an old .xls workbook, or has a password; save it as plain .xlsx or CSV")
    if has_image_signature(head[:SIGNATURE_BYTES]):
        raise DataError(f"{path} is one image; name a folder of images, or a table of their paths")
    if real := next((real for signature, real in _SIGNATURES.items() if head.startswith(signature)), None):
        return real
    if ending in _ENDINGS:
        return ending
    text = head.decode(encoding or json.detect_encoding(head), "replace").lstrip("\ufeff")
    if "\0" in text:
        raise _unknown_kind(path)
    # The files of fastText and libsvm have any ending, such as .train, or none.
    return ".txt" if FASTTEXT_LABEL.search(text) or is_libsvm(text.splitlines()[:-1]) else ending


def _unknown_kind(path: Path) -> DataError:
    return DataError(
        f"{path}: unknown kind of file; use a table with a header, or one that ends in {', '.join(_ENDINGS)}"
    )


def _read_plain_text(file: TextFile, wanted: Collection[str]) -> Table:
    """libsvm's or fastText's lines, a table with a header, or else one text on each line."""
    first = file.first_line()
    if is_libsvm(file.lines()):
        return read_libsvm(file)
    lines = ((number, line) for number, line in enumerate(file.lines(), 1) if not line.isspace())
    if FASTTEXT_LABEL.search(first):
        columns, rows = ["text", "label"], ((number, _fasttext_row(line)) for number, line in lines)
    else:
        header = find_dialect(file, wanted).header
        if header.matches > 1 or (header.matches and header.number == 1):
            return read_delimited(file, wanted)
        columns, rows = ["text"], ((number, {"text": line.rstrip("\r\n")}) for number, line in lines)
    return Table(str(file.path), columns, rows, typed=False, folder=file.path.parent)


def _fasttext_row(line: str) -> dict[str, Any]:
    labels = FASTTEXT_LABEL.findall(line)
    label = labels if len(labels) > 1 else "".join(labels)
    return {"text": FASTTEXT_LABEL.sub("", line).strip(), "label": label}
