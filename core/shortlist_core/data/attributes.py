"""A catalog's columns as attributes: the type of each, and its values."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from shortlist_core.data.catalog import Attribute, quoted, some_of
from shortlist_core.data.field_types import MIN_NUMBER_SHARE, SAMPLE_VALUES, inferred_type
from shortlist_core.data.table import read_cells
from shortlist_core.errors import InputError
from shortlist_core.inputs.records import as_category, as_members, written_members
from shortlist_core.system.progress import warn
from shortlist_core.values.lists import list_separator
from shortlist_core.values.numbers import NO_NUMBER, UnclearNumberError, as_amount, as_number
from shortlist_core.values.times import UnclearDateError, date_reader, looks_like_date

Place = Callable[[int], str]


def attribute_type(name: str, cells: list[Any]) -> str:
    """`cells` are those that are not blank. A few words among numbers or dates stand for missing ones."""
    sample = cells[:: 1 + len(cells) // SAMPLE_VALUES]
    if any(isinstance(cell, list) for cell in cells) or inferred_type(name, sample) in ("list", "sparse"):
        return "list"
    texts = [text for cell in sample if not _says_none(text := str(cell))]
    if _are_few([text for text in texts if not looks_like_date(text)], len(texts)):
        return "date"
    numbers = [text for text in texts if as_amount(text)]
    others = [text for text in texts if not as_amount(text)]
    return (
        "number" if _are_few(others, len(texts)) and inferred_type(name, numbers) == "number" else "category"
    )


def read_attribute(kind: str, cells: list[Any], spelling: str, place: Place) -> tuple[Attribute, str]:
    """With its spelling, where the given one counts unless the cells show another.

    A category whose cells join several members becomes a list.
    """
    read: Callable[[Any], Any]
    if kind in ("number", "date"):
        read = partial(as_number, marks=spelling)
        if kind == "date":
            dates = (cell for cell in cells if isinstance(cell, str) and looks_like_date(cell))
            read, spelling = date_reader(dict.fromkeys(dates), spelling)
        return Attribute(kind, _ordered_values(kind, cells, read, place)), spelling
    spelling = spelling or list_separator({cell for cell in cells if isinstance(cell, str)})
    if kind == "list" or spelling or any(isinstance(cell, list) for cell in cells):
        kind, read = "list", partial(as_members, separator=spelling)
    else:
        read = as_category
    return Attribute(kind, read_present(cells, read, place)), spelling


def written_values(kind: str, cells: list[Any], separator: str) -> dict[str, str]:
    """How each category or member is first written, where that is not how it is kept."""
    cells = [cell for cell in cells if cell is not None and kind in ("category", "list")]
    values = (
        value for cell in cells for value in (written_members(cell, separator) if kind == "list" else [cell])
    )
    texts = dict.fromkeys(value.strip() for value in values if isinstance(value, str))
    firsts = {as_category(text): text for text in reversed(texts)}
    return {value: text for value, text in firsts.items() if value != text}


def read_present(cells: list[Any], read: Callable[[Any], Any], place: Place) -> list[Any]:
    return read_cells(cells, lambda cell: None if cell is None else read(cell), place)


def flattened(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With {"size": {"width": 3}} as {"size.width": 3}, and MongoDB's {"$oid": "65f"} as its value."""
    flat: dict[str, Any] = {}
    for key, cell in row.items():
        if isinstance(cell, dict) and len(cell) == 1 and str(next(iter(cell))).startswith("$"):
            (cell,) = cell.values()
        if isinstance(cell, dict):
            flat |= flattened(cell, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = cell
    return flat


def _ordered_values(kind: str, cells: list[Any], read: Callable[[Any], Any], place: Place) -> list[Any]:
    """Numbers or dates. A few cells that are neither count as missing, and many are an error."""

    def lenient(cell: Any) -> Any:
        try:
            return None if _says_none(str(cell)) else read(cell)
        except (UnclearNumberError, UnclearDateError):
            raise
        except InputError:
            return None

    values = read_present(cells, lenient, place)
    missing = {row: str(cell) for row, cell in enumerate(cells) if cell is not None and values[row] is None}
    strays = {row: text for row, text in missing.items() if not _says_none(text)}
    if strays and not _are_few(list(strays.values()), len(strays) + len(values) - values.count(None)):
        read_present([cell if row in strays else None for row, cell in enumerate(cells)], read, place)
    if missing:
        warn(
            f"{place(min(missing))}: {len(missing):,} value(s) are no {kind}, and count as missing: "
            + some_of(quoted(dict.fromkeys(missing.values())))
        )
    return values


def _says_none(text: str) -> bool:
    return text.strip().casefold() in NO_NUMBER


def _are_few(others: list[str], total: int) -> bool:
    """A small share, or one phrase, such as "on request", in at most half of the cells."""
    one_phrase = len(set(map(str.casefold, others))) == 1 and not any(map(str.isdigit, others[0]))
    return total > 0 and total - len(others) >= total * (0.5 if one_phrase else MIN_NUMBER_SHARE)
