"""The one reader of numbers. A column's other values show what the mark in 1.200 or 1,200 means."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from shortlist_core.errors import InputError, shown

NO_NUMBER = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "nil", "\\n", "unknown", "tbd", "-", "–", "—", "?"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
"""What people write in a column of numbers or dates where they have none."""
MAX_EXACT = 2**53
"""From here a float cannot tell whole numbers apart, so they stay integers."""

_UNIT = r"[A-Z]{0,2}[$£¥\u20a0-\u20bf]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|%"
_AMOUNT = re.compile(rf"([-+]?)(?:({_UNIT})\s?)?([-+]?[.,]?\d[\d.,'’\s]*?(?:[eE][-+]?\d+)?)(?:\s?({_UNIT}))?")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}([,.'’\s])(?:(?:\d{3}\1)*|(?<=,)(?:\d\d,)+)\d{3}(?:(?!\1)([.,])\d+)?"
)
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_AS_ASCII = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {
    ord("−"): ord("-"),
    ord("￥"): ord("¥"),
}
"""Full-width forms. NFKC would also turn 10² into 102."""
_LONGEST = 400


class Numeral(str):
    """A number of JSON or of a sheet, kept as text so that the labels 7 and 7.0 stay apart.

    Its point is a decimal point, however the column's strings are spelled.
    """


class UnclearNumberError(InputError):
    """It has two readings."""


class Amount(NamedTuple):
    digits: str
    """With their sign and marks."""
    unit: str
    """A currency or %, if it has one."""


def as_amount(text: str) -> Amount | None:
    """The parts of -$1,100.00, 24,50 € or an accountant's (5.00); None for what looks like no number."""
    text = (text if text.isascii() else text.translate(_AS_ASCII)).strip()
    if text.startswith("(") and text.endswith(")") and not text[1:-1].isdigit():  # (1995) is a year
        text = f"-{text[1:-1]}"
    found = _AMOUNT.fullmatch(text) if len(text) <= _LONGEST else None
    return Amount(found[1] + found[3].strip(), found[2] or found[4] or "") if found else None


def is_unclear(text: str) -> bool:
    """Whether it is written as 1.200 or 1,200 is."""
    return _EITHER_WAY.fullmatch(text) is not None


def as_number(cell: Any, marks: str = "") -> float | None:
    """A number, or one as people write it: -1.5, 1,5, 1 234,5 or $1,234.5. `marks` are `decimal_marks`."""
    if isinstance(cell, list | dict):
        raise InputError(f"it takes one value, not a {type(cell).__name__}")
    text = str(int(cell) if isinstance(cell, bool) else cell)
    if text.strip().casefold() in NO_NUMBER:
        return None
    if amount := as_amount(text):
        digits = _plain(amount, marks) if _is_written(cell) else amount.digits
        try:
            if math.isfinite(number := float(digits)):
                return _as_meant(number, digits)
        except ValueError:
            pass
    raise InputError(f"{shown(cell, 40)} is not a finite number")


def decimal_marks(cells: Iterable[Any]) -> str:
    """Those that a column shows: a point, a comma, both, or none."""
    amounts = map(as_amount, {cell for cell in cells if _is_written(cell)})
    marks, unclear, whole = set[str](), set[str](), set[str]()
    for digits in (amount.digits.lstrip("+-") for amount in amounts if amount):
        if is_unclear(digits):
            unclear.add(digits)
        elif grouped := _GROUPED.fullmatch(digits):
            marks.update(grouped[2] or _OTHER_MARK.get(grouped[1], ""))
        elif len(found := re.findall("[.,]", digits)) == 1:
            marks.update(found)
        elif digits.isdigit():
            whole.add(digits)
    # Beside 950, a writer of fractions would have cut 1.200 short, and not always have three places.
    # One 999 among many such fractions is only a placeholder.
    used, widest = {digits[-4] for digits in unclear}, max(map(len, whole), default=0)
    is_padded = len(unclear) >= 5 or any(digits.endswith("0") for digits in unclear)
    are_groups = used == {","} or (is_padded and 10 * len(whole) > len(unclear))
    if not marks and widest == 3 and len(used) == 1 and are_groups:
        return _OTHER_MARK[used.pop()]
    return "".join(sorted(marks))


def column_marks(columns: dict[str, list[Any]], known: dict[str, str]) -> dict[str, str]:
    """The decimal marks of a table's columns: those that each shows, else the `known`, else the others'."""
    by_column = {name: decimal_marks(cells) for name, cells in columns.items()}
    shared = "".join(marks) if len(marks := set("".join(by_column.values()))) == 1 else ""
    return {name: by_column[name] or known.get(name) or shared for name in columns}


def label_name(value: object) -> str | None:
    """The label that a string or a number stands for, where 103.0 is 103; None for anything else."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0") if abs(float(value)) < MAX_EXACT else None
    if isinstance(value, int | np.integer):
        return None if isinstance(value, bool) or int(value).bit_length() > 256 else str(value)
    return value if isinstance(value, str) else None


def _is_written(cell: Any) -> bool:
    return isinstance(cell, str) and not isinstance(cell, Numeral)


def _plain(amount: Amount, marks: str) -> str:
    """Without groups, and with a decimal point."""
    digits, unit = amount
    if either := _EITHER_WAY.fullmatch(digits):
        if not marks and (unit in ("$", "US$", "£", "¥", "₹") or (either[1] == "." and unit in ("", "%"))):
            marks = "."
        if len(marks) != 1:
            whole, fraction = (digits.replace(either[1], mark) for mark in ("", "."))
            raise UnclearNumberError(
                f"{digits} may mean {whole} or {fraction}; write which, as {whole} or {fraction}0"
            )
        return digits.replace(either[1], "." * (either[1] == marks))
    if grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    return digits.replace(",", ".")


def _as_meant(number: float, digits: str) -> float:
    if abs(number) >= MAX_EXACT:
        whole = re.fullmatch(r"([-+]?\d+)(\.0*)?", digits)
        return int(whole[1]) if whole else number
    # 4.989999771118164 is the float32 4.99, widened on its way here.
    if len(digits) > 12 and not number.is_integer() and float(narrow := np.float32(number)) == number:
        return float(str(narrow))
    return number
