"""Labels: reading a file that holds only them, and finding those that are probably slips."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shortlist_core.data.readers.delimited import find_dialect
from shortlist_core.data.readers.frames import open_array
from shortlist_core.data.readers.tables import check_file, find_column, has_table_ending, open_table
from shortlist_core.data.readers.text_files import open_text
from shortlist_core.data.table import PLACES_SHOWN, Places, SheetError, Table, is_missing, name_key
from shortlist_core.errors import DataError, InputError
from shortlist_core.limits import MAX_LABEL_CHARACTERS, MAX_ROW_LABELS
from shortlist_core.system.progress import warn
from shortlist_core.values.lists import written_list

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_INVISIBLE = re.compile(r"[\0-\x08\x0e-\x1f\xad\u200b\ufeff]")
_HARD_TO_SEE = re.compile(rf"^ | $|[^\S ]|{_INVISIBLE.pattern}")
_WHOLE_FLOAT = re.compile(r"^(-?[0-9]+)\.0+$")
_NUMBER = re.compile(r"(-?)0{0,40}([0-9]{1,40})(?:\.([0-9]{0,40}?)0{0,40})?")
_WRITTEN_LIST = re.compile(r"""[\[({] *(np\.str_\()?('[^']*'|"[^"]*")\)?[, ]+(np\.str_\()?['"].*[\])}]""")
_NEXT_FASTTEXT_LABEL = re.compile(r"[^\s,;|]([,;| ]) *__label__")
_SEPARATORS = {"|": "'|'", ";": "';'", ",": "','", " ": "spaces"}
_TOTAL = re.compile(r"(grand |sub-?)?totals?|totale|sum|summe|gesamt(summe|ergebnis)?|итого|合计|合計")
_JOINED_SAMPLE = 20_000


def read_labels(path: Path, column: str, encoding: str | None = None) -> list[Any]:
    """From a .npy array, a table's `column`, or the lines of any other file."""
    check_file(path)
    if path.suffix.lower() == ".npy":
        return _array_labels(path)
    if has_table_ending(path) or _has_header(path, column, encoding):
        table = open_table(path, [column], encoding)
        column = find_column(table, [column], "--label-column")
        return [row.get(column) for _, row in table.rows]
    labels = [line.rstrip("\r\n") for line in open_text(path, encoding).lines()]
    while labels and not labels[-1].strip():
        labels.pop()
    return labels


def _has_header(path: Path, column: str, encoding: str | None) -> bool:
    header = find_dialect(open_text(path, encoding), [column]).header
    return bool(header.matches) and header.number == 1 and len(header.cells) > 1


def _array_labels(path: Path) -> list[Any]:
    array = open_array(path)
    if array.ndim == 0 or array.size != len(array):
        raise DataError(f"{path} has shape {array.shape}; give each row one label")
    try:
        return list((np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).ravel())
    except UnicodeDecodeError:
        raise DataError(f"{path} holds labels that are not UTF-8 text") from None


def cell_labels(cell: Any, separator: str | None, are_sets: bool) -> str | list[str] | None:
    """`written_labels`, with a list's labels sorted and each once."""
    labels = written_labels(cell, separator, are_sets)
    return sorted(set(labels)) if isinstance(labels, list) else labels


def written_labels(cell: Any, separator: str | None, are_sets: bool) -> str | list[str] | None:
    """A cell's one label, or its list of them; None if it says nothing.

    Where the labels `are_sets`, a list may be written as text, and a blank text has no label.
    """
    if isinstance(cell, str) and not isinstance(cell, SheetError) and (are_sets or separator):
        if (listed := written_list(cell, MAX_ROW_LABELS)) is not None:
            cell = listed
        elif separator or not cell.strip():
            parts = cell.split(None if not separator or separator == " " else separator)
            cell = [part.strip().removeprefix("__label__") for part in parts]
    if is_missing(cell):
        return None
    if not isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return _label_text(cell)
    if len(cell) > MAX_ROW_LABELS:
        raise InputError(f"the row has {len(cell):,} labels; the limit is {MAX_ROW_LABELS:,}")
    return [_label_text(label) for label in cell if not is_missing(label)]


def _label_text(label: object) -> str:
    if isinstance(label, list | tuple | dict | set | bytes | np.ndarray):
        found = "list" if isinstance(label, np.ndarray) else type(label).__name__
        raise InputError(f"a label is a {found}; labels are texts or numbers, alone or in one flat list")
    return str(label)


def label_key(label: str) -> str:
    """Equal for labels that look alike."""
    return _WHOLE_FLOAT.sub(r"\1", name_key(_INVISIBLE.sub("", unicodedata.normalize("NFC", label))))


def warn_of_near_misses(source: str, labels: Iterable[str], known: Collection[str]) -> None:
    """Name the labels that a model lacks only by their spelling."""

    def key(label: str) -> object:
        """007 and 7 may be two codes in one file, but between files a spreadsheet has dropped the zeros."""
        number = _NUMBER.fullmatch(text := label_key(label))
        return number.groups("") if number else text

    unknown = sorted(set(labels).difference(known))
    alike = {key(label): label for label in known} if unknown else {}
    if pairs := [
        f"{label!r:.80} is not {alike[key(label)]!r:.80}" for label in unknown if key(label) in alike
    ]:
        warn(
            f"{source}: {len(pairs):,} label(s) look like the model's, but are spelled otherwise and so "
            f"do not match: {', '.join(pairs[:PLACES_SHOWN])}{', …' * (len(pairs) > PLACES_SHOWN)}"
        )


def check_labels(labels: Sequence[str], numbers: Sequence[int], table: Table) -> None:
    """Refuse labels that cannot be stored, and warn of look-alikes and joined tags. None is changed."""
    distinct = dict.fromkeys(labels)
    for label in distinct:
        if (too_long := len(label) > MAX_LABEL_CHARACTERS) or _SURROGATE.search(label):
            size = f"has {len(label):,} characters; the limit is {MAX_LABEL_CHARACTERS:,}"
            problem = size if too_long else f"{label!a} is not valid Unicode"
            raise DataError(f"{table.name}, {table.unit} {numbers[labels.index(label)]}: the label {problem}")
    if joined := _joined_tags(distinct):
        label, how = joined
        warn(
            f"{table.name}: labels such as {label!r:.80} ({table.unit} {numbers[labels.index(label)]}) "
            f"look like several labels {how}. Each such string counts as one label, which makes "
            f"{len(distinct):,} in all; --{'multi-label' if 'list' in how else 'label-separator'} splits them"
        )
    warn_of_look_alikes(labels, numbers, table, "label")


def warn_of_total(table: Table, number: int, cells: Iterable[Any]) -> None:
    """`cells` are those of the last row that no other row has."""
    for cell in cells:
        if isinstance(cell, str) and _TOTAL.fullmatch(name_key(cell[:40]).rstrip(":")):
            warn(
                f"{table.name}, {table.unit} {number}: the last row has {cell!r}, and is read like any "
                "other; if it sums up the table, delete it"
            )
            return


def warn_of_look_alikes(labels: Sequence[str], numbers: Sequence[int], table: Table, noun: str) -> None:
    """Warn of labels, or ids of users or groups, that may be one name spelled in two ways."""
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels):
        spellings[label_key(label)].append(label)
    groups = [group for group in spellings.values() if len(group) > 1 or _HARD_TO_SEE.search(group[0])]
    groups.sort(key=len, reverse=True)
    places = {label: Places() for group in groups[:PLACES_SHOWN] for label in group}
    for label, number in zip(labels, numbers, strict=True) if places else ():
        if label in places:
            places[label].add(number)
    for group in groups[:PLACES_SHOWN]:
        listed = " and ".join(f"{label!r} ({table.unit} {places[label]})" for label in group[:PLACES_SHOWN])
        if len(group) > 1:
            is_number = any(map(_WHOLE_FLOAT.match, group))
            how = "how the number is written" if is_number else "case, space or encoding"
            warn(f"{table.name}: the {noun}s {listed} differ only in {how}, and stay apart")
        else:
            warn(
                f"{table.name}: the {noun} {listed} has space around it or a hidden character, which is kept"
            )
    if len(groups) > PLACES_SHOWN:
        warn(f"{table.name}: the same goes for {len(groups) - PLACES_SHOWN:,} more {noun}(s)")


def _joined_tags(labels: Collection[str]) -> tuple[str, str] | None:
    """If the labels seem to be sets of tags: one such label, and how it is written."""
    for label in labels:
        if _WRITTEN_LIST.fullmatch(label):
            return label, "in a list written as text"
        if "__label__" in label and (match := _NEXT_FASTTEXT_LABEL.search(label)):
            return label, f"joined by {_SEPARATORS[match[1]]}"
    for separator, name in _SEPARATORS.items():
        if example := _joined_by(separator, labels):
            return example, f"joined by {name}"
    return None


def _joined_by(separator: str, labels: Collection[str]) -> str | None:
    """Tags also stand alone, or change places. The parts of "Paris, Texas" or of a path keep theirs."""
    joined = [label for label in labels if separator in label.strip()]
    if separator == " " and 4 * len(joined) < len(labels):  # a few names are always made of others
        return None
    sample = joined[:: 1 + len(joined) // _JOINED_SAMPLE]
    split = {label: [*filter(None, map(str.strip, label.strip("[]").split(separator)))] for label in sample}
    split = {label: parts for label, parts in split.items() if len(set(parts)) > 1}
    if separator == "," and all(len(parts) == 2 and _NUMBER.fullmatch(parts[1]) for parts in split.values()):
        return None  # decimal commas, or ranges
    places = defaultdict(set)
    for parts in split.values() if separator != " " else ():  # the words of any phrases change places
        for place, part in enumerate(parts):
            places[part].add(min(place, 1) if separator == "," else place)  # as do their later clauses
    tags = [label for label, parts in split.items() if all(p in labels or len(places[p]) > 1 for p in parts)]
    return tags[0] if tags and 5 * len(tags) >= len(split) else None
