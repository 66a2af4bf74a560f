"""Lists that were written into one cell."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from shortlist_core.errors import InputError
from shortlist_core.limits import MAX_JSON_BYTES, MAX_MEMBERS

SEPARATORS = "|;,"
_ARRAY = re.compile(r"(?:np\.)?array\((\[.*\])(?:,\s*dtype=[^()]{1,20})?\)", re.DOTALL)
_ITEM = re.compile(
    r"""\s*+(?P<wrapped>(?:np|numpy)\.\w+\()?
    (?: (?P<text>u?'(?:[^'\\]|\\.)*+'|u?"(?:[^"\\]|\\.)*+")
      | (?P<number>[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)
      | (?P<word>None|nan|True|False) )
    (?(wrapped)\))(?:\s*+,\s*+|\s++|\Z)""",
    re.VERBOSE,
)
_WORDS = {"None": None, "nan": None, "True": True, "False": False}


def written_list(text: str, limit: int = MAX_MEMBERS) -> list[Any] | None:
    """A flat list as JSON, Python or numpy writes it; None for any other text.

    Only JSON is read fast, so any other is refused once it passes the caller's `limit`.
    """
    text = array[1] if (array := _ARRAY.fullmatch(text := text.strip())) else text
    if (brackets := text[:1] + text[-1:]) not in ("[]", "()", "{}") or len(text) > MAX_JSON_BYTES:
        return None
    if brackets != "[]":  # (1, 2) and ("so") are ordinary text
        items = _items(text[1:-1], limit) if "," in text else None
        return items if items and all(isinstance(item, str) for item in items) else None
    try:
        items = json.loads(text, parse_float=str)  # 7.0 and 7.00 are two labels
    except (ValueError, RecursionError):
        return _items(text[1:-1], limit)
    return items if set(map(type, items)) <= {str, int, float, bool, type(None)} else None


def list_separator(cells: Collection[str]) -> str:
    """What joins the members in a column's distinct cells, if they are lists.

    Names hold commas and semicolons too, so those count only where they are common, and where the members
    also stand alone or change places.
    """
    for separator in SEPARATORS:
        lists = [[part.strip() for part in cell.split(separator)] for cell in cells if separator in cell]
        places = defaultdict(set)
        for parts in lists:
            for place, part in enumerate(parts):
                places[part].add(place)
        if lists and sum(len(part.split()) for part in places) <= 4 * len(places):
            shown = sum(any(part in cells or len(places[part]) > 1 for part in parts) for parts in lists)
            if separator == "|" or (2 * shown >= len(lists) and 10 * len(lists) >= len(cells)):
                return separator
    return ""


def _items(body: str, limit: int) -> list[Any] | None:
    items: list[Any] = []
    at, body = 0, body.strip()
    while at < len(body):
        if not (found := _ITEM.match(body, at)):
            return None
        if len(items) == limit:
            raise InputError(f"the list has more items than the limit of {limit:,}")
        try:
            items.append(_item(found))
        except (ValueError, SyntaxError):
            return None
        at = found.end()
    return items


def _item(found: re.Match[str]) -> Any:
    if text := found["text"]:
        return ast.literal_eval(text) if "\\" in text else text.removeprefix("u")[1:-1]
    if number := found["number"]:
        return int(number) if number.lstrip("+-").isdigit() else float(number)
    return _WORDS[found["word"]]
