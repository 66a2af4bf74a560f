"""The one reader of times: numbers, or dates as people write them."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from shortlist_core.errors import DataError, InputError
from shortlist_core.system.extras import needs_extra
from shortlist_core.values.numbers import UnclearNumberError, as_number, decimal_marks

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"

_DAY_AND_MONTH = re.compile(r"\b(?<![-/.:])(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\b")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d\b(?!\.)"
    rf"|([a-z]{{3,9}},? )?(\d\d?[ -]{_MONTH}|{_MONTH}\.? +\d\d?\b).*\d\d",
    re.IGNORECASE,
)
_UNLIKE_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 1, 1)
_BEFORE_OFFSET = re.compile(r"(GMT|UTC) ?(?=[-+]\d)")
"""dateutil reads GMT+2 as POSIX does, west of Greenwich. JavaScript and people mean east."""
_ZONE_COMMENT = re.compile(r"(?<=[ \d][-+]\d{4}) (\(.*\)|[A-Z]{3,5})$")
_PLACE = re.compile(r"[ \[]([A-Z][a-z]+/[\w/-]+)\]?$")
_ZONE_HOURS = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "HST": -10,
}
"""Neither dateutil nor zoneinfo knows abbreviations. Those with several common meanings are left out."""
_AMERICAN = re.compile(r"\b([EMP][SD]T|CDT)\b")
_EPOCH_SECONDS = 3e8, 4e9
"""1979 to 2096."""


class UnclearDateError(InputError):
    """Its day and month can change places."""


def read_times(cells: Sequence[Any], place: Callable[[int], str], known: str = "") -> tuple[np.ndarray, str]:
    """Numbers in one unit, or dates as seconds since 1970; and the spelling: theirs, or the `known` one."""
    distinct: dict[Any, Any] = dict.fromkeys(cells)
    spelling = decimal_marks(distinct) or known.strip(DAY_FIRST)
    try:
        for cell in distinct:
            distinct[cell] = _number(cell, spelling)
        if None not in distinct.values():
            distinct = dict(zip(distinct, _in_one_unit(list(distinct.values())), strict=True))
        else:
            read, spelling = date_reader(distinct, known)
            for cell, number in distinct.items():
                if number is not None:
                    raise _no_date(cell)
                distinct[cell] = read(cell)
    except InputError as error:
        raise DataError(f"{place(cells.index(cell))}: {error}") from None
    times = np.array([distinct[cell] for cell in cells])
    return times.astype(float) if times.dtype == object else times, spelling


def looks_like_date(text: str) -> bool:
    return len(text) < 80 and _DATE.match(text.strip()) is not None


def iso_time(text: str) -> float | None:
    """Seconds since 1970. A time without a zone counts as UTC."""
    with suppress(ValueError, OverflowError):
        return _seconds(datetime.fromisoformat(text.strip()))
    return None


def date_reader(cells: Iterable[Any], known: str = "") -> tuple[Callable[[Any], float], str]:
    """What gives seconds since 1970 for one column's dates, and the order of their days and months.

    The dates that can be read only one way show that order. Dots go with the day first.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    pairs = {text: found for text in texts if (found := _DAY_AND_MONTH.search(text))}
    day_first = next((text for text, found in pairs.items() if int(found[1]) > 12 or found[2] == "."), None)
    order = MONTH_FIRST if any(int(found[3]) > 12 for found in pairs.values()) else known.strip(".,")
    order = DAY_FIRST if day_first else order
    hours = _ZONE_HOURS | ({"CST": -6} if any(map(_AMERICAN.search, texts)) else {})

    def offset(name: str | None, seconds: int | None) -> int | None:
        if seconds is not None or name is None:
            return seconds
        if name not in hours and not all(name in text for text in texts):  # one zone changes no order
            raise InputError(f"has the zone {name}, whose offset is not certain; write it as in +05:30")
        return 3600 * hours.get(name, 0)

    def read(cell: Any) -> float:
        text = cell.isoformat() if isinstance(cell, date) else str(cell).strip()
        if (seconds := iso_time(text)) is not None:
            return seconds
        if (found := pairs.get(cell)) and day_first and int(found[3]) > 12:
            raise UnclearDateError(f"{text} has its month first, unlike {day_first}")
        if found and not order and int(found[1]) != int(found[3]):
            raise UnclearDateError(
                f"no date shows whether {text} has its day or its month first; write dates as 2026-01-31"
            )
        try:
            return _parsed(text, bool(found) and order == DAY_FIRST, offset)
        except InputError as error:
            raise UnclearDateError(f"{text:.60} {error}") from None
        except (ValueError, OverflowError, KeyError, OSError):  # the last two from an unknown place
            raise _no_date(cell) from None

    return read, order


def _parsed(text: str, day_first: bool, offset: Callable[..., int | None]) -> float:
    with needs_extra("cpu", "Reading dates"):
        from dateutil.parser import parse
    text = _ZONE_COMMENT.sub("", _BEFORE_OFFSET.sub(" ", text))
    if place := _PLACE.search(text):
        text = text[: place.start()]
    first, second = (
        parse(text, default=default, dayfirst=day_first, tzinfos=offset) for default in _UNLIKE_DEFAULTS
    )
    if first != second:
        raise ValueError("it has no year")
    return _seconds(first.replace(tzinfo=ZoneInfo(place[1])) if place and not first.tzinfo else first)


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _no_date(cell: Any) -> InputError:
    return InputError(
        f"{cell!s:.60} is not a date; "
        "times are all numbers, or all dates with a year, such as 2026-01-31 14:05"
    )


def _number(cell: Any, marks: str) -> float | None:
    try:
        return as_number(cell, marks)
    except UnclearNumberError:
        raise
    except InputError:
        return None


def _in_one_unit(numbers: list[float]) -> Sequence[float]:
    """Where a column mixes seconds since 1970 with finer units, or 20260131 with 20260131140500."""
    values, (early, late) = np.array(numbers, float), _EPOCH_SECONDS
    for low, high, scales in ((early, late, (1, 1e3, 1e6, 1e9)), (19e6, 21e6, (1, 1e4, 1e6))):
        units = np.select([(low * scale <= values) & (values < high * scale) for scale in scales], scales)
        if len(np.unique(units[units > 0])) > 1 and (values[units == 0] < low).all():
            return (values / np.maximum(units, 1)).tolist()
    return numbers
